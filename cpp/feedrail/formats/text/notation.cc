#include "feedrail/formats/text/notation.h"

#include <arrow/util/value_parsing.h>

#include <algorithm>
#include <cmath>

#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::text {
namespace {

size_t TakeDigits(std::string_view& text, std::string& plain) {
  const std::string_view digits = TakeLeadingDigits(text);
  plain.append(digits);
  return digits.size();
}

}  // namespace

bool IsNa(std::string_view text) {
  for (const std::string_view word :
       {"NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaN", "nan", "NaT", "\\N"}) {
    if (text == word) return true;
  }
  return false;
}

std::optional<bool> ReadBool(std::string_view text) {
  if (EqualsInAnyCase(text, "true")) return true;
  if (EqualsInAnyCase(text, "false")) return false;
  return std::nullopt;
}

std::optional<NumberShape> ReadNumber(std::string_view text, char decimal, std::string& plain) {
  plain.clear();
  NumberShape shape;
  const bool plus = TakePrefix(text, "+");
  if (!plus && (TakePrefix(text, "-") || TakePrefix(text, "\u2212"))) plain += '-';
  if (text.empty()) return std::nullopt;
  if (!IsDigit(text[0]) && text[0] != decimal) {
    for (const std::string_view word : {"inf", "infinity", "nan"}) {
      if (!EqualsInAnyCase(text, word)) continue;
      plain += word;
      return shape;
    }
    return std::nullopt;
  }

  const bool zero_first = text[0] == '0';
  size_t digits = TakeDigits(text, plain);
  shape.is_code = zero_first && digits > 1;
  if (digits >= 1 && digits <= 3 && !zero_first) {
    while (!text.empty() && text[0] != decimal) {
      const bool mark = TakePrefix(text, decimal == '.' ? "," : ".");
      if (!mark && !TakePrefix(text, "\u00A0") && !TakePrefix(text, "\u202F")) break;
      if (TakeDigits(text, plain) != 3) return std::nullopt;
      shape.grouped = true;
      shape.grouped_by_mark |= mark;
    }
  }
  if (text.empty()) {
    shape.is_integer = true;
    shape.is_code |= plus && digits >= 7;
    return shape;
  }
  if (TakePrefix(text, {&decimal, 1})) {
    shape.has_mark = true;
    plain += '.';
    digits += TakeDigits(text, plain);
  }
  if (digits == 0) return std::nullopt;
  if (TakePrefix(text, "e") || TakePrefix(text, "E")) {
    plain += 'e';
    if (!TakePrefix(text, "+") && TakePrefix(text, "-")) plain += '-';
    if (TakeDigits(text, plain) == 0) return std::nullopt;
    // What overflows is a hexadecimal identifier, such as 12e4567.
    double value = 0;
    if (!arrow::internal::StringToFloat(plain.data(), plain.size(), '.', &value) ||
        std::isinf(value)) {
      return std::nullopt;
    }
  }
  return text.empty() ? std::optional(shape) : std::nullopt;
}

std::optional<std::string> BareAmount(std::string_view text) {
  constexpr size_t kLongestAmount = 128;
  if (text.size() > kLongestAmount) return std::nullopt;
  std::string bare;
  for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(1)) {
    // U+FF08 to U+FF19 are the full-width forms of '(' to '9'.
    const bool is_wide =
        rest.substr(0, 3) >= "\uFF08" && rest.substr(0, 3) <= "\uFF19" && rest.size() >= 3;
    if (is_wide) rest.remove_prefix(2);
    bare += static_cast<char>(is_wide ? rest[0] - '\x88' + '(' : rest[0]);
  }
  for (const std::string_view sign : {"$", "\u20AC", "\u00A3", "\u00A5", "\u20B9"}) {
    size_t at = bare.find(sign);
    if (at == std::string::npos) continue;
    const bool is_first = bare.find_first_not_of("(-") == at;
    if (!is_first && bare.find_first_not_of(")-", at + sign.size()) != std::string::npos) break;
    bare.erase(at, sign.size());
    for (const std::string_view space : {" ", "\u00A0"}) {
      const size_t place = is_first ? at : at - std::min(at, space.size());
      if (bare.compare(place, space.size(), space) != 0) continue;
      bare.erase(place, space.size());
      at = place;
    }
    break;
  }
  if (bare.starts_with('(') && bare.ends_with(')')) {
    bare.front() = '-';
    bare.pop_back();
  } else if (bare.ends_with('-')) {
    bare = '-' + bare.substr(0, bare.size() - 1);
  }
  return bare != text ? std::optional(bare) : std::nullopt;
}

}  // namespace feedrail::internal::text
