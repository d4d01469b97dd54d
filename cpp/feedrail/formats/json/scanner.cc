#include "feedrail/formats/json/scanner.h"

#include <arrow/util/value_parsing.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "feedrail/core/strings.h"

namespace feedrail::internal::json {
namespace {

bool HasControls(std::string_view text) {
  uint8_t least = UINT8_MAX;
  for (const char c : text) least = std::min(least, static_cast<uint8_t>(c));
  return least < ' ';
}

/// Takes a "\uXXXX".
std::optional<uint32_t> TakeCodeUnit(std::string_view& rest) {
  constexpr size_t kSize = 6;
  uint32_t unit = 0;
  if (rest.size() < kSize || !rest.starts_with("\\u") ||
      std::from_chars(rest.data() + 2, rest.data() + kSize, unit, 16).ptr != rest.data() + kSize) {
    return std::nullopt;
  }
  rest.remove_prefix(kSize);
  return unit;
}

/// `rest` begins with a backslash, and goes on after it.
bool TakeEscape(std::string_view& rest, std::string& out) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  if (const size_t known = kLetters.find(rest[1]); known != std::string_view::npos) {
    out += kMeanings[known];
    rest.remove_prefix(2);
    return true;
  }
  std::optional<uint32_t> code = TakeCodeUnit(rest);
  if (!code) return false;
  if (*code >= 0xD800 && *code < 0xE000) {
    const uint32_t low = TakeCodeUnit(rest).value_or(0);
    if (*code >= 0xDC00 || low < 0xDC00 || low >= 0xE000) return false;
    code = 0x10000 + ((*code - 0xD800) << 10) + (low - 0xDC00);
  }
  EncodeUtf8(*code, [&](char byte) { out += byte; });
  return true;
}

double AsFloat(std::string_view number) {
  double value = 0;
  return arrow::internal::StringToFloat(number.data(), number.size(), '.', &value) ? value
                                                                                   : HUGE_VAL;
}

}  // namespace

std::optional<std::string_view> TakeString(std::string_view& rest, std::string& unescaped,
                                           size_t room) {
  const size_t start = unescaped.size();
  while (true) {
    const std::string_view plain = rest.substr(0, text::FindAny(rest, 0, '"', '\\'));
    rest.remove_prefix(plain.size());
    if (rest.size() < 2 || HasControls(plain)) return std::nullopt;
    if (rest[0] == '"') {
      rest.remove_prefix(1);
      if (unescaped.size() == start) return plain;
      return std::string_view(unescaped.append(plain)).substr(start);
    }
    unescaped.reserve(room);
    if (!TakeEscape(rest, unescaped.append(plain))) return std::nullopt;
  }
}

bool OverflowsFloat(std::string_view number) { return std::isinf(AsFloat(number)); }

bool RoundsAsFloat(std::string_view integer) {
  using Float = std::numeric_limits<double>;
  if (integer.size() <= Float::digits10) return false;
  std::array<char, Float::max_exponent10 + 2> digits{};
  const char* const end = std::to_chars(digits.data(), digits.data() + digits.size(),
                                        AsFloat(integer), std::chars_format::fixed, 0)
                              .ptr;
  return integer != std::string_view(digits.data(), end);
}

bool Scanner::Skip() {
  if (rest_[0] == '{') return TakeObject([this](std::string_view /*key*/) { return Skip(); });
  if (rest_[0] == '[') return TakeArray([this] { return Skip(); });
  Scalar unused;
  return TakeScalar(unused);
}

}  // namespace feedrail::internal::json
