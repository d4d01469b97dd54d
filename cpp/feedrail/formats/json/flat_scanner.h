#pragma once

// The fast path, for rows that hold neither lists nor objects. It never says what is wrong with a
// row: whatever is malformed or merely unusual, it leaves to the general parsers.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

/// Cuts rows into their members. Rows mostly repeat their keys in one order, so it remembers each
/// place's key and its `Target`. All the rows must outlive it.
template <typename Target>
class FlatScanner {
 public:
  /// Ends the life of earlier values. The rows until the next call have at most so many bytes.
  void Expect(size_t bytes) {
    values_.clear();
    room_ = bytes;
  }

  /// Calls `visit(resolve(key), scalar)` for each member. Returns false as soon as that does, or
  /// the row proves not to be a plain, flat object.
  template <typename Resolve, typename Visit>
  bool Scan(std::string_view row, const Resolve& resolve, const Visit& visit) {
    rest_ = text::Trimmed(row);
    // The closing bracket ends every run of spaces or digits, which therefore check no bounds.
    if (!rest_.ends_with('}') || !Take('{')) return false;
    SkipSpaces();
    for (size_t place = 0; rest_.size() > 1; ++place) {
      Key key = place < keys_.size() ? keys_[place] : Key();
      if (!key.spelling.empty() && rest_.starts_with(key.spelling)) {
        rest_.remove_prefix(key.spelling.size());
      } else if (!TakeKey(place, resolve, key)) {
        return false;
      }
      SkipSpaces();
      Scalar scalar;
      if (!TakeScalar(scalar) || !visit(key.target, scalar)) return false;
      SkipSpaces();
    }
    return true;
  }

 private:
  static constexpr size_t kMostKeys = size_t{1} << 17;

  /// The last three are no JSON, but Python writes them.
  static constexpr std::array<Scalar, 6> kWords = {{{Scalar::kNull, "null"},
                                                    {Scalar::kBool, "true"},
                                                    {Scalar::kBool, "false"},
                                                    {Scalar::kFloat, "NaN"},
                                                    {Scalar::kFloat, "Infinity"},
                                                    {Scalar::kFloat, "-Infinity"}}};

  struct Key {
    std::string_view spelling;  ///< With the comma before it and the colon after it.
    Target target{};
  };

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

  size_t TakeDigits() {
    size_t count = 0;
    while (text::IsDigit(rest_[count])) ++count;
    rest_.remove_prefix(count);
    return count;
  }

  template <typename Resolve>
  bool TakeKey(size_t place, const Resolve& resolve, Key& key) {
    const char* const start = rest_.data();
    if (place > 0 && !Take(',')) return false;
    SkipSpaces();
    std::string unescaped;
    const auto name = Take('"') ? TakeString(rest_, unescaped, 0) : std::nullopt;
    if (!name) return false;
    SkipSpaces();
    if (!Take(':')) return false;
    key = {{start, rest_.data()}, resolve(*name)};
    if (place < kMostKeys) (place < keys_.size() ? keys_[place] : keys_.emplace_back()) = key;
    return true;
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
      if (word.kind != Scalar::kNull) scalar = word;
      SkipSpaces();
      return rest_[0] == ',' || rest_[0] == '}';
    }
    return false;
  }

  /// Only of a size that no double overflows at.
  bool TakeNumber(Scalar& scalar) {
    constexpr size_t kMostDigits = 200;
    const char* const start = rest_.data();
    Take('-');
    const bool leading_zero = rest_[0] == '0';
    if (TakeDigits() > (leading_zero ? 1 : kMostDigits)) return false;
    const char* const end_of_digits = rest_.data();
    if (Take('.') && TakeDigits() == 0) return false;
    if (Take('e') || Take('E')) {
      const bool shrinks = Take('-');
      if (!shrinks) Take('+');
      const size_t digits = TakeDigits();
      if (digits == 0 || digits > (shrinks ? 3 : 2)) return false;
    }
    scalar = {rest_.data() == end_of_digits ? Scalar::kInteger : Scalar::kFloat,
              {start, rest_.data()}};
    return true;
  }

  std::vector<Key> keys_;
  std::string_view rest_;
  std::string values_;
  size_t room_ = 0;
};

}  // namespace feedrail::internal::json
