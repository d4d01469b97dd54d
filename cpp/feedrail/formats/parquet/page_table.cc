#include "feedrail/formats/parquet/page_table.h"

#include <arrow/buffer.h>
#include <parquet/column_reader.h>
#include <parquet/page_index.h>
#include <parquet/properties.h>

#include <algorithm>
#include <limits>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/formats/index/numbers.h"

namespace feedrail::internal::pq {
namespace {

constexpr int64_t kLargestOffsetIndex = int64_t{64} << 20;
/// Far enough below the largest integer for two to be added.
constexpr int64_t kLargestTableNumber = int64_t{1} << 61;

/// Shows parquet::PageReader the headers of a chunk, and only pretends to read what lies between.
class HeaderStream final : public arrow::io::InputStream {
 public:
  explicit HeaderStream(const Chunk& chunk) : stream_(chunk.file, chunk.range) {}

  Result<std::string_view> Peek(int64_t bytes) override { return stream_.Peek(bytes); }
  Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override {
    return std::make_shared<arrow::Buffer>(nullptr, stream_.Skip(bytes));
  }
  Result<int64_t> Read(int64_t /*bytes*/, void* /*out*/) override {
    return Status::NotImplemented("reading a page while walking");
  }
  Result<int64_t> Tell() const override { return stream_.position(); }
  Status Close() override { return {}; }
  bool closed() const override { return false; }

  int64_t position() const { return stream_.position(); }

 private:
  ChunkStream stream_;
};

/// Keeps `table` ending at the end of the last page that was added.
void AddPage(PageTable& table, const PageStart& start, const PageStart& end) {
  if (!table.empty()) table.pop_back();
  table.insert(table.end(), {start, end});
}

/// False if the headers do not tell the rows.
Result<bool> WalkHeaders(const Chunk& chunk, const Cancellation& cancellation, PageTable& table) {
  const auto stream = std::make_shared<HeaderStream>(chunk);
  parquet::ReaderProperties properties(BufferPool());
  properties.set_page_checksum_verification(false);
  const auto reader = parquet::PageReader::Open(
      stream, chunk.values, arrow::Compression::UNCOMPRESSED, properties, *chunk.column);
  const bool is_list = chunk.column->max_repetition_level() > 0;
  for (int64_t row = 0;;) {
    ARROW_RETURN_NOT_OK(cancellation.Check());
    const PageStart start{stream->position(), row};
    const std::shared_ptr<parquet::Page> page = reader->NextPage();
    if (!page) return !is_list || row == chunk.rows;
    if (page->type() == parquet::PageType::DICTIONARY_PAGE) continue;
    if (is_list && page->type() != parquet::PageType::DATA_PAGE_V2) return false;
    const int64_t rows = is_list ? static_cast<const parquet::DataPageV2&>(*page).num_rows()
                                 : static_cast<const parquet::DataPage&>(*page).num_values();
    if (rows < 0 || rows > chunk.rows - row) return !is_list;
    row += rows;
    AddPage(table, start, {stream->position(), row});
  }
}

Status WalkLevels(const Chunk& chunk, const Cancellation& cancellation, PageTable& table) {
  ARROW_RETURN_NOT_OK(chunk.file->WillNeed({chunk.range}));
  ChunkPages pages(chunk);
  while (true) {
    ARROW_RETURN_NOT_OK(cancellation.Check());
    // Until the next page is known to be sound, the last row may go on in it.
    if (!table.empty()) table.back().continues = true;
    ARROW_ASSIGN_OR_RAISE(const ChunkPages::Page page, pages.Next());
    if (!page.data) break;
    AddPage(table, {page.start.offset, page.start.row, page.continues},
            {pages.position().offset, page.end_row});
  }
  if (!table.empty()) table.back().continues = false;
  return {};
}

}  // namespace

bool StatesRowsOfPages(const parquet::FileMetaData& footer,
                       const parquet::ColumnDescriptor& column) {
  const parquet::ApplicationVersion& writer = footer.writer_version();
  return column.max_repetition_level() == 0 ||
         !((writer.application_.starts_with("parquet-cpp") && writer.version.major < 13) ||
           (writer.application_ == "parquet-rs" && writer.version.major < 48));
}

std::optional<arrow::io::ReadRange> OffsetIndexOf(const parquet::FileMetaData& footer,
                                                  const parquet::ColumnChunkMetaData& chunk,
                                                  int leaf) {
  const auto location = chunk.GetOffsetIndexLocation();
  if (!location || location->offset < 0 || location->length <= 0 ||
      location->length > kLargestOffsetIndex ||
      !StatesRowsOfPages(footer, *footer.schema()->Column(leaf))) {
    return std::nullopt;
  }
  return arrow::io::ReadRange{location->offset, location->length};
}

Result<PageTable> ReadOffsetIndex(const Chunk& chunk, arrow::io::ReadRange range) {
  ARROW_ASSIGN_OR_RAISE(const int64_t size, chunk.file->GetSize());
  if (range.length > size - range.offset) return PageTable();
  ARROW_ASSIGN_OR_RAISE(const auto bytes, chunk.file->ReadAt(range.offset, range.length, false));
  // Thrift allocates for a list before it reads it.
  parquet::ReaderProperties properties(BufferPool());
  properties.set_thrift_string_size_limit(static_cast<int32_t>(range.length));
  properties.set_thrift_container_size_limit(static_cast<int32_t>(range.length));
  const auto index = Guarded([&]() -> Result<std::unique_ptr<parquet::OffsetIndex>> {
    return parquet::OffsetIndex::Make(bytes->data(), bytes->size(), properties);
  });
  if (index.status().IsOutOfMemory()) return index.status();
  if (!index.ok() || (*index)->page_locations().empty()) return PageTable();
  PageTable table;
  for (const parquet::PageLocation& page : (*index)->page_locations()) {
    table.push_back({page.offset, page.first_row_index});
  }
  table.push_back({chunk.end(), chunk.rows});
  return FitsChunk(table, chunk) ? table : PageTable();
}

Status WalkPages(const Chunk& chunk, bool headers_state_rows, const Cancellation& cancellation,
                 PageTable& table) {
  if (headers_state_rows) {
    ARROW_ASSIGN_OR_RAISE(const bool told, WalkHeaders(chunk, cancellation, table));
    if (told) return {};
    table.clear();
  }
  return WalkLevels(chunk, cancellation, table);
}

bool FitsChunk(const PageTable& table, const Chunk& chunk) {
  const auto falls = [](const PageStart& one, const PageStart& next) {
    return next.offset <= one.offset || next.row < one.row;
  };
  return !table.empty() && table.front().row == 0 && table.front().offset >= chunk.range.offset &&
         table.back().row <= chunk.rows && table.back().offset <= chunk.end() &&
         std::ranges::adjacent_find(table, falls) == table.end();
}

void AppendPageTable(std::string& bytes, const PageTable& table) {
  AppendIndexNumber(bytes, std::ssize(table));
  PageStart last;
  for (const PageStart& page : table) {
    AppendIndexNumber(bytes, page.offset - last.offset);
    AppendIndexNumber(bytes, 2 * (page.row - last.row) + (page.continues ? 1 : 0));
    last = page;
  }
}

std::optional<PageTable> TakePageTable(std::string_view& bytes) {
  const std::optional<int64_t> size = TakeIndexNumber(bytes, std::ssize(bytes) / 2);
  if (!size) return std::nullopt;
  PageTable table(*size);
  PageStart last;
  for (PageStart& page : table) {
    const auto length = TakeIndexNumber(bytes, kLargestTableNumber - last.offset);
    const auto rows = TakeIndexNumber(bytes, kLargestTableNumber - last.row);
    if (!length || !rows) return std::nullopt;
    last = page = {last.offset + *length, last.row + *rows / 2, *rows % 2 == 1};
  }
  return table;
}

}  // namespace feedrail::internal::pq
