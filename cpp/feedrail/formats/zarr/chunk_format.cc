#include "feedrail/formats/zarr/chunk_format.h"

#include <arrow/buffer.h>
#include <arrow/util/ubsan.h>

#include <limits>
#include <string_view>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/strings.h"

namespace feedrail::internal::zarr {
namespace {

/// The most bytes that an honest chunk takes at any stage of its encoding.
int64_t LimitFor(const ChunkFormat& format) {
  if (format.type.is_variable()) return INT64_MAX;
  // A filter may widen elements, and a shard of tiny chunks is mostly framing.
  return 16 * format.bytes() + (format.shard ? 8 * format.shard->index.bytes() : 0) + kMiB;
}

/// The "vlen-utf8" and "vlen-bytes" codecs: a count, then each element's length and bytes.
Result<DecodedChunk> SplitVariable(const Bytes& bytes, int64_t count, bool is_text) {
  const uint8_t* at = bytes->data();
  const uint8_t* const end = at + bytes->size();
  if (bytes->size() / 4 <= count || arrow::util::SafeLoadAs<uint32_t>(at) != count) {
    return DataError("it does not hold the ", count, " elements that the metadata calls for.");
  }
  at += 4;
  ARROW_ASSIGN_OR_RAISE(Bytes elements, NewBuffer(count * sizeof(std::string_view)));
  auto* views = elements->mutable_data_as<std::string_view>();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t length = end - at < 4 ? 0 : arrow::util::SafeLoadAs<uint32_t>(at);
    if (end - at < 4 + length) return DataError("its element ", i, " is cut short.");
    views[i] = {reinterpret_cast<const char*>(at + 4), static_cast<size_t>(length)};
    if (is_text && !IsUtf8(views[i])) {
      return DataError("its element ", i, " is not valid UTF-8.");
    }
    at += 4 + length;
  }
  return DecodedChunk{std::move(elements), {bytes}};
}

std::vector<Range> WholeBox(const Shape& shape) {
  std::vector<Range> box;
  box.reserve(shape.size());
  for (const int64_t length : shape) box.push_back({0, 1, length});
  return box;
}

}  // namespace

int64_t ChunkFormat::num_elements() const {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  return count;
}

int64_t ChunkFormat::SizeAfter(size_t num_codecs) const {
  int64_t size = type.is_variable() || shard ? -1 : bytes();
  for (size_t i = 0; i < num_codecs && size >= 0; ++i) size = codecs[i]->EncodedSize(size);
  return size;
}

Result<Bytes> ChunkFormat::Unwrap(Bytes bytes, size_t first, uint8_t* into) const {
  for (size_t i = codecs.size(); i-- > first;) {
    Output output{.size = SizeAfter(i), .limit = LimitFor(*this)};
    if (limits.chunk_bytes.most < output.limit) {
      output.ceiling = limits.chunk_bytes;
      output.limit = limits.chunk_bytes.most;
    }
    if (i == 0 && output.size >= 0) output.into = into;
    ARROW_ASSIGN_OR_RAISE(bytes, codecs[i]->Decode(bytes, output));
  }
  return bytes;
}

Result<DecodedChunk> ChunkFormat::Decode(const Bytes& encoded, uint8_t* into) const {
  ARROW_ASSIGN_OR_RAISE(Bytes plain, Unwrap(encoded, 0, into));
  if (shard) return DecodeShard(plain);
  if (type.is_variable()) {
    return SplitVariable(plain, num_elements(), type.kind == DataType::Kind::kString);
  }
  ARROW_RETURN_NOT_OK(Output{.size = bytes()}.Check(plain->size()));
  return DecodedChunk{std::move(plain)};
}

Result<std::vector<Bytes>> ChunkFormat::DecodeTo(const Bytes& encoded, const BoxCopy& copy,
                                                 uint8_t* target) const {
  const bool whole = copy.IsWhole(bytes());
  if (!whole && !codecs.empty() && SizeAfter(0) >= 0 && copy.streams()) {
    ARROW_ASSIGN_OR_RAISE(const Bytes inner, Unwrap(encoded, 1, nullptr));
    ARROW_ASSIGN_OR_RAISE(
        const bool done,
        codecs[0]->DecodeInPieces(
            inner, bytes(),
            [&](int64_t offset, int64_t size) { return copy.Touches(offset, size); },
            [&](int64_t offset, const uint8_t* piece, int64_t size) {
              copy.RunPiece(offset, piece, size, target);
            }));
    if (!done) {
      const Output output{.size = bytes()};
      ARROW_ASSIGN_OR_RAISE(const Bytes plain, codecs[0]->Decode(inner, output));
      ARROW_RETURN_NOT_OK(output.Check(plain->size()));
      copy.Run(plain->data(), target);
    }
    return std::vector<Bytes>();
  }
  ARROW_ASSIGN_OR_RAISE(DecodedChunk chunk, Decode(encoded, whole ? target : nullptr));
  if (chunk.elements->data() != target) copy.Run(chunk.elements->data(), target);
  return std::move(chunk.text);
}

void ChunkFormat::FillTo(const BoxCopy& copy, uint8_t* target) const {
  const std::string_view text = fill;
  const void* element = type.is_variable() ? static_cast<const void*>(&text) : fill.data();
  copy.Fill(static_cast<const uint8_t*>(element), target);
}

/// For a shard that cannot be read in parts: one inside another, or inside a further codec.
Result<DecodedChunk> ChunkFormat::DecodeShard(const Bytes& bytes) const {
  const ChunkFormat& inner = shard->inner;
  const int64_t index_size = shard->index.EncodedSize();
  if (bytes->size() < index_size) return DataError("the shard is too short to hold its index.");
  const int64_t index_start = shard->index_at_end ? bytes->size() - index_size : 0;
  ARROW_ASSIGN_OR_RAISE(const ShardIndex index,
                        shard->DecodeIndex(arrow::SliceBuffer(bytes, index_start, index_size)));
  DecodedChunk decoded;
  ARROW_ASSIGN_OR_RAISE(decoded.elements, NewBuffer(this->bytes()));
  const Shape own_strides = strides();
  Shape target_strides;
  for (const int axis : order) target_strides.push_back(own_strides[axis]);
  const BoxCopy copy(WholeBox(inner.shape), inner.strides(), target_strides, type.size);
  int64_t text_bytes = 0;
  for (int64_t chunk = 0; chunk < shard->index.num_elements() / 2; ++chunk) {
    uint8_t* target = decoded.elements->mutable_data();
    for (int64_t axis = std::ssize(order) - 1, rest = chunk; axis >= 0; --axis) {
      target += rest % shard->index.shape[axis] * inner.shape[axis] * target_strides[axis];
      rest /= shard->index.shape[axis];
    }
    ARROW_ASSIGN_OR_RAISE(const auto extent, index.Find(chunk, bytes->size(), bytes->size()));
    if (!extent) {
      inner.FillTo(copy, target);
      continue;
    }
    ARROW_ASSIGN_OR_RAISE(
        const auto text,
        inner.DecodeTo(arrow::SliceBuffer(bytes, extent->offset, extent->length), copy, target));
    for (const Bytes& piece : text) text_bytes += piece->size();
    ARROW_RETURN_NOT_OK(limits.chunk_bytes.Check(text_bytes, "the shard"));
    decoded.text.insert(decoded.text.end(), text.begin(), text.end());
  }
  return decoded;
}

Result<std::optional<ShardIndex::Extent>> ShardIndex::Find(int64_t chunk, int64_t shard_size,
                                                           int64_t longest) const {
  constexpr uint64_t kAbsent = std::numeric_limits<uint64_t>::max();
  const uint64_t offset = entries_[2 * chunk];
  const uint64_t length = entries_[2 * chunk + 1];
  if (offset == kAbsent && length == kAbsent) return std::nullopt;
  const uint64_t end = shard_size < 0 ? uint64_t{1} << 60 : shard_size;
  if (offset > end || length > end - offset || std::cmp_greater(length, longest)) {
    return DataError("the shard's index is damaged: it gives inner chunk ", chunk, " ", length,
                     " bytes at offset ", offset, ".");
  }
  return Extent{static_cast<int64_t>(offset), static_cast<int64_t>(length)};
}

Result<ShardIndex> ShardFormat::DecodeIndex(const Bytes& encoded) const {
  if (encoded->size() < index.EncodedSize()) {
    return DataError("the shard is too short to hold its index.");
  }
  std::vector<uint64_t> entries(index.num_elements());
  auto* target = reinterpret_cast<uint8_t*>(entries.data());
  const BoxCopy copy(WholeBox(index.shape), index.strides(), StridesOf(index.shape, 8), 8);
  ARROW_RETURN_NOT_OK(
      WithContext(index.DecodeTo(encoded, copy, target).status(), "the shard's index"));
  if (index.type.big_endian) SwapBytes(target, index.bytes(), 8);
  return ShardIndex(std::move(entries));
}

int64_t ShardFormat::LongestChunk() const { return LimitFor(inner); }

}  // namespace feedrail::internal::zarr
