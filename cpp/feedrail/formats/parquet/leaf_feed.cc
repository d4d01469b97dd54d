#include "feedrail/formats/parquet/leaf_feed.h"

#include <parquet/column_reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/portions.h"
#include "feedrail/formats/parquet/footer.h"

namespace feedrail::internal::pq {
namespace {

/// A page that grows by more than this as it is decoded is measured, whatever its size.
constexpr int64_t kMostUnmeasuredGrowth = 8;

class FedPages final : public parquet::PageReader {
 public:
  explicit FedPages(LeafFeed& feed) : feed_(feed) {}

  std::shared_ptr<parquet::Page> NextPage() override {
    PARQUET_ASSIGN_OR_THROW(auto page, feed_.NextPage());
    return page;
  }
  void set_max_page_header_size(uint32_t /*size*/) override {}

 private:
  LeafFeed& feed_;
};

class FedGroup final : public parquet::RowGroupReader::Contents {
 public:
  FedGroup(std::unique_ptr<parquet::RowGroupMetaData> metadata, std::map<int, LeafFeed>& feeds)
      : metadata_(std::move(metadata)), feeds_(feeds) {}

  std::unique_ptr<parquet::PageReader> GetColumnPageReader(int leaf) override {
    return std::make_unique<FedPages>(feeds_.at(leaf));
  }
  const parquet::RowGroupMetaData* metadata() const override { return metadata_.get(); }
  const parquet::ReaderProperties* properties() const override { return &properties_; }

 private:
  std::unique_ptr<parquet::RowGroupMetaData> metadata_;
  std::map<int, LeafFeed>& feeds_;
  parquet::ReaderProperties properties_{CappedPool()};
};

class FedFile final : public parquet::ParquetFileReader::Contents {
 public:
  FedFile(std::shared_ptr<parquet::FileMetaData> metadata, std::map<int, LeafFeed>& feeds)
      : metadata_(std::move(metadata)), feeds_(feeds) {}

  void Close() override {}
  std::shared_ptr<parquet::RowGroupReader> GetRowGroup(int index) override {
    return std::make_shared<parquet::RowGroupReader>(
        std::make_unique<FedGroup>(metadata_->RowGroup(index), feeds_));
  }
  std::shared_ptr<parquet::FileMetaData> metadata() const override { return metadata_; }
  std::shared_ptr<parquet::PageIndexReader> GetPageIndexReader() override { return nullptr; }
  parquet::BloomFilterReader& GetBloomFilterReader() override {
    throw parquet::ParquetException("Bloom filters are not read");
  }

 private:
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::map<int, LeafFeed>& feeds_;
};

}  // namespace

bool LeafFeed::Varies(const parquet::ColumnDescriptor& column) {
  return column.max_repetition_level() > 0 || column.physical_type() == parquet::Type::BYTE_ARRAY;
}

void LeafFeed::Advance(int64_t row) {
  row_ = row;
  while (!entries_.empty() && entries_.front().page.end_row <= row_ &&
         (given_ > 0 || !has_started_)) {
    entries_.pop_front();
    if (given_ > 0) --given_;
  }
}

Result<bool> LeafFeed::Load() {
  const parquet::ColumnDescriptor& column = *pages_.chunk().column;
  Entry entry;
  do {
    // A list may go on in the next page.
    const int64_t next_row = pages_.position().row - (column.max_repetition_level() > 0 ? 1 : 0);
    if (next_row >= options_.end) return false;
    ARROW_ASSIGN_OR_RAISE(entry.page, pages_.Next());
    if (!entry.page.data) return false;
  } while (entry.page.data->num_values() == 0 || (!has_started_ && entry.page.end_row <= row_));
  ChunkPages::Page& page = entry.page;
  entry.first_row = std::max(page.start.row, options_.begin);
  if (page.start.row < options_.begin) {
    page.end_row = std::min(page.end_row, options_.end);
    page.continues = false;
    ARROW_ASSIGN_OR_RAISE(page.data, SlicePage(*page.data, column, options_.begin - page.start.row,
                                               page.end_row - page.start.row, !page.is_shared));
  }
  if (options_.grain > 0) ARROW_RETURN_NOT_OK(Measure(entry));
  entries_.push_back(std::move(entry));
  return true;
}

Status LeafFeed::Measure(Entry& entry) {
  const parquet::ColumnDescriptor& column = *pages_.chunk().column;
  const parquet::DataPage& page = *entry.page.data;
  const bool is_text = column.physical_type() == parquet::Type::BYTE_ARRAY;
  const bool has_indices = is_text && IsIndexed(page.encoding());
  const int64_t values = page.num_values();
  const int64_t bytes = is_text ? page.size() + 4 * values : values * StoredWidth(column);
  const bool is_bounded = !has_indices && page.encoding() != parquet::Encoding::DELTA_BYTE_ARRAY;
  const bool is_small = bytes <= std::clamp(kMostUnmeasuredGrowth * page.size(), options_.grain,
                                            std::max(options_.grain, options_.small_page));
  if (is_bounded && is_small) {
    const int64_t end = entry.page.end_row;
    entry.stretches = {{std::min(entry.first_row, end - 1), end, bytes}};
    return {};
  }
  if (has_indices && lengths_.empty()) {
    ARROW_ASSIGN_OR_RAISE(const auto dictionary, pages_.Dictionary());
    if (!dictionary) return Status::Invalid("the dictionary page is missing");
    ARROW_ASSIGN_OR_RAISE(lengths_, LengthsInDictionary(*dictionary));
    if (options_.stays_indexed) std::ranges::fill(lengths_, 0);
  }
  return MeasurePage(page, column, entry.first_row, options_.grain, lengths_)
      .Value(&entry.stretches);
}

int64_t LeafFeed::BytesIn(const Entry& entry, int64_t end) const {
  int64_t bytes = 0;
  auto stretch = std::ranges::upper_bound(entry.stretches, row_, {}, &Stretch::end);
  for (; stretch != entry.stretches.end() && stretch->first < end; ++stretch) {
    const int64_t rows = std::min(end, stretch->end) - std::max(row_, stretch->first);
    bytes += PortionOf(stretch->bytes, rows, stretch->end - stretch->first);
  }
  return bytes;
}

Result<int64_t> LeafFeed::LookAhead(int64_t end, int64_t bytes) {
  for (size_t i = 0;; ++i) {
    if (i == entries_.size()) {
      // The decoder reports a chunk that ends too soon.
      ARROW_ASSIGN_OR_RAISE(const bool has_more, Load());
      if (!has_more) return end;
    }
    const int64_t reached = entries_[i].page.end_row;
    bytes -= BytesIn(entries_[i], end);
    if (reached >= end || bytes < 0) return std::min(reached, end);
  }
}

int64_t LeafFeed::BytesUpTo(int64_t end) const {
  int64_t bytes = 0;
  for (const Entry& entry : entries_) {
    bytes += BytesIn(entry, end);
    if (entry.page.end_row >= end) break;
  }
  return bytes;
}

Result<std::shared_ptr<parquet::Page>> LeafFeed::NextPage() {
  if (given_ == entries_.size()) {
    ARROW_ASSIGN_OR_RAISE(const bool has_more, Load());
    if (!has_more) return nullptr;
  }
  Entry& entry = entries_[given_];
  const bool has_indices = IsIndexed(entry.page.data->encoding());
  if (!gave_dictionary_ &&
      (has_indices || (options_.needs_dictionary && pages_.chunk().has_indices))) {
    gave_dictionary_ = true;
    ARROW_ASSIGN_OR_RAISE(auto dictionary, pages_.Dictionary());
    pages_.DropDictionary();
    if (dictionary) {
      const parquet::Type::type type = pages_.chunk().column->physical_type();
      const bool has_pointers =
          type == parquet::Type::BYTE_ARRAY || type == parquet::Type::FIXED_LEN_BYTE_ARRAY;
      given_dictionary_bytes_ =
          dictionary->size() +
          (has_pointers ? dictionary->num_values() * int64_t{sizeof(parquet::ByteArray)} : 0);
      return dictionary;
    }
  }
  DataPagePtr data = std::move(entry.page.data);
  if (!std::exchange(has_started_, true) && (row_ > entry.first_row || entry.page.continues)) {
    ARROW_ASSIGN_OR_RAISE(data,
                          SlicePage(*data, *pages_.chunk().column, row_ - entry.first_row,
                                    std::min(entry.page.end_row, options_.end) - entry.first_row,
                                    !entry.page.is_shared));
  }
  ++given_;
  given_page_bytes_ = BytesOfPage(data.get());
  return data;
}

void LeafFeed::Park() {
  pages_.Return(entries_.empty() ? pages_.position() : entries_.front().page.start);
  entries_.clear();
  lengths_ = std::vector<uint32_t>();
  given_ = 0;
  has_started_ = gave_dictionary_ = false;
  given_page_bytes_ = given_dictionary_bytes_ = 0;
}

int64_t LeafFeed::HeldBytes() const {
  int64_t bytes = pages_.HeldBytes() + given_page_bytes_ + given_dictionary_bytes_ +
                  std::ssize(lengths_) * int64_t{sizeof(uint32_t)};
  for (const Entry& entry : entries_) {
    bytes +=
        BytesOfPage(entry.page.data.get()) + std::ssize(entry.stretches) * int64_t{sizeof(Stretch)};
  }
  return bytes;
}

Result<std::unique_ptr<parquet::arrow::FileReader>> OpenOnFeeds(
    std::shared_ptr<parquet::FileMetaData> metadata, std::map<int, LeafFeed>& feeds) {
  auto reader = std::make_unique<parquet::ParquetFileReader>();
  reader->Open(std::make_unique<FedFile>(std::move(metadata), feeds));
  return parquet::arrow::FileReader::Make(CappedPool(), std::move(reader), DecodingProperties());
}

}  // namespace feedrail::internal::pq
