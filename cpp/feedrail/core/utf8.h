#pragma once

#include <cstdint>

namespace feedrail::internal {

/// Calls `put` with each byte of a Unicode character's UTF-8.
template <typename Put>
void EncodeUtf8(uint32_t point, const Put& put) {
  const int more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  const uint32_t lead = more == 0 ? 0 : 0xFF80U >> more;
  put(static_cast<char>(lead | point >> (6 * more)));
  for (int i = more - 1; i >= 0; --i) put(static_cast<char>(0x80 | (point >> (6 * i) & 0x3F)));
}

}  // namespace feedrail::internal
