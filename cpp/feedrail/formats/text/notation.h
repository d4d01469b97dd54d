#pragma once

// How values are spelled.

#include <optional>
#include <string>
#include <string_view>

#include "feedrail/formats/text/dates.h"

namespace feedrail::internal::text {

/// How one column's values are spelled.
struct Notation {
  char decimal = '.';
  bool grouped = false;   ///< Thousands may be set apart, by the other mark or a no-break space.
  bool inferred = false;  ///< The type is a guess, so "007" is no number.
  bool has_na = false;    ///< "NA" and the like stand for null, other than in text.
  bool is_cell = false;   ///< It stands in a table: spaces around it, and nothing, mean nothing.
  DateStyle dates;
  std::string doubt;  ///< Why they stay text, if the user should hear of that.
};

/// "NA", "null", "#N/A", "NaN" and the like.
bool IsNa(std::string_view text);

std::optional<bool> ReadBool(std::string_view text);

struct NumberShape {
  bool grouped = false;
  bool grouped_by_mark = false;
  bool has_mark = false;    ///< The decimal one.
  bool is_integer = false;  ///< Digits alone.
  bool is_code = false;     ///< Leading zeros, or the plus of a telephone number.
};

/// Nothing unless it is a number with this decimal mark. Then `plain` is set to it as C spells it.
std::optional<NumberShape> ReadNumber(std::string_view text, char decimal, std::string& plain);

/// The text without what dresses a number up: a currency sign, brackets or a last minus for the
/// sign, and full-width forms. Nothing if it has none of those.
std::optional<std::string> BareAmount(std::string_view text);

}  // namespace feedrail::internal::text
