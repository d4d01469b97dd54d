#pragma once

// The part of the Parquet target that holds our Snappy decoders to Arrow's.

#include <arrow/util/compression.h>

#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/random.h"
#include "feedrail/formats/parquet/snappy.h"
#include "parquet_pages_target.h"

namespace feedrail::internal::pq::fuzz {

/// Sound data of up to about `most_bytes` of output, with elements of every form, also those that
/// no usual compressor writes.
inline std::string RandomSnappy(Random& random, uint64_t most_bytes) {
  std::string elements;
  const auto put = [&](uint64_t tag, uint64_t number, uint64_t bytes) {
    elements.push_back(static_cast<char>(tag));
    for (uint64_t i = 0; i < bytes; ++i) elements.push_back(static_cast<char>(number >> (8 * i)));
  };
  const uint64_t longest = uint64_t{1} << random.Below(7);
  const uint64_t farthest = uint64_t{4} << random.Below(16);
  const uint64_t rare_odds = uint64_t{2} << random.Below(12);
  const uint64_t literal_odds = 1 + random.Below(4);
  uint64_t made = 0;
  for (const uint64_t wanted = random.Below(most_bytes); made < wanted;) {
    const bool is_rare = random.Below(rare_odds) == 0;
    uint64_t length = 1 + random.Below(longest);
    if (made == 0 || random.Below(literal_odds) == 0) {
      if (is_rare) length = 1 + random.Below(256);
      const uint64_t extra = is_rare || length > 60 ? 1 + random.Below(4) : 0;
      put((extra > 0 ? 59 + extra : length - 1) << 2, length - 1, extra);
      for (uint64_t i = 0; i < length; ++i) elements.push_back(static_cast<char>(random.Next()));
    } else if (const uint64_t distance = 1 + random.Below(std::min(made, farthest));
               is_rare || distance > 0xFFFF) {
      put((length - 1) << 2 | 3, distance, 4);
    } else if (length >= 4 && length < 12 && distance < 2048) {
      put(distance >> 8 << 5 | (length - 4) << 2 | 1, distance, 1);
    } else {
      put((length - 1) << 2 | 2, distance, 2);
    }
    made += length;
  }
  std::string size;
  for (; made >= 0x80; made >>= 7) size.push_back(static_cast<char>(made | 0x80));
  return size + static_cast<char>(made) + elements;
}

/// All three decoders must give the same bytes, or all fail. True if they gave some.
inline bool TryAsSnappy(std::string_view content) {
  static const auto arrows = *arrow::util::Codec::Create(arrow::Compression::SNAPPY);
  // Of the exact sizes, so that the address sanitizer sees a step past either end.
  const std::vector<uint8_t> compressed(content.begin(), content.end());
  const std::optional<int64_t> size = SnappySize(compressed);
  if (!size) return false;
  std::vector<uint8_t> expected(*size);
  const bool is_sound =
      arrows->Decompress(std::ssize(compressed), compressed.data(), *size, expected.data()).ok();
  for (const auto decode : {DecodeSnappy, DecodeSnappyPortable}) {
    std::vector<uint8_t> found(*size);
    const bool decoded = decode(compressed, found);
    Expect(decoded ? is_sound && found == expected : !is_sound, "Snappy differs from Arrow's");
  }
  return is_sound;
}

}  // namespace feedrail::internal::pq::fuzz
