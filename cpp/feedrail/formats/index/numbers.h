#pragma once

// Index entries are made of numbers in LEB128: seven bits to a byte, the lowest first.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace feedrail::internal {

/// `number` is not negative.
inline void AppendIndexNumber(std::string& bytes, int64_t number) {
  for (; number >= 0x80; number >>= 7) bytes.push_back(static_cast<char>(number | 0x80));
  bytes.push_back(static_cast<char>(number));
}

/// Removes a number from the front of `bytes`. Nothing if there is none, or it is above `most`.
inline std::optional<int64_t> TakeIndexNumber(std::string_view& bytes, int64_t most) {
  int64_t number = 0;
  for (int shift = 0; shift < 63 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    number |= int64_t{byte & 0x7F} << shift;
    if (byte < 0x80) return number <= most ? std::optional(number) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace feedrail::internal
