#include "feedrail/formats/csv/date_inference.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::csv {
namespace {

/// Whether the last word of "app_version", "Order No." or "buildId" names a code.
bool IsNameOfCodes(std::string_view name) {
  const auto is_lower = [](char c) { return c >= 'a' && c <= 'z'; };
  const auto is_upper = [](char c) { return c >= 'A' && c <= 'Z'; };
  if (name.ends_with('.')) name.remove_suffix(1);
  size_t start = name.size();
  while (start > 0 && is_lower(name[start - 1])) --start;
  const size_t capitals = start == name.size() ? name.size() : 1;
  for (size_t n = 0; n < capitals && start > 0 && is_upper(name[start - 1]); ++n) --start;
  return std::ranges::any_of(
      std::array{"version", "ver", "build", "revision", "rev", "firmware", "id", "code", "sku",
                 "serial", "number", "no", "ref"},
      [&](const char* word) { return EqualsInAnyCase(name.substr(start), word); });
}

}  // namespace

void DateInference::Observe(const text::InformalDate& date) {
  const bool shows_order = !date.day_first || !date.month_first;
  DateInference one;
  one.any_ = true;
  one.timed_ = date.has_time;
  one.unpadded_ = !date.padded;
  one.short_year_ = date.short_year;
  one.mark_ = date.mark;
  one.day_first_ = !date.month_first;
  one.month_first_ = !date.day_first;
  one.file_shows_order_ = shows_order;
  one.file_needs_order_ = date.has_two_readings();
  Merge(one);
}

void DateInference::Merge(const DateInference& later) {
  any_ |= later.any_;
  timed_ |= later.timed_;
  unpadded_ |= later.unpadded_;
  short_year_ |= later.short_year_;
  mixed_marks_ |= later.mixed_marks_ || (mark_ != 0 && later.mark_ != 0 && mark_ != later.mark_);
  if (mark_ == 0) mark_ = later.mark_;
  day_first_ |= later.day_first_;
  month_first_ |= later.month_first_;
  file_shows_order_ |= later.file_shows_order_;
  file_needs_order_ |= later.file_needs_order_;
  unproven_ |= later.unproven_;
}

void DateInference::EndFile(bool whole) {
  unproven_ |= !file_shows_order_ && (file_needs_order_ || !whole);
  file_shows_order_ = file_needs_order_ = false;
}

bool DateInference::AreCodes(const std::string& name) const {
  // Those who put the month first do not write 1.13.2020.
  return any_ && !timed_ && (IsNameOfCodes(name) || (mark_ == '.' && month_first_ && unpadded_));
}

std::string DateInference::Doubt() const {
  const auto format = [&](char first, char second) {
    return std::string{'"', '%', first, mark_, '%', second, mark_, '%', short_year_ ? 'y' : 'Y'} +
           (timed_ ? " %H:%M\"" : "\"");
  };
  if (short_year_ && mark_ == 0) {
    return "its years have two digits. Pass date_format=, such as \"%d-%b-%y\"";
  }
  const std::string remedy =
      ". Pass date_format=, such as " + format('d', 'm') + " or " + format('m', 'd');
  if (short_year_) return "its years have two digits" + remedy;
  if (mixed_marks_ || (day_first_ && month_first_)) {
    return "its dates are not all written one way. Read each kind by itself, with its date_format=";
  }
  if (mark_ == 0 || !unproven_) return "";
  if (!day_first_ && !month_first_) return "its dates may have the day or the month first" + remedy;
  return "not every file's sampled dates show whether the day or the month comes first" + remedy;
}

void DateInference::AddTo(text::DateStyle& style) const {
  style.day_first = day_first_;
  if (day_first_ || month_first_) style.mark = mark_;
}

}  // namespace feedrail::internal::csv
