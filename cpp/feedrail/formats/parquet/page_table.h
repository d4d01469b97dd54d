#pragma once

// Finds where the pages of one chunk begin.

#include <parquet/metadata.h>

#include <optional>
#include <string>
#include <string_view>

#include "feedrail/core/cancellation.h"
#include "feedrail/formats/parquet/chunk_pages.h"

namespace feedrail::internal::pq {

/// Whether the file's offset indexes and version 2 headers can be believed about that column's
/// rows. Some early writers let a list run on into the next page, or counted its values as rows.
bool StatesRowsOfPages(const parquet::FileMetaData& footer,
                       const parquet::ColumnDescriptor& column);

/// Where a chunk's offset index lies, if it has one that can be believed.
std::optional<arrow::io::ReadRange> OffsetIndexOf(const parquet::FileMetaData& footer,
                                                  const parquet::ColumnChunkMetaData& chunk,
                                                  int leaf);

/// Empty if the index at `range` is damaged. Only the file's own failures are returned.
Result<PageTable> ReadOffsetIndex(const Chunk& chunk, arrow::io::ReadRange range);

/// Goes from header to header, and adds to `table` until it meets damage, which it returns or
/// throws. The rows of a list are known only from its levels, and its pages are then decompressed,
/// unless `headers_state_rows` and they are of version 2.
Status WalkPages(const Chunk& chunk, bool headers_state_rows, const Cancellation& cancellation,
                 PageTable& table);

/// Whether the table rises from row 0, and stays within the chunk.
bool FitsChunk(const PageTable& table, const Chunk& chunk);

void AppendPageTable(std::string& bytes, const PageTable& table);

/// Removes a table from the front of `bytes`. Nothing if there is none.
std::optional<PageTable> TakePageTable(std::string_view& bytes);

}  // namespace feedrail::internal::pq
