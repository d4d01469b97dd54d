#pragma once

// The fast path, for rows that hold neither lists nor objects.

#include <string>
#include <string_view>
#include <vector>

#include "feedrail/formats/json/scanner.h"

namespace feedrail::internal::json {

/// Cuts rows into their members. Rows mostly repeat their keys in one order, so it remembers each
/// place's key and its column. All the rows must outlive it.
class FlatScanner : private Scanner {
 public:
  FlatScanner() : Scanner(1) {}

  using Scanner::Expect;

  /// Calls `visit(resolve(key), scalar)` for each member. Returns false as soon as that does, or
  /// the row proves not to be a well-formed, flat object.
  template <typename Resolve, typename Visit>
  bool Scan(std::string_view row, const Resolve& resolve, const Visit& visit) {
    if (!Begin(row)) return false;
    Take('{');
    SkipSpaces();
    for (size_t place = 0; rest().size() > 1; ++place) {
      Key key = place < keys_.size() ? keys_[place] : Key();
      if (!key.spelling.empty() && rest().starts_with(key.spelling)) {
        rest().remove_prefix(key.spelling.size());
      } else if (!TakeKey(place, resolve, key)) {
        return false;
      }
      SkipSpaces();
      Scalar scalar;
      if (!TakeScalar(scalar) || !visit(key.column, scalar)) return false;
      SkipSpaces();
    }
    return true;
  }

 private:
  static constexpr size_t kMostKeys = size_t{1} << 17;

  struct Key {
    std::string_view spelling;  ///< With the comma before it and the colon after it.
    int64_t column = 0;
  };

  template <typename Resolve>
  bool TakeKey(size_t place, const Resolve& resolve, Key& key) {
    const char* const start = position();
    if (place > 0 && !Take(',')) return false;
    SkipSpaces();
    std::string unescaped;
    const auto name = Take('"') ? TakeString(rest(), unescaped, 0) : std::nullopt;
    if (!name) return false;
    SkipSpaces();
    if (!Take(':')) return false;
    key = {{start, position()}, resolve(*name)};
    if (place < kMostKeys) (place < keys_.size() ? keys_[place] : keys_.emplace_back()) = key;
    return true;
  }

  std::vector<Key> keys_;
};

}  // namespace feedrail::internal::json
