#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "feedrail/core/limits.h"

namespace feedrail::internal::zarr {

using Bytes = std::shared_ptr<arrow::Buffer>;

/// What is known of the bytes that a codec is to produce, and where they might go.
struct Output {
  int64_t size = -1;        ///< -1 if only the data can tell.
  int64_t limit = 0;        ///< More than this means damage, or a bomb.
  uint8_t* into = nullptr;  ///< If set, room for `size` bytes that saves a copy when it is used.
  std::optional<Ceiling> ceiling;  ///< Set if `limit` is the user's, and not the metadata's.

  /// Fails with DataError unless `claimed` is a possible size.
  Status Check(int64_t claimed) const;
  /// Checks, and returns that much writable memory: `into`, if there is that.
  Result<Bytes> Allocate(int64_t claimed) const;
};

/// Undoes one step of a chunk's encoding. Thread-safe.
class Codec {
 public:
  virtual ~Codec() = default;

  /// Fails with DataError for malformed input. The result may share memory with `encoded`.
  virtual Result<Bytes> Decode(const Bytes& encoded, const Output& output) const = 0;

  /// The size of `size` bytes once encoded, or -1 if that depends on them.
  virtual int64_t EncodedSize(int64_t /*size*/) const { return -1; }

  using PieceSink = std::function<void(int64_t offset, const uint8_t* data, int64_t size)>;
  using PieceFilter = std::function<bool(int64_t offset, int64_t size)>;

  /// Decodes `size` bytes in pieces that fit a core's cache, and only the `wanted` ones.
  /// Returns false, having done nothing, if it cannot.
  virtual Result<bool> DecodeInPieces(const Bytes& /*encoded*/, int64_t /*size*/,
                                      const PieceFilter& /*wanted*/,
                                      const PieceSink& /*sink*/) const {
    return false;
  }
};

/// A setting that is added to those of a version 3 filter: "<" or ">", the byte order of the
/// elements that it is to decode. Those that it gives must be little-endian.
constexpr const char* kEncodedByteOrder = "feedrail:byte_order";

/// Supplies a codec that is not built in, given its numcodecs settings as JSON, "id" among them.
/// Fails with DataError and the reason if it has none.
using CodecProvider = std::function<Result<std::shared_ptr<const Codec>>(const std::string&)>;

/// The built-in codec with this numcodecs id, or null. Their frames describe themselves, so only
/// "shuffle" has a setting that matters: `element_size`.
std::shared_ptr<const Codec> BuiltInCodec(const std::string& id, int64_t element_size = 0);

}  // namespace feedrail::internal::zarr
