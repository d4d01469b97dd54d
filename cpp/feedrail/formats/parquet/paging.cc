#include "feedrail/formats/parquet/paging.h"

#include <algorithm>
#include <cmath>

#include "feedrail/formats/parquet/footer.h"
#include "feedrail/formats/parquet/page_table.h"

namespace feedrail::internal::pq {
namespace {

// The order of shuffled rows depends on these.
constexpr double kUnstatedPageBytes = 1 << 20;
constexpr double kUnstatedDuckDbPageBytes = 100 << 20;
/// Opening a file and a column takes as long as decompressing this much.
constexpr double kOpeningBytes = 64 << 10;
constexpr double kColumnOpeningBytes = 4 << 10;
/// Arrow writes pages of version 2, whose headers state their rows, from this version on.
constexpr int kArrowWithRowsInHeaders = 27;

struct ChunkSizes {
  double bytes = 0;
  double pages = 1;
  double dictionary = 0;
  double indexed_share = 1;
  bool has_strings = false;
  bool needs_levels = false;

  double PageBytes() const { return (bytes - dictionary) / pages; }
};

ChunkSizes SizesOfChunk(const parquet::FileMetaData& footer, const parquet::RowGroupMetaData& group,
                        int leaf) {
  const auto chunk = group.ColumnChunk(leaf);
  const parquet::ApplicationVersion& writer = footer.writer_version();
  ChunkSizes sizes{
      .bytes = std::clamp(static_cast<double>(chunk->total_uncompressed_size()), 1.0, 0x1p50),
      .has_strings = chunk->type() == parquet::Type::BYTE_ARRAY};
  if (chunk->has_dictionary_page() && chunk->dictionary_page_offset() > 0) {
    const double stored = static_cast<double>(chunk->data_page_offset()) -
                          static_cast<double>(chunk->dictionary_page_offset());
    const double all = std::max(1.0, static_cast<double>(chunk->total_compressed_size()));
    sizes.dictionary = sizes.bytes * std::clamp(stored / all, 0.0, 1.0);
  }
  if (const std::optional<PageCounts> stated = StatedPages(*chunk)) {
    sizes.pages = static_cast<double>(stated->all);
    sizes.indexed_share = static_cast<double>(stated->indexed) / sizes.pages;
  } else {
    const bool is_duckdb = footer.created_by().starts_with("DuckDB");
    sizes.pages =
        std::ceil(sizes.bytes / (is_duckdb ? kUnstatedDuckDbPageBytes : kUnstatedPageBytes));
  }
  const bool has_rows_in_headers =
      writer.application_ == "parquet-cpp-arrow" && writer.version.major >= kArrowWithRowsInHeaders;
  sizes.needs_levels = footer.schema()->Column(leaf)->max_repetition_level() > 0 &&
                       sizes.pages > 1 && !has_rows_in_headers &&
                       !OffsetIndexOf(footer, *chunk, leaf);
  return sizes;
}

Paging PagingOf(const parquet::FileMetaData& footer, const parquet::RowGroupMetaData& group) {
  std::vector<ChunkSizes> chunks(group.num_columns());
  if (chunks.empty()) return {};
  for (int leaf = 0; leaf < group.num_columns(); ++leaf) {
    chunks[leaf] = SizesOfChunk(footer, group, leaf);
  }
  const auto heaviest = std::ranges::max_element(chunks, {}, &ChunkSizes::bytes);
  Paging paging{.heaviest = static_cast<int>(heaviest - chunks.begin()),
                .pages = std::min(static_cast<int64_t>(heaviest->pages), group.num_rows()),
                .page_bytes = heaviest->PageBytes(),
                .entry_bytes = kOpeningBytes};
  for (const ChunkSizes& chunk : chunks) {
    // Arrow decodes a dictionary of strings anew, even if it is at hand.
    const double dictionary = chunk.dictionary * chunk.indexed_share;
    (chunk.has_strings ? paging.entry_bytes : paging.shared_entry_bytes) += dictionary;
    paging.dictionary_bytes += dictionary;
    paging.entry_bytes += kColumnOpeningBytes;
    const bool is_light = chunk.pages * kFewestSharingPieces <= heaviest->pages;
    if (&chunk != &*heaviest) {
      (is_light ? paging.shared_entry_bytes : paging.entry_bytes) += chunk.PageBytes();
    }
    paging.shared_bytes += is_light ? chunk.bytes : chunk.dictionary;
    paging.walked_bytes += chunk.needs_levels ? chunk.bytes : 0;
  }
  return paging;
}

}  // namespace

Status DescribePaging(const std::shared_ptr<arrow::io::RandomAccessFile>& file, bool is_remote,
                      const parquet::FileMetaData& footer, std::span<RowGroup> groups) {
  std::vector<RowGroup*> indexed;
  std::vector<arrow::io::ReadRange> ranges;
  ARROW_ASSIGN_OR_RAISE(int64_t unread, file->GetSize());
  for (RowGroup& group : groups) {
    const auto stated = footer.RowGroup(group.index);
    group.paging = PagingOf(footer, *stated);
    if (group.paging.pages == 1) continue;
    const int leaf = group.paging.heaviest;
    const auto range = OffsetIndexOf(footer, *stated->ColumnChunk(leaf), leaf);
    if (!range || range->length > unread) continue;
    unread -= range->length;
    indexed.push_back(&group);
    ranges.push_back(*range);
  }
  if (is_remote && !ranges.empty()) ARROW_RETURN_NOT_OK(file->WillNeed(ranges));
  for (size_t i = 0; i < indexed.size(); ++i) {
    Paging& paging = indexed[i]->paging;
    const auto chunk =
        LocateChunk(file, footer, *footer.RowGroup(indexed[i]->index), paging.heaviest);
    if (!chunk.ok()) continue;
    ARROW_ASSIGN_OR_RAISE(const PageTable table, ReadOffsetIndex(*chunk, ranges[i]));
    if (table.empty()) continue;
    std::vector<int64_t> rows(table.size() - 1);
    std::ranges::transform(table.begin(), table.end() - 1, rows.begin(), &PageStart::row);
    paging.page_bytes *= static_cast<double>(paging.pages) / static_cast<double>(rows.size());
    paging.pages = std::ssize(rows);
    paging.page_rows = std::make_shared<const std::vector<int64_t>>(std::move(rows));
  }
  return {};
}

}  // namespace feedrail::internal::pq
