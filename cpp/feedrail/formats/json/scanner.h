#pragma once

// Takes a row apart where it lies. Arrow's and nlohmann's parsers would not do: they lose how a
// value was written, and Arrow's cannot tell 7 from "7" or a null from an absent key.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::json {

struct Scalar {
  enum Kind : uint8_t { kNull, kBool, kInteger, kFloat, kString };
  Kind kind = kNull;
  std::string_view text;  ///< As a cell: without quotes and escapes, and null for a null.
};

/// Takes the string whose content `rest` begins with, and its closing quote. One with escapes is
/// appended to `unescaped`, which first gets room for `room` bytes so that it never moves.
std::optional<std::string_view> TakeString(std::string_view& rest, std::string& unescaped,
                                           size_t room);

/// Whether a number is too large for float64.
bool OverflowsFloat(std::string_view number);

/// Whether float64 would change an integer.
bool RoundsAsFloat(std::string_view integer);

/// Reads the values of rows, front to back. A method returns false if the row is malformed or too
/// deep, and CheckSyntax then says why. The rows must outlive the values.
class Scanner {
 public:
  /// A row may have `deepest` levels of brackets.
  explicit Scanner(int64_t deepest) : deepest_(deepest) {}

  /// Ends the life of earlier values. The rows until the next call have at most so many bytes.
  void Expect(size_t bytes) {
    values_.clear();
    room_ = bytes;
  }

  /// Moves to the start of a row; false unless it stands in braces.
  bool Begin(std::string_view row) {
    rest_ = text::Trimmed(row);
    depth_ = 0;
    // The closing brace ends every run of spaces or digits, which therefore check no bounds.
    return rest_.starts_with('{') && rest_.ends_with('}');
  }

  /// Where the next value begins, or the last one ended.
  const char* position() const { return rest_.data(); }

  /// At a brace. Calls `take(key)` in front of each member's value, which that must take.
  template <typename Taker>
  bool TakeObject(const Taker& take) {
    return TakeUpTo('}', [&] {
      const auto key = Take('"') ? TakeString(rest_, values_, room_) : std::nullopt;
      if (!key) return false;
      SkipSpaces();
      if (!Take(':')) return false;
      SkipSpaces();
      return take(*key);
    });
  }

  /// At a bracket. Calls `take()` in front of each item, which that must take.
  template <typename Taker>
  bool TakeArray(const Taker& take) {
    return TakeUpTo(']', take);
  }

  bool TakeScalar(Scalar& scalar) {
    if (Take('"')) {
      const std::optional<std::string_view> content = TakeString(rest_, values_, room_);
      scalar = {Scalar::kString, content.value_or("")};
      return content.has_value();
    }
    if (text::IsDigit(rest_[rest_[0] == '-' ? 1 : 0])) return TakeNumber(scalar);
    for (const Scalar& word : kWords) {
      if (!rest_.starts_with(word.text)) continue;
      rest_.remove_prefix(word.text.size());
      scalar = word.kind != Scalar::kNull ? word : Scalar();
      return true;
    }
    return false;
  }

  /// Takes a value of any kind.
  bool Skip();

 protected:
  bool Take(char wanted) {
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void SkipSpaces() {
    while (rest_[0] == ' ' || rest_[0] == '\n' || rest_[0] == '\t' || rest_[0] == '\r') {
      rest_.remove_prefix(1);
    }
  }

  std::string_view& rest() { return rest_; }

 private:
  /// The last three are no JSON, but Python writes them.
  static constexpr std::array<Scalar, 6> kWords = {{{Scalar::kNull, "null"},
                                                    {Scalar::kBool, "true"},
                                                    {Scalar::kBool, "false"},
                                                    {Scalar::kFloat, "NaN"},
                                                    {Scalar::kFloat, "Infinity"},
                                                    {Scalar::kFloat, "-Infinity"}}};

  template <typename Taker>
  bool TakeUpTo(char closing, const Taker& take) {
    if (++depth_ > deepest_) return false;
    rest_.remove_prefix(1);
    SkipSpaces();
    for (bool first = true; !Take(closing); first = false) {
      if (!first && !Take(',')) return false;
      SkipSpaces();
      if (!take()) return false;
      SkipSpaces();
    }
    return (--depth_ == 0) == rest_.empty();
  }

  size_t TakeDigits() {
    size_t count = 0;
    while (text::IsDigit(rest_[count])) ++count;
    rest_.remove_prefix(count);
    return count;
  }

  /// An integer of any size, or another number within the range of float64.
  bool TakeNumber(Scalar& scalar) {
    constexpr size_t kSafeSize = 200;
    const char* const start = rest_.data();
    Take('-');
    const bool leading_zero = rest_[0] == '0';
    if (TakeDigits() > 1 && leading_zero) return false;
    const char* const end_of_digits = rest_.data();
    if (Take('.') && TakeDigits() == 0) return false;
    size_t exponent_digits = 0;
    if (Take('e') || Take('E')) {
      if (!Take('-')) Take('+');
      exponent_digits = TakeDigits();
      if (exponent_digits == 0) return false;
    }
    scalar = {rest_.data() == end_of_digits ? Scalar::kInteger : Scalar::kFloat,
              {start, rest_.data()}};
    if (exponent_digits <= 2 && scalar.text.size() <= kSafeSize) [[likely]] {
      return true;
    }
    return scalar.kind == Scalar::kInteger || !OverflowsFloat(scalar.text);
  }

  int64_t deepest_;
  int64_t depth_ = 0;
  std::string_view rest_;
  std::string values_;
  size_t room_ = 0;
};

}  // namespace feedrail::internal::json
