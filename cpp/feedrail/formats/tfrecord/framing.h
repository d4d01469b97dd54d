#pragma once

// A record is its payload's length (8 bytes), the length's checksum (4), the payload, and the
// payload's checksum (4).

#include <bit>
#include <cstdint>
#include <optional>

#include "feedrail/core/crc32c.h"
#include "feedrail/formats/tfrecord/bytes.h"

namespace feedrail::internal::tfrecord {

constexpr int64_t kHeaderBytes = 12;
constexpr int64_t kFooterBytes = 4;
constexpr int64_t kFramingBytes = kHeaderBytes + kFooterBytes;

/// Keeps a block within Arrow's 32-bit offsets.
constexpr int64_t kMaxPayloadBytes = int64_t{1} << 30;

constexpr uint32_t kChecksumMask = 0xA282EAD8;

inline uint32_t Checksum(const uint8_t* data, size_t size) {
  return std::rotr(Crc32c(data, size), 15) + kChecksumMask;
}

/// Whether the bytes are followed by their checksum.
inline bool IsIntact(const uint8_t* data, size_t size) {
  return Checksum(data, size) == Load<uint32_t>(data + size);
}

/// The payload's length, if the header is intact and the length within the limit.
inline std::optional<int64_t> ReadHeader(const uint8_t* header) {
  const auto length = Load<uint64_t>(header);
  if (length > kMaxPayloadBytes || !IsIntact(header, 8)) return std::nullopt;
  return length;
}

/// The one length under 4 GiB that has this header's checksum, by running the CRC backwards.
inline uint32_t LengthOfChecksum(const uint8_t* header) {
  constexpr uint32_t kPolynomial = 0x82F63B78;
  uint32_t state = ~std::rotl(Load<uint32_t>(header + 8) - kChecksumMask, 15);
  for (int bit = 0; bit < 64; ++bit) {
    state = (state >> 31) != 0 ? (state ^ kPolynomial) << 1 | 1 : state << 1;
  }
  return ~state;
}

/// Fills in the header and footer around a payload that starts kHeaderBytes after `record`.
inline void Frame(uint8_t* record, int64_t length) {
  Store(record, length);
  Store(record + 8, Checksum(record, 8));
  Store(record + kHeaderBytes + length, Checksum(record + kHeaderBytes, length));
}

/// Where the first whole header lies in the bytes.
inline std::optional<int64_t> FindHeader(Bytes bytes) {
  for (size_t i = 0; i + kHeaderBytes <= bytes.size();) {
    const uint8_t* const at = bytes.data() + i;
    if (at[7] != 0) {  // Bytes 4 to 7 of a header are zero.
      i += 4;
    } else if ((Load<uint64_t>(at) | Load<uint32_t>(at + 8)) != 0 && ReadHeader(at)) {
      return i;
    } else {
      ++i;
    }
  }
  return std::nullopt;
}

}  // namespace feedrail::internal::tfrecord
