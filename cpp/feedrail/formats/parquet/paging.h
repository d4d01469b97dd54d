#pragma once

#include <arrow/io/type_fwd.h>
#include <parquet/metadata.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "feedrail/core/status.h"

namespace feedrail::internal::pq {

struct RowGroup;

/// What a file's metadata tells of the cost of entering a row group in its middle. Sizes are those
/// after decompression.
struct Paging {
  int heaviest = 0;   ///< The leaf with the most bytes.
  int64_t pages = 1;  ///< Of that leaf.
  /// The first row of each of them, if the file has an offset index.
  std::shared_ptr<const std::vector<int64_t>> page_rows;
  double page_bytes = 0;  ///< Of one of them.
  /// What each entry takes of the other leaves' pages and of dictionaries: the part that a cache
  /// cannot save, and the part that it can.
  double entry_bytes = 0;
  double shared_entry_bytes = 0;
  double dictionary_bytes = 0;  ///< The dictionaries' part in both.
  double shared_bytes = 0;      ///< All that the cache would hold of the group.
  /// The lists that probably have to be decompressed whole in order to tell their pages' rows.
  double walked_bytes = 0;
};

/// Sets the `paging` of a file's row groups. It reads the offset indexes of their heaviest leaves.
Status DescribePaging(const std::shared_ptr<arrow::io::RandomAccessFile>& file, bool is_remote,
                      const parquet::FileMetaData& footer, std::span<RowGroup> groups);

}  // namespace feedrail::internal::pq
