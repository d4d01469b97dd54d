#include "feedrail/formats/parquet/flat_column.h"

#include <arrow/array.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/bitmap_ops.h>
#include <arrow/util/compression.h>
#include <parquet/properties.h>
#include <parquet/schema.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/capped_pool.h"

namespace feedrail::internal::pq {
namespace {

using parquet::Encoding;
using PageBytes = std::span<const uint8_t>;

/// What a page may hold beyond its values: per value a level and a run's header, and padding.
constexpr int64_t kMostOverheadPerValue = 16;
constexpr int64_t kMostPadding = int64_t{64} << 10;
constexpr int64_t kObjectBytes = 2048;  // Of a column and its page reader.
constexpr int64_t kDiscardBytes = int64_t{64} << 10;

Result<BufferPtr> NewCappedBuffer(int64_t bytes) {
  return arrow::AllocateBuffer(bytes, CappedPool());
}

PageBytes SpanOf(const arrow::Buffer& buffer) {
  return {buffer.data(), static_cast<size_t>(buffer.size())};
}

int StoredWidth(const parquet::ColumnDescriptor& column) {
  return column.physical_type() == parquet::Type::FIXED_LEN_BYTE_ARRAY
             ? column.type_length()
             : parquet::GetTypeByteSize(column.physical_type());
}

/// Whether Arrow's values are the stored ones, or for small integers their low bytes.
bool IsStoredAsIs(const parquet::ColumnDescriptor& column, const arrow::DataType& type) {
  const parquet::Type::type stored = column.physical_type();
  switch (type.id()) {
    case arrow::Type::INT8:
    case arrow::Type::UINT8:
    case arrow::Type::INT16:
    case arrow::Type::UINT16:
    case arrow::Type::INT32:
    case arrow::Type::UINT32:
    case arrow::Type::DATE32:
    case arrow::Type::TIME32:
      return stored == parquet::Type::INT32;
    case arrow::Type::INT64:
    case arrow::Type::UINT64:
    case arrow::Type::TIME64:
    case arrow::Type::TIMESTAMP:
    case arrow::Type::DURATION:
      return stored == parquet::Type::INT64;
    case arrow::Type::FLOAT:
      return stored == parquet::Type::FLOAT;
    case arrow::Type::DOUBLE:
      return stored == parquet::Type::DOUBLE;
    case arrow::Type::HALF_FLOAT:
    case arrow::Type::FIXED_SIZE_BINARY:
      return stored == parquet::Type::FIXED_LEN_BYTE_ARRAY && column.type_length() > 0 &&
             column.type_length() == type.byte_width();
    default:
      return false;
  }
}

bool IsIndexed(Encoding::type encoding) {
  return encoding == Encoding::RLE_DICTIONARY || encoding == Encoding::PLAIN_DICTIONARY;
}

template <typename Small>
void Narrow(const arrow::Buffer& wide, int64_t count, arrow::Buffer& out) {
  std::transform(wide.data_as<uint32_t>(), wide.data_as<uint32_t>() + count,
                 out.mutable_data_as<Small>(),
                 [](uint32_t value) { return static_cast<Small>(value); });
}

}  // namespace

arrow::io::ReadRange RangeOf(const parquet::ColumnChunkMetaData& chunk) {
  int64_t start = chunk.data_page_offset();
  if (chunk.has_dictionary_page() && chunk.dictionary_page_offset() > 0) {
    start = std::min(start, chunk.dictionary_page_offset());
  }
  return {start, chunk.total_compressed_size()};
}

bool FlatColumn::Handles(const parquet::FileMetaData& file,
                         const parquet::ColumnChunkMetaData& chunk, int leaf,
                         const arrow::DataType& type) {
  using Version = parquet::ApplicationVersion;
  const parquet::ColumnDescriptor& column = *file.schema()->Column(leaf);
  // These writers misstated a chunk's size, or whether a page is compressed.
  const bool quirky = file.writer_version().VersionLt(Version::PARQUET_816_FIXED_VERSION()) ||
                      file.writer_version().VersionLt(Version::PARQUET_CPP_10353_FIXED_VERSION());
  return !quirky && !file.is_encryption_algorithm_set() && !chunk.crypto_metadata() &&
         column.max_repetition_level() == 0 && column.max_definition_level() <= 1 &&
         IsStoredAsIs(column, type) && std::ranges::all_of(chunk.encodings(), [](auto encoding) {
           return encoding == Encoding::PLAIN || IsIndexed(encoding) || encoding == Encoding::RLE ||
                  encoding == Encoding::BIT_PACKED;
         });
}

FlatColumn::FlatColumn(std::shared_ptr<arrow::io::RandomAccessFile> file,
                       arrow::io::ReadRange range, const parquet::ColumnDescriptor& descriptor,
                       TypePtr type, int64_t rows, std::shared_ptr<arrow::util::Codec> codec,
                       const Kernels& kernels)
    : file_(std::move(file)),
      range_(range),
      descriptor_(descriptor),
      type_(std::move(type)),
      rows_(rows),
      width_(StoredWidth(descriptor)),
      optional_(descriptor.max_definition_level() > 0),
      codec_(std::move(codec)),
      kernels_(kernels),
      stream_(std::make_shared<ChunkStream>(file_, range)),
      pages_(OpenPages(stream_)) {}

// Told that pages are uncompressed, the reader passes them on as stored. So each is decompressed
// into the buffer that keeps it, and only if it is needed.
std::unique_ptr<parquet::PageReader> FlatColumn::OpenPages(
    std::shared_ptr<ChunkStream> stream) const {
  parquet::ReaderProperties properties(BufferPool());
  properties.set_page_checksum_verification(true);
  return parquet::PageReader::Open(std::move(stream), std::numeric_limits<int64_t>::max(),
                                   arrow::Compression::UNCOMPRESSED, properties, descriptor_);
}

Result<FlatColumn::Bytes> FlatColumn::Decompress(PageBytes bytes, int64_t size) const {
  ARROW_ASSIGN_OR_RAISE(Bytes out, NewCappedBuffer(size));
  if (size == 0) return out;
  ARROW_ASSIGN_OR_RAISE(const int64_t found, codec_->Decompress(std::ssize(bytes), bytes.data(),
                                                                size, out->mutable_data()));
  if (found != size) return Status::Invalid("a page holds ", found, " bytes instead of ", size);
  return out;
}

Status FlatColumn::TakeDictionary(const parquet::Page& page) {
  const auto& header = static_cast<const parquet::DictionaryPage&>(page);
  if (header.encoding() != Encoding::PLAIN && header.encoding() != Encoding::PLAIN_DICTIONARY) {
    return Status::NotImplemented("the dictionary's encoding");
  }
  const int64_t size = int64_t{header.num_values()} * width_;
  if (size < 0 || size > (codec_ ? std::numeric_limits<int32_t>::max() : page.size())) {
    return Status::Invalid("a dictionary page cannot hold its ", header.num_values(), " values");
  }
  dictionary_bytes_ = page.buffer();
  if (codec_) {
    // The size in its header is not passed on, so a padded page looks like a damaged one here.
    if (!Decompress(SpanOf(*page.buffer()), size).Value(&dictionary_bytes_).ok()) {
      return Status::NotImplemented("the dictionary's size");
    }
    ARROW_RETURN_NOT_OK(stream_->Compact());
  }
  dictionary_ = {dictionary_bytes_->data(), static_cast<uint32_t>(header.num_values()), width_};
  return {};
}

Status FlatColumn::ReloadDictionary() {
  if (dictionary_offset_ < 0) return Status::Invalid("the dictionary page is missing");
  const auto stream = std::make_shared<ChunkStream>(file_, range_);
  stream->Seek(dictionary_offset_);
  const auto pages = OpenPages(stream);
  const auto page = pages->NextPage();
  if (!page || page->type() != parquet::PageType::DICTIONARY_PAGE) {
    return Status::Invalid("the file changed while it was read");
  }
  return TakeDictionary(*page);
}

Status FlatColumn::NextPage(int64_t row) {
  page_bytes_ = level_bytes_ = nullptr;
  while (true) {
    const int64_t offset = stream_->position();
    const std::shared_ptr<parquet::Page> page = pages_->NextPage();
    if (!page) return Status::Invalid("it ends after ", page_end_row_, " of its ", rows_, " rows");
    if (page->type() == parquet::PageType::DICTIONARY_PAGE) {
      if (dictionary_offset_ >= 0) return Status::Invalid("it has two dictionary pages");
      dictionary_offset_ = offset;
      ARROW_RETURN_NOT_OK(TakeDictionary(*page));
      continue;
    }
    const auto& data = static_cast<const parquet::DataPage&>(*page);
    if (data.num_values() < 0 || data.num_values() > rows_ - page_end_row_) {
      return Status::Invalid("its pages hold more than its ", rows_, " rows");
    }
    page_offset_ = offset;
    row_ = page_first_row_ = std::exchange(page_end_row_, page_end_row_ + data.num_values());
    if (row < page_end_row_) return StartPage(data);
  }
}

Status FlatColumn::StartPage(const parquet::DataPage& page) {
  const int64_t size = page.uncompressed_size();
  if (size < 0 || size > page.num_values() * (width_ + kMostOverheadPerValue) + kMostPadding) {
    return Status::Invalid("a page of ", page.num_values(), " values claims ", size, " bytes");
  }
  page_bytes_ = page.buffer();
  PageBytes rest = SpanOf(*page_bytes_);
  if (page.type() == parquet::PageType::DATA_PAGE_V2) {
    const auto& header = static_cast<const parquet::DataPageV2&>(page);
    const int64_t skipped = header.repetition_levels_byte_length();
    const int64_t levels = header.definition_levels_byte_length();
    if (skipped < 0 || levels < 0 || skipped + levels > std::min(size, std::ssize(rest))) {
      return Status::Invalid("a page's levels reach past its end");
    }
    PageBytes level_runs = rest.subspan(skipped, levels);
    rest = rest.subspan(skipped + levels);
    if (codec_ && header.is_compressed()) {
      ARROW_ASSIGN_OR_RAISE(level_bytes_, NewCappedBuffer(levels));
      std::ranges::copy(level_runs, level_bytes_->mutable_data());
      level_runs = SpanOf(*level_bytes_);
      ARROW_ASSIGN_OR_RAISE(page_bytes_, Decompress(rest, size - skipped - levels));
      ARROW_RETURN_NOT_OK(stream_->Compact());
      rest = SpanOf(*page_bytes_);
    }
    levels_ = Runs(level_runs, 1);
    return StartValues(page.encoding(), rest);
  }
  if (codec_) {
    ARROW_ASSIGN_OR_RAISE(page_bytes_, Decompress(rest, size));
    ARROW_RETURN_NOT_OK(stream_->Compact());
    rest = SpanOf(*page_bytes_);
  }
  if (optional_) {
    if (static_cast<const parquet::DataPageV1&>(page).definition_level_encoding() !=
        Encoding::RLE) {
      return Status::NotImplemented("the levels' encoding");
    }
    uint32_t levels = 0;
    if (rest.size() >= sizeof(levels)) std::memcpy(&levels, rest.data(), sizeof(levels));
    if (sizeof(levels) + levels > rest.size()) {
      return Status::Invalid("a page's levels reach past its end");
    }
    levels_ = Runs(rest.subspan(sizeof(levels), levels), 1);
    rest = rest.subspan(sizeof(levels) + levels);
  }
  return StartValues(page.encoding(), rest);
}

Status FlatColumn::StartValues(Encoding::type encoding, PageBytes bytes) {
  indexed_ = IsIndexed(encoding);
  if (!indexed_) {
    if (encoding != Encoding::PLAIN) return Status::NotImplemented("the values' encoding");
    // A writer whose dictionary is full goes on without it.
    dictionary_bytes_ = nullptr;
    plain_ = bytes;
    return {};
  }
  if (!dictionary_bytes_) ARROW_RETURN_NOT_OK(ReloadDictionary());
  // A page of nulls may lack even the width.
  const int bits = bytes.empty() ? 0 : bytes.front();
  if (bits > 32) return Status::Invalid("a page has dictionary indices of ", bits, " bits");
  indices_ = Runs(bytes.subspan(bytes.empty() ? 0 : 1), bits);
  return {};
}

Result<int64_t> FlatColumn::Decode(int64_t count, uint8_t* validity, int64_t bit, uint8_t* values) {
  row_ += count;
  int64_t present = optional_ ? 0 : count;
  const auto repeat_level = [&](uint32_t level, int64_t length) {
    arrow::bit_util::SetBitsTo(validity, std::exchange(bit, bit + length), length, level != 0);
    present += level * length;
    return level <= 1;
  };
  // With one bit a level, packed levels are already a validity bitmap.
  const auto copy_levels = [&](const Packed& run) {
    arrow::internal::CopyBitmap(run.bytes.data(), run.first, run.count, validity,
                                std::exchange(bit, bit + run.count));
    present += arrow::internal::CountSetBits(run.bytes.data(), run.first, run.count);
    return true;
  };
  if (optional_ && !levels_.Read(count, repeat_level, copy_levels)) {
    return Status::Invalid("a page's definition levels are damaged");
  }
  if (!indexed_) {
    const int64_t bytes = present * width_;
    if (bytes > std::ssize(plain_)) return Status::Invalid("a page has too few values");
    std::copy_n(plain_.data(), bytes, values);
    plain_ = plain_.subspan(bytes);
    return present;
  }
  const auto repeat_value = [&](uint32_t index, int64_t length) {
    if (index >= dictionary_.size) return false;
    Repeat(dictionary_.values + int64_t{index} * width_, width_, length,
           std::exchange(values, values + length * width_));
    return true;
  };
  const auto look_up = [&](const Packed& run) {
    return kernels_.look_up(run, dictionary_, std::exchange(values, values + run.count * width_));
  };
  if (!indices_.Read(present, repeat_value, look_up)) {
    return Status::Invalid("a page's dictionary indices are damaged");
  }
  return present;
}

Status FlatColumn::Discard(int64_t count) {
  if (count == 0) return {};
  const int64_t step = std::max<int64_t>(1, kDiscardBytes / width_);
  ARROW_ASSIGN_OR_RAISE(const Bytes values, NewCappedBuffer(step * width_));
  ARROW_ASSIGN_OR_RAISE(const auto bits, arrow::AllocateEmptyBitmap(step, BufferPool()));
  for (; count > 0; count -= step) {
    ARROW_RETURN_NOT_OK(
        Decode(std::min(count, step), bits->mutable_data(), 0, values->mutable_data()));
  }
  return {};
}

Result<ArrayPtr> FlatColumn::Read(int64_t first, int64_t count) {
  if (first >= page_end_row_) ARROW_RETURN_NOT_OK(NextPage(first));
  ARROW_RETURN_NOT_OK(Discard(first - row_));
  ARROW_ASSIGN_OR_RAISE(Bytes values, NewCappedBuffer(count * width_));
  Bytes validity;
  if (optional_) {
    ARROW_ASSIGN_OR_RAISE(validity, arrow::AllocateEmptyBitmap(count, BufferPool()));
  }
  uint8_t* bits = validity ? validity->mutable_data() : nullptr;
  int64_t present = 0;
  while (row_ < first + count) {
    if (row_ == page_end_row_) ARROW_RETURN_NOT_OK(NextPage(row_));
    ARROW_ASSIGN_OR_RAISE(const int64_t found,
                          Decode(std::min(first + count, page_end_row_) - row_, bits, row_ - first,
                                 values->mutable_data() + present * width_));
    present += found;
  }
  if (present < count) {
    kernels_.spread(values->mutable_data(), width_, bits, count, present);
  } else {
    validity = nullptr;
  }
  if (const int width = type_->byte_width(); width < width_) {
    ARROW_ASSIGN_OR_RAISE(Bytes narrow, NewCappedBuffer(count * width));
    (width == 1 ? Narrow<uint8_t> : Narrow<uint16_t>)(*values, count, *narrow);
    values = std::move(narrow);
  }
  return arrow::MakeArray(arrow::ArrayData::Make(
      type_, count, {std::move(validity), std::move(values)}, count - present));
}

int64_t FlatColumn::HeldBytes() const {
  // A page that was not compressed is a slice of the stream's window.
  const bool own_page = page_bytes_ && !page_bytes_->parent();
  return kObjectBytes + stream_->held_bytes() + DictionaryBytes() +
         (own_page ? page_bytes_->size() : 0) + (level_bytes_ ? level_bytes_->size() : 0);
}

void FlatColumn::Park() {
  dictionary_bytes_ = page_bytes_ = level_bytes_ = nullptr;
  if (row_ == page_end_row_) {
    stream_->Seek(stream_->position());
  } else {
    stream_->Seek(page_offset_);
    row_ = page_end_row_ = page_first_row_;
  }
}

}  // namespace feedrail::internal::pq
