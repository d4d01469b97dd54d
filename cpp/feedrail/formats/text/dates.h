#pragma once

// How dates and times are spelled.

#include <arrow/type_fwd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace feedrail::internal::text {

/// How one column's dates are spelled, beside ISO 8601 and the spellings with one reading.
struct DateStyle {
  std::string format;  ///< The user's, for strptime. May be empty.
  /// The mark in the likes of 01/02/2024, if the column shows in which order they are; else 0.
  char mark = 0;
  bool day_first = false;
};

struct Moment {
  int64_t value = 0;  ///< In the unit asked for, since 1970.
  bool zoned = false;
};

/// A date as people write it, with or without a time: 2024/03/01, 24.12.2024 18:30, Mar 1, 2024.
struct InformalDate {
  /// Days since 1970 by each order, if there is such a day. They are alike unless `mark` is set.
  std::optional<int32_t> day_first;
  std::optional<int32_t> month_first;
  char mark = 0;            ///< Between the numbers, if they end with the year.
  bool padded = true;       ///< No day or month has one digit.
  bool short_year = false;  ///< It has two digits, so the days mean nothing.
  bool unlikely = false;    ///< It is rather a version or an identifier.
  bool has_time = false;
  bool zoned = false;
  int64_t seconds = 0;  ///< From midnight in UTC.
  int64_t nanos = 0;

  bool has_two_readings() const { return day_first && month_first && day_first != month_first; }
  /// Nothing if the unit cannot hold it.
  std::optional<Moment> On(int32_t day, arrow::TimeUnit::type unit) const;
};

/// Nothing also for one that the user's `format` could be meant for but does not fit.
std::optional<InformalDate> ReadInformalDate(std::string_view text, const std::string& format);

/// A date, with or without a time, in `format` or else in ISO 8601.
std::optional<Moment> ReadFormalMoment(std::string_view text, arrow::TimeUnit::type unit,
                                       const std::string& format);
/// The same for a date without a time, as days since 1970.
std::optional<int32_t> ReadFormalDate(std::string_view text, const std::string& format);

/// In any spelling that has one reading in this style.
std::optional<Moment> ReadMoment(std::string_view text, arrow::TimeUnit::type unit,
                                 const DateStyle& style);
std::optional<int32_t> ReadDate(std::string_view text, const DateStyle& style);

/// Whether it is a date only in the order that the style's is not.
bool IsInOtherOrder(std::string_view text, const DateStyle& style);

}  // namespace feedrail::internal::text
