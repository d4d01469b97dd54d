#pragma once

// The part of the Parquet target that finds, measures and slices pages.

#include <arrow/api.h>
#include <arrow/io/memory.h>
#include <parquet/arrow/writer.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/parquet/bounds.h"
#include "feedrail/formats/parquet/footer.h"
#include "feedrail/formats/parquet/leaf_feed.h"
#include "feedrail/formats/parquet/page_table.h"

namespace feedrail::internal::pq::fuzz {

inline void Expect(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "Parquet fuzz target: %s\n", what.c_str());
  std::abort();
}

template <typename T>
T Pick(Random& random, const std::vector<T>& choices) {
  return choices[random.Below(choices.size())];
}

/// Strings within `depth` lists, with nulls at every level.
inline ArrayPtr RandomStrings(Random& random, int64_t rows, int depth) {
  if (depth == 0) {
    arrow::StringBuilder strings;
    for (int64_t row = 0; row < rows; ++row) {
      const std::string text(random.Below(20), static_cast<char>('a' + random.Below(5)));
      Expect((random.Below(5) == 0 ? strings.AppendNull() : strings.Append(text)).ok(), "no room");
    }
    return *strings.Finish();
  }
  std::vector<int32_t> offsets = {0};
  const auto validity = *arrow::AllocateEmptyBitmap(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const auto length = Pick<int32_t>(random, {0, 0, 1, 2, 11});
    arrow::bit_util::SetBitTo(validity->mutable_data(), row, length > 0 || random.Below(2) == 0);
    offsets.push_back(offsets.back() + length);
  }
  const ArrayPtr values = RandomStrings(random, offsets.back(), depth - 1);
  return std::make_shared<arrow::ListArray>(arrow::list(values->type()), rows,
                                            arrow::Buffer::FromVector(std::move(offsets)), values,
                                            validity);
}

/// A file of one row group with one such column, written in a random way.
inline std::string RandomNestedFile(Random& random, int64_t most_rows) {
  using parquet::Encoding;
  const auto rows = static_cast<int64_t>(1 + random.Below(most_rows));
  const ArrayPtr column = RandomStrings(random, rows, static_cast<int>(random.Below(3)));
  parquet::WriterProperties::Builder properties;
  properties.data_page_version(random.Below(2) == 0 ? parquet::ParquetDataPageVersion::V1
                                                    : parquet::ParquetDataPageVersion::V2);
  properties.data_pagesize(Pick<int64_t>(random, {50, 3000, 1 << 20}));
  properties.write_batch_size(Pick<int64_t>(random, {7, 1024}));
  properties.dictionary_pagesize_limit(Pick<int64_t>(random, {200, 1 << 20}));
  properties.encoding(Pick<Encoding::type>(
      random, {Encoding::PLAIN, Encoding::DELTA_BYTE_ARRAY, Encoding::DELTA_LENGTH_BYTE_ARRAY}));
  if (random.Below(2) == 0) properties.disable_dictionary();
  if (random.Below(2) == 0) properties.disable_write_page_index();
  const auto table =
      arrow::Table::Make(arrow::schema({arrow::field("x", column->type())}), {column});
  const auto stream = *arrow::io::BufferOutputStream::Create();
  const Status written = parquet::arrow::WriteTable(*table, arrow::default_memory_pool(), stream,
                                                    rows, properties.build());
  Expect(written.ok(), "a file could not be written");
  return (*stream->Finish())->ToString();
}

inline void TryAsPageTable(std::string_view bytes) {
  const std::optional<PageTable> table = TakePageTable(bytes);
  if (!table) return;
  std::string again;
  AppendPageTable(again, *table);
  bytes = again;
  Expect(TakePageTable(bytes) == table && bytes.empty(), "a table of pages changed");
}

/// Reads a random stretch of a file's only column through its table of pages, in random steps, now
/// and then parking. If the file `is_sound`, the values must be Arrow's. True if all were read.
inline Result<bool> Enter(std::string_view content, Random random, bool is_sound = false) {
  // A copy of the exact size, so that the address sanitizer sees a read past the end.
  const auto file = std::make_shared<arrow::io::BufferReader>(
      arrow::Buffer::FromVector(std::vector<uint8_t>(content.begin(), content.end())));
  const AllocationCap cap({Ceiling::kChunk, int64_t{128} << 20}, "the column");
  ARROW_ASSIGN_OR_RAISE(const auto metadata, ReadMetadata(file, Limits()));
  if (metadata->num_row_groups() != 1 || metadata->num_columns() != 1) return false;
  const auto group = metadata->RowGroup(0);
  ARROW_ASSIGN_OR_RAISE(const Chunk chunk, LocateChunk(file, *metadata, *group, 0));
  if (chunk.rows <= 0 || chunk.rows > 1 << 20 || chunk.values > 1 << 22) return false;
  std::shared_ptr<arrow::ChunkedArray> expected;
  if (is_sound) {
    ARROW_ASSIGN_OR_RAISE(const auto reader, OpenWithArrow(file, metadata, 1 << 16));
    ARROW_RETURN_NOT_OK(reader->ReadColumn(0, &expected));
  }

  PageTable table;
  ARROW_RETURN_NOT_OK(WalkPages(chunk, random.Below(2) == 0, Cancellation(), table));
  if (const auto range = OffsetIndexOf(*metadata, *group->ColumnChunk(0), 0)) {
    ARROW_ASSIGN_OR_RAISE(const PageTable stated, ReadOffsetIndex(chunk, *range));
    Expect(!is_sound || stated == table, "a walk differs from the offset index");
    if (random.Below(2) == 0) table = stated;
  }
  const auto begin = static_cast<int64_t>(random.Below(chunk.rows));
  const auto end = begin + 1 + static_cast<int64_t>(random.Below(chunk.rows - begin));
  auto row = begin + static_cast<int64_t>(random.Below(2) * random.Below(end - begin));
  ChunkPages pages(chunk);
  if (random.Below(4) > 0) pages.Narrow(std::make_shared<const PageTable>(table), row, end);
  std::map<int, LeafFeed> feeds;
  const LeafFeed::Options options{.begin = begin, .end = end, .grain = 100, .small_page = 1000};
  LeafFeed& feed = feeds.try_emplace(0, std::move(pages), options).first->second;
  ARROW_ASSIGN_OR_RAISE(const auto reader, OpenOnFeeds(metadata, feeds));
  std::unique_ptr<arrow::RecordBatchReader> batches;
  while (row < end) {
    feed.Advance(row);
    if (!batches || random.Below(4) == 0) {
      feed.Park();
      ARROW_ASSIGN_OR_RAISE(batches, reader->GetRecordBatchReader({0}));
    }
    const auto wanted = std::min<int64_t>(end, row + 1 + random.Below(500));
    ARROW_ASSIGN_OR_RAISE(const int64_t reached, feed.LookAhead(wanted, 5000));
    Expect(row < reached && reached <= wanted && feed.BytesUpTo(reached) >= 0, "a wrong measure");
    reader->set_batch_size(reached - row);
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, batches->Next());
    if (!batch || batch->num_rows() != reached - row) return false;
    Expect(!is_sound || batch->column(0)->Equals(expected->chunk(0)->Slice(row, reached - row)),
           "rows from " + std::to_string(row) + " differ from Arrow's");
    row = reached;
  }
  return true;
}

}  // namespace feedrail::internal::pq::fuzz
