#include "feedrail/formats/parquet/chunk_pages.h"

#include <arrow/buffer.h>
#include <parquet/column_reader.h>
#include <parquet/properties.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "feedrail/core/batches.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/formats/parquet/snappy.h"

namespace feedrail::internal::pq {
namespace {

/// A page is kept only if the cache has room for a few of its size.
constexpr int64_t kFewestCachedPages = 4;
constexpr int64_t kCacheEntryBytes = 512;
constexpr int64_t kMostDictionaryHeaderBytes = 100;

bool IsDictionaryPage(const ReadyPage& ready) {
  return ready.page->type() == parquet::PageType::DICTIONARY_PAGE;
}

/// The page's bytes, of which all but the first `kept` are compressed by Snappy.
Result<BufferPtr> BytesAfterSnappy(const parquet::Page& page, int64_t kept,
                                   std::optional<int64_t> stated_size) {
  if (kept < 0 || kept > page.size()) return Status::Invalid("a page's levels reach past its end");
  // A page of nulls may have no compressed part.
  if (stated_size == kept) return arrow::SliceBuffer(page.buffer(), 0, kept);
  const auto damaged = [] { return Status::Invalid("a page's Snappy data is damaged"); };
  const auto compressed = std::span(page.data(), page.size()).subspan(kept);
  const std::optional<int64_t> size = SnappySize(compressed);
  if (!size || kept + *size > INT32_MAX || (stated_size && kept + *size != stated_size)) {
    return damaged();
  }
  ARROW_ASSIGN_OR_RAISE(BufferPtr bytes, arrow::AllocateBuffer(kept + *size, CappedPool()));
  std::copy_n(page.data(), kept, bytes->mutable_data());
  if (!DecodeSnappy(compressed, bytes->mutable_span_as<uint8_t>().subspan(kept))) return damaged();
  return bytes;
}

Result<std::shared_ptr<parquet::Page>> PageAfterSnappy(std::shared_ptr<parquet::Page> page) {
  if (page->type() == parquet::PageType::DICTIONARY_PAGE) {
    const auto& old = static_cast<const parquet::DictionaryPage&>(*page);
    ARROW_ASSIGN_OR_RAISE(
        const BufferPtr bytes,
        BytesAfterSnappy(old, 0, old.size() == 0 ? std::optional(0) : std::nullopt));
    return std::make_shared<parquet::DictionaryPage>(bytes, old.num_values(), old.encoding(),
                                                     old.is_sorted());
  }
  if (page->type() == parquet::PageType::DATA_PAGE) {
    const auto& old = static_cast<const parquet::DataPageV1&>(*page);
    ARROW_ASSIGN_OR_RAISE(const BufferPtr bytes, BytesAfterSnappy(old, 0, old.uncompressed_size()));
    return std::make_shared<parquet::DataPageV1>(bytes, old.num_values(), old.encoding(),
                                                 old.definition_level_encoding(),
                                                 old.repetition_level_encoding(), bytes->size());
  }
  const auto& old = static_cast<const parquet::DataPageV2&>(*page);
  if (!old.is_compressed()) return page;
  const int32_t definitions = old.definition_levels_byte_length();
  const int32_t repetitions = old.repetition_levels_byte_length();
  ARROW_ASSIGN_OR_RAISE(
      const BufferPtr bytes,
      BytesAfterSnappy(old, int64_t{definitions} + repetitions, old.uncompressed_size()));
  return std::make_shared<parquet::DataPageV2>(bytes, old.num_values(), old.num_nulls(),
                                               old.num_rows(), old.encoding(), definitions,
                                               repetitions, bytes->size());
}

}  // namespace

std::optional<PageCounts> StatedPages(const parquet::ColumnChunkMetaData& chunk) {
  PageCounts counts;
  for (const parquet::PageEncodingStats& pages : chunk.encoding_stats()) {
    if (pages.page_type == parquet::PageType::DICTIONARY_PAGE || pages.count < 0) continue;
    counts.all += pages.count;
    counts.indexed += IsIndexed(pages.encoding) ? pages.count : 0;
  }
  return counts.all > 0 ? std::optional(counts) : std::nullopt;
}

Result<Chunk> LocateChunk(std::shared_ptr<arrow::io::RandomAccessFile> file,
                          const parquet::FileMetaData& footer,
                          const parquet::RowGroupMetaData& group, int leaf) {
  using Version = parquet::ApplicationVersion;
  const auto stated = group.ColumnChunk(leaf);
  if (stated->crypto_metadata()) return Status::Invalid("it is encrypted");
  arrow::io::ReadRange range{stated->data_page_offset(), stated->total_compressed_size()};
  if (stated->has_dictionary_page() && stated->dictionary_page_offset() > 0) {
    range.offset = std::min(range.offset, stated->dictionary_page_offset());
  }
  ARROW_ASSIGN_OR_RAISE(const int64_t size, file->GetSize());
  if (range.offset < 0 || range.length < 0 || range.length > size - range.offset) {
    return Status::Invalid(range.length, " bytes at offset ", range.offset,
                           " are not within the file");
  }
  // These writers left the dictionary's header out of a chunk's size.
  if (footer.writer_version().VersionLt(Version::PARQUET_816_FIXED_VERSION())) {
    range.length = std::min(range.length + kMostDictionaryHeaderBytes, size - range.offset);
  }
  return Chunk{.file = std::move(file),
               .column = footer.schema()->Column(leaf),
               .range = range,
               .rows = group.num_rows(),
               .values = stated->num_values(),
               .pages = StatedPages(*stated),
               .has_indices = std::ranges::any_of(stated->encodings(), IsIndexed),
               .codec = stated->compression(),
               .is_always_compressed =
                   footer.writer_version().VersionLt(Version::PARQUET_CPP_10353_FIXED_VERSION())};
}

int64_t BytesOfPage(const parquet::Page* page) {
  if (page == nullptr) return 0;
  BufferPtr whole = page->buffer();
  while (whole->parent()) whole = whole->parent();
  return whole->size();
}

ChunkPages::ChunkPages(Chunk chunk)
    : chunk_(std::move(chunk)),
      position_{chunk_.range.offset},
      end_offset_(chunk_.end()),
      stream_(std::make_shared<ChunkStream>(chunk_.file, chunk_.range)) {}

void ChunkPages::Narrow(std::shared_ptr<const PageTable> table, int64_t first, int64_t end) {
  if (!table || table->empty()) return;
  table_ = std::move(table);
  const auto from = std::ranges::upper_bound(*table_, first, {}, &PageStart::row) - 1;
  auto to = std::ranges::lower_bound(*table_, end, {}, &PageStart::row);
  while (to != table_->end() && to->row == end && to->continues) ++to;
  if (to != table_->end()) end_offset_ = to->offset;
  position_ = {from->offset, from->row};
  starts_indexed_ =
      chunk_.pages ? from - table_->begin() < chunk_.pages->indexed : chunk_.has_indices;
  stream_ = std::make_shared<ChunkStream>(
      chunk_.file, arrow::io::ReadRange{from->offset, end_offset_ - from->offset});
}

void ChunkPages::Share(PageCache* cache, size_t file, int64_t piece_rows) {
  cache_ = cache;
  file_ = file;
  piece_rows_ = piece_rows;
}

std::shared_ptr<const ReadyPage> ChunkPages::Shared(int64_t offset) const {
  return cache_ != nullptr ? cache_->Find({file_, offset}) : nullptr;
}

void ChunkPages::AddRanges(std::vector<arrow::io::ReadRange>& ranges) const {
  const int64_t start = chunk_.range.offset;
  if (starts_indexed_ && !Shared(start)) ranges.push_back({start, table_->front().offset - start});
  int64_t offset = position_.offset;
  while (offset < end_offset_) {
    const auto ready = Shared(offset);
    if (!ready) return ranges.push_back({offset, end_offset_ - offset});
    offset = ready->end_offset;
  }
}

Result<std::shared_ptr<const ReadyPage>> ChunkPages::Load(
    const std::shared_ptr<ChunkStream>& stream) const {
  const int64_t offset = stream->position();
  if (auto ready = Shared(offset)) {
    stream->Seek(ready->end_offset);
    return ready;
  }
  parquet::ReaderProperties properties(CappedPool());
  properties.set_page_checksum_verification(true);
  // A reader decompresses all its pages into one buffer, and these outlive the next.
  const bool is_snappy = chunk_.codec == arrow::Compression::SNAPPY;
  const auto reader =
      parquet::PageReader::Open(stream, std::numeric_limits<int64_t>::max(),
                                is_snappy ? arrow::Compression::UNCOMPRESSED : chunk_.codec,
                                properties, *chunk_.column, chunk_.is_always_compressed);
  ReadyPage loaded{.page = reader->NextPage()};
  if (!loaded.page) return nullptr;
  if (is_snappy) ARROW_RETURN_NOT_OK(PageAfterSnappy(loaded.page).Value(&loaded.page));
  ARROW_RETURN_NOT_OK(stream->Compact());
  loaded.end_offset = stream->position();
  if (!IsDictionaryPage(loaded)) {
    ARROW_ASSIGN_OR_RAISE(
        loaded.rows,
        CountPageRows(static_cast<const parquet::DataPage&>(*loaded.page), *chunk_.column));
  }
  const int64_t bytes = BytesOfPage(loaded.page.get()) + kCacheEntryBytes;
  loaded.is_shared =
      cache_ != nullptr && bytes <= cache_->budget() / kFewestCachedPages &&
      (IsDictionaryPage(loaded) || loaded.rows.begun >= kFewestSharingPieces * piece_rows_);
  const auto ready = std::make_shared<const ReadyPage>(std::move(loaded));
  return ready->is_shared ? cache_->Put({file_, offset}, ready, bytes) : ready;
}

Status ChunkPages::CheckAgainstTable(const Page& page) const {
  const auto agrees = [&](int64_t offset, const auto& test) {
    const auto stated = std::ranges::lower_bound(*table_, offset, {}, &PageStart::offset);
    return stated == table_->end() || stated->offset != offset || test(*stated);
  };
  const bool starts_so = page.start.offset == table_->back().offset ||
                         agrees(page.start.offset, [&](const PageStart& at) {
                           return at.continues == page.continues;
                         });
  const bool ends_so =
      agrees(position_.offset, [&](const PageStart& at) { return at.row == page.end_row; });
  if (starts_so && ends_so) return {};
  return Status::Invalid("the page at offset ", page.start.offset,
                         " has other rows than its header or the offset index states");
}

Result<ChunkPages::Page> ChunkPages::Next() {
  while (position_.offset < end_offset_ && position_.values < chunk_.values) {
    ARROW_ASSIGN_OR_RAISE(const auto ready, Load(stream_));
    if (!ready) break;
    const Position start = position_;
    position_.offset = ready->end_offset;
    if (IsDictionaryPage(*ready)) {
      if (start.offset != chunk_.range.offset) {
        return Status::Invalid("it has a dictionary page after its first page");
      }
      dictionary_ = std::static_pointer_cast<parquet::DictionaryPage>(ready->page);
      continue;
    }
    if (ready->rows.begun > chunk_.rows - start.row) {
      return Status::Invalid("its pages hold more than its ", chunk_.rows, " rows");
    }
    Page page{std::static_pointer_cast<parquet::DataPage>(ready->page), start,
              start.row + ready->rows.begun, ready->rows.continues, ready->is_shared};
    position_.row = page.end_row;
    position_.values += page.data->num_values();
    if (table_) ARROW_RETURN_NOT_OK(CheckAgainstTable(page));
    return page;
  }
  return Page{.start = position_, .end_row = position_.row};
}

void ChunkPages::Return(const Position& position) {
  position_ = position;
  stream_->Seek(position_.offset);
  dictionary_ = nullptr;
}

Result<std::shared_ptr<parquet::DictionaryPage>> ChunkPages::Dictionary() {
  if (dictionary_) return dictionary_;
  const int64_t start = chunk_.range.offset;
  const int64_t end = table_ ? table_->front().offset : chunk_.end();
  const arrow::io::ReadRange range{start, end > start ? end - start : chunk_.range.length};
  ARROW_ASSIGN_OR_RAISE(const auto ready, Load(std::make_shared<ChunkStream>(chunk_.file, range)));
  if (ready && IsDictionaryPage(*ready)) {
    dictionary_ = std::static_pointer_cast<parquet::DictionaryPage>(ready->page);
  }
  return dictionary_;
}

int64_t ChunkPages::HeldBytes() const { return stream_->held_bytes() + DictionaryBytes(); }

}  // namespace feedrail::internal::pq
