#include "feedrail/formats/parquet/leaf_values.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/bitmap_ops.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

namespace feedrail::internal::pq {
namespace {

using parquet::Encoding;

/// Values that take a detour do so a few at a time, within the processor's first cache.
constexpr int64_t kValuesInDetour = 2048;
/// A string of up to this size is copied with what follows it, which takes no call and no branch.
constexpr int64_t kShortStringBytes = 32;

Dictionary AsDictionary(const std::vector<uint32_t>& numbers) {
  return {reinterpret_cast<const uint8_t*>(numbers.data()), static_cast<uint32_t>(numbers.size()),
          sizeof(uint32_t)};
}

uint8_t* CopyOneString(const uint8_t* from, const uint8_t* page_end, int64_t length, uint8_t* out) {
  if (length <= kShortStringBytes && page_end - from >= kShortStringBytes) {
    std::memcpy(out, from, kShortStringBytes);
  } else {
    std::memcpy(out, from, length);
  }
  return out + length;
}

template <typename Offset>
Result<BufferPtr> OffsetsOfLengths(const uint32_t* lengths, int64_t count) {
  ARROW_ASSIGN_OR_RAISE(BufferPtr buffer,
                        arrow::AllocateBuffer((count + 1) * sizeof(Offset), CappedPool()));
  auto* offsets = buffer->mutable_data_as<Offset>();
  Offset end = offsets[0] = 0;
  for (int64_t i = 0; i < count; ++i) offsets[i + 1] = end += lengths[i];
  return buffer;
}

}  // namespace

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

bool HasUsualEncodings(const parquet::ColumnChunkMetaData& chunk) {
  return std::ranges::all_of(chunk.encodings(), [](auto encoding) {
    return encoding == Encoding::PLAIN || IsIndexed(encoding) || encoding == Encoding::RLE ||
           encoding == Encoding::BIT_PACKED;
  });
}

bool LeafValues::Handles(const parquet::ColumnDescriptor& column, const arrow::DataType& type) {
  if (type.id() == arrow::Type::BOOL) return column.physical_type() == parquet::Type::BOOLEAN;
  if (!arrow::is_base_binary_like(type.id())) return IsStoredAsIs(column, type);
  return column.physical_type() == parquet::Type::BYTE_ARRAY;
}

Status LeafValues::SetDictionary(std::shared_ptr<parquet::DictionaryPage> page) {
  if (type_->id() == arrow::Type::BOOL) return Status::NotImplemented("a dictionary of booleans");
  const bool has_strings = arrow::is_base_binary_like(type_->id());
  ARROW_ASSIGN_OR_RAISE(dictionary_,
                        ValuesInDictionary(*page, has_strings ? kLengthBytes : width_));
  dictionary_page_ = std::move(page);
  if (!has_strings) return {};
  ARROW_ASSIGN_OR_RAISE(lengths_, LengthsInDictionary(*dictionary_page_));
  starts_.resize(lengths_.size());
  uint32_t end = 0;
  for (size_t i = 0; i < lengths_.size(); ++i) {
    starts_[i] = end + kLengthBytes;
    end = starts_[i] + lengths_[i];
  }
  return {};
}

Status LeafValues::AddPage(DataPagePtr page, const PageParts& parts) {
  const Encoding::type encoding = page->encoding();
  Page& added = pages_.emplace_back(Page{std::move(page), IsIndexed(encoding), parts.values});
  if (added.is_indexed) {
    if (!dictionary_page_) return Status::Invalid("the dictionary page is missing");
    return parts.Indices().Value(&added.runs);
  }
  const bool has_booleans = type_->id() == arrow::Type::BOOL;
  if (encoding == Encoding::PLAIN) {
    if (has_booleans) added.runs = Runs::OfPacked(parts.values, 1);
    return {};
  }
  if (!has_booleans || encoding != Encoding::RLE) {
    return Status::NotImplemented("the values' encoding");
  }
  // A page of nulls may lack even the length.
  if (const int64_t size = TakePlainString(added.plain); size > 0) {
    added.runs = Runs(parts.values.subspan(kLengthBytes, size), 1);
  }
  return {};
}

Result<arrow::BufferVector> LeafValues::Decode(const Slots& slots) {
  auto buffers = type_->id() == arrow::Type::BOOL          ? DecodeBooleans(slots)
                 : arrow::is_base_binary_like(type_->id()) ? DecodeStrings(slots)
                                                           : DecodeFixed(slots);
  pages_.erase(pages_.begin(), pages_.end() - 1);
  pages_.back().owed = 0;
  return buffers;
}

Status LeafValues::ReadFixed(Page& page, int64_t count, uint8_t* out) const {
  if (page.is_indexed) {
    return LookUp(page.runs, count, dictionary_, *kernels_, out) ? Status() : DamagedIndices();
  }
  if (count * width_ > std::ssize(page.plain)) return TooFewValues();
  std::copy_n(page.plain.data(), count * width_, out);
  page.plain = page.plain.subspan(count * width_);
  return {};
}

Result<arrow::BufferVector> LeafValues::DecodeFixed(const Slots& slots) {
  const int width = type_->byte_width();
  int64_t bytes = 0;
  if (__builtin_mul_overflow(slots.length, width, &bytes)) return DamagedLevels();
  ARROW_ASSIGN_OR_RAISE(BufferPtr values, arrow::AllocateBuffer(bytes, CappedPool()));
  uint8_t* out = values->mutable_data();
  for (Page& page : pages_) {
    if (width == width_) ARROW_RETURN_NOT_OK(ReadFixed(page, page.owed, out));
    for (int64_t done = 0; width < width_ && done < page.owed; done += kValuesInDetour) {
      std::array<uint32_t, kValuesInDetour> wide;
      const int64_t count = std::min(page.owed - done, kValuesInDetour);
      ARROW_RETURN_NOT_OK(ReadFixed(page, count, reinterpret_cast<uint8_t*>(wide.data())));
      NarrowIntegers(wide.data(), count, width, out + done * width);
    }
    out += page.owed * width;
  }
  if (slots.nulls > 0) {
    kernels_->spread(values->mutable_data(), width, slots.validity->data(), slots.length,
                     slots.length - slots.nulls);
  }
  return arrow::BufferVector{std::move(values)};
}

Result<arrow::BufferVector> LeafValues::DecodeBooleans(const Slots& slots) {
  ARROW_ASSIGN_OR_RAISE(BufferPtr values, arrow::AllocateEmptyBitmap(slots.length, CappedPool()));
  uint8_t* bits = values->mutable_data();
  int64_t present = 0;
  const auto repeated = [&](uint32_t value, int64_t count) {
    arrow::bit_util::SetBitsTo(bits, std::exchange(present, present + count), count, value != 0);
    return value <= 1;
  };
  const auto packed = [&](const Packed& run) {
    arrow::internal::CopyBitmap(run.bytes.data(), run.first, run.count, bits,
                                std::exchange(present, present + run.count));
    return true;
  };
  for (Page& page : pages_) {
    if (!page.runs.Read(page.owed, repeated, packed)) return TooFewValues();
  }
  if (slots.nulls == 0) return arrow::BufferVector{std::move(values)};
  // Backwards, a byte of slots at a time, so that no value is overwritten before it has moved.
  const std::span<const uint8_t> dense(bits, values->size());
  for (int64_t byte = values->size() - 1; byte >= 0; --byte) {
    const uint64_t valid =
        slots.validity->data()[byte] & LowBits(std::min<int64_t>(8, slots.length - 8 * byte));
    present -= std::popcount(valid);
    uint64_t word = WordAt(dense, present);
    uint64_t spread = 0;
    for (int bit = 0; bit < 8; ++bit) {
      const uint64_t is_valid = valid >> bit & 1;
      spread |= (word & is_valid) << bit;
      word >>= is_valid;
    }
    bits[byte] = static_cast<uint8_t>(spread);
  }
  return arrow::BufferVector{std::move(values)};
}

Result<int64_t> LeafValues::BytesOfStrings(const Page& page, uint32_t* lengths) const {
  if (page.is_indexed) {
    Runs indices = page.runs;
    auto* out = reinterpret_cast<uint8_t*>(lengths);
    if (!LookUp(indices, page.owed, AsDictionary(lengths_), *kernels_, out)) {
      return DamagedIndices();
    }
    return std::accumulate(lengths, lengths + page.owed, int64_t{0});
  }
  // Going from one length to the next waits for memory each time, and the earlier pages owe all.
  std::span<const uint8_t> rest;
  if (&page == &pages_.back()) {
    rest = page.plain;
    for (int64_t i = 0; i < page.owed; ++i) {
      if (TakePlainString(rest) < 0) return TooFewValues();
    }
  }
  const int64_t bytes = std::ssize(page.plain) - std::ssize(rest) - page.owed * kLengthBytes;
  if (bytes < 0) return TooFewValues();
  return bytes;
}

Result<uint8_t*> LeafValues::CopyStrings(Page& page, uint32_t* lengths, uint8_t* out) const {
  if (!page.is_indexed) {
    std::span<const uint8_t> rest = page.plain;
    const uint8_t* const end = rest.data() + rest.size();
    for (int64_t i = 0; i < page.owed; ++i) {
      const int64_t length = TakePlainString(rest);
      // There is no room for bytes that were counted as the later strings' lengths.
      if (length < 0 || std::ssize(rest) < (page.owed - i - 1) * kLengthBytes) {
        return TooFewValues();
      }
      lengths[i] = static_cast<uint32_t>(length);
      out = CopyOneString(rest.data() - length, end, length, out);
    }
    page.plain = rest;
    return out;
  }
  const uint8_t* const first = dictionary_page_->data();
  const uint8_t* const end = first + dictionary_page_->size();
  for (int64_t done = 0; done < page.owed; done += kValuesInDetour) {
    std::array<uint32_t, kValuesInDetour> starts;
    const int64_t count = std::min(page.owed - done, kValuesInDetour);
    LookUp(page.runs, count, AsDictionary(starts_), *kernels_,
           reinterpret_cast<uint8_t*>(starts.data()));
    for (int64_t i = 0; i < count; ++i) {
      out = CopyOneString(first + starts[i], end, lengths[done + i], out);
    }
  }
  return out;
}

Result<arrow::BufferVector> LeafValues::DecodeStrings(const Slots& slots) {
  ARROW_ASSIGN_OR_RAISE(const auto room,
                        arrow::AllocateBuffer(slots.length * kLengthBytes, CappedPool()));
  auto* const lengths = room->mutable_data_as<uint32_t>();
  int64_t present = 0;
  int64_t bytes = 0;
  for (const Page& page : pages_) {
    ARROW_ASSIGN_OR_RAISE(const int64_t own, BytesOfStrings(page, lengths + present));
    present += page.owed;
    bytes += own;
    if (bytes > INT32_MAX) return Status::NotImplemented("strings of over 2 GiB in a block");
  }
  ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::ResizableBuffer> text,
                        arrow::AllocateResizableBuffer(bytes + kShortStringBytes, CappedPool()));
  uint8_t* out = text->mutable_data();
  uint32_t* next = lengths;
  for (Page& page : pages_) {
    ARROW_ASSIGN_OR_RAISE(out, CopyStrings(page, std::exchange(next, next + page.owed), out));
  }
  ARROW_RETURN_NOT_OK(text->Resize(out - text->data(), /*shrink_to_fit=*/false));
  text->ZeroPadding();
  if (slots.nulls > 0) {
    kernels_->spread(room->mutable_data(), kLengthBytes, slots.validity->data(), slots.length,
                     present);
  }
  ARROW_ASSIGN_OR_RAISE(BufferPtr offsets, arrow::is_large_binary_like(type_->id())
                                               ? OffsetsOfLengths<int64_t>(lengths, slots.length)
                                               : OffsetsOfLengths<int32_t>(lengths, slots.length));
  return arrow::BufferVector{std::move(offsets), text};
}

}  // namespace feedrail::internal::pq
