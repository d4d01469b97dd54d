// Dates as people write them. strptime would need a format for each spelling, and goes by the
// locale.

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <span>

#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/dates.h"

namespace feedrail::internal::text {
namespace {

constexpr std::array<std::string_view, 12> kMonthNames = {
    "january", "february", "march",     "april",   "may",      "june",
    "july",    "august",   "september", "october", "november", "december"};
constexpr std::array<std::string_view, 7> kWeekdayNames = {
    "sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"};

/// A day, a month or a year.
struct DatePart {
  int value = 0;
  size_t digits = 0;  ///< None for a month's name.

  bool is_name() const { return digits == 0; }
  bool is_small() const { return digits == 1 || digits == 2; }
};

bool TakeInAnyCase(std::string_view& text, std::string_view lower) {
  if (!EqualsInAnyCase(text.substr(0, lower.size()), lower)) return false;
  text.remove_prefix(lower.size());
  return true;
}

/// Takes a name, or at least its first three letters. Returns its place from 1 on, or 0.
int TakeCalendarName(std::string_view& text, std::span<const std::string_view> names) {
  const size_t size =
      std::ranges::find_if(text, [](char c) { return (c | 0x20) < 'a' || (c | 0x20) > 'z'; }) -
      text.begin();
  for (size_t i = 0; size >= 3 && i < names.size(); ++i) {
    if (size <= names[i].size() && TakeInAnyCase(text, names[i].substr(0, size))) {
      return static_cast<int>(i) + 1;
    }
  }
  return 0;
}

std::optional<DatePart> TakeDateNumber(std::string_view& text, size_t fewest, size_t most) {
  const std::string_view digits = TakeLeadingDigits(text);
  if (digits.size() < fewest || digits.size() > most) return std::nullopt;
  DatePart part{.digits = digits.size()};
  std::from_chars(digits.data(), digits.data() + digits.size(), part.value);
  return part;
}

std::optional<DatePart> TakeDatePart(std::string_view& text) {
  if (const int month = TakeCalendarName(text, kMonthNames)) return DatePart{month};
  return TakeDateNumber(text, 1, 4);
}

/// Takes what stands between two parts, with the ending of "1st".
std::string_view TakeDateGap(std::string_view& text) {
  const std::string_view start = text;
  for (const std::string_view ending : {"st", "nd", "rd", "th"}) {
    if (TakeInAnyCase(text, ending)) break;
  }
  text.remove_prefix(std::min({text.find_first_not_of(" ,./-"), text.size(), size_t{2}}));
  return start.substr(0, start.size() - text.size());
}

std::optional<int32_t> DaysOf(int year, int month, int day) {
  if (month > 12 || day > 31) return std::nullopt;
  const std::chrono::year_month_day date{std::chrono::year(year), std::chrono::month(month),
                                         std::chrono::day(day)};
  if (!date.ok()) return std::nullopt;
  return static_cast<int32_t>(std::chrono::sys_days(date).time_since_epoch().count());
}

/// Takes "Z", "UTC", "+01:00", "GMT-0500" or nothing.
bool TakeZone(std::string_view& text, InformalDate& date) {
  date.zoned = TakePrefix(text, "Z") || TakePrefix(text, "UTC") || TakePrefix(text, "GMT");
  const bool behind = TakePrefix(text, "-");
  if (!behind && !TakePrefix(text, "+")) return true;
  const std::optional<DatePart> first = TakeDateNumber(text, 2, 4);
  if (!first || first->digits == 3) return false;
  int offset = first->digits == 2 ? 100 * first->value : first->value;
  if (first->digits == 2 && TakePrefix(text, ":")) {
    const std::optional<DatePart> minutes = TakeDateNumber(text, 2, 2);
    if (!minutes) return false;
    offset += minutes->value;
  }
  date.zoned = true;
  date.seconds += (behind ? 60 : -60) * (offset / 100 * 60 + offset % 100);
  return offset < 2400 && offset % 100 < 60;
}

/// Of all that follows a date.
bool ReadTimeOfDay(std::string_view text, InformalDate& date) {
  if (!std::ranges::any_of(std::array{" at ", ", ", " ", "T", ":"},
                           [&](const char* gap) { return TakePrefix(text, gap); })) {
    return false;
  }
  text = Trimmed(text);
  std::optional<DatePart> hour = TakeDateNumber(text, 1, 2);
  const auto minute = TakePrefix(text, ":") ? TakeDateNumber(text, 2, 2) : std::nullopt;
  std::optional<DatePart> second = DatePart{};
  if (TakePrefix(text, ":")) {
    second = TakeDateNumber(text, 2, 2);
    if (TakePrefix(text, ".") || TakePrefix(text, ",")) {
      const std::optional<DatePart> fraction = TakeDateNumber(text, 1, 9);
      if (!fraction) return false;
      date.nanos = fraction->value;
      for (size_t place = fraction->digits; place < 9; ++place) date.nanos *= 10;
    }
  }
  if (!hour || !minute || !second || minute->value > 59 || second->value > 59) return false;
  if (!TakePrefix(text, " ")) TakePrefix(text, "\u202F");
  const bool afternoon = TakeInAnyCase(text, "pm") || TakeInAnyCase(text, "p.m.");
  if (afternoon || TakeInAnyCase(text, "am") || TakeInAnyCase(text, "a.m.")) {
    if (hour->value < 1 || hour->value > 12) return false;
    hour->value = hour->value % 12 + (afternoon ? 12 : 0);
    TakePrefix(text, " ");
  }
  date.has_time = true;
  date.seconds = hour->value * 3600 + minute->value * 60 + second->value;
  return hour->value < 24 && TakeZone(text, date) && text.empty();
}

}  // namespace

std::optional<InformalDate> ReadInformalDate(std::string_view text, const std::string& format) {
  if (TakeCalendarName(text, kWeekdayNames) != 0) TakeDateGap(text);
  std::array<DatePart, 3> parts;
  std::array<std::string_view, 2> gaps;
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::optional<DatePart> part = TakeDatePart(text);
    if (!part) return std::nullopt;
    parts[i] = *part;
    if (i < gaps.size()) gaps[i] = TakeDateGap(text);
  }
  InformalDate date;
  if (!text.empty() && !ReadTimeOfDay(text, date)) return std::nullopt;

  const bool year_first = parts[0].digits == 4;
  if (year_first) parts = {parts[1], parts[2], parts[0]};
  if (parts[1].is_name() && !year_first) std::swap(parts[0], parts[1]);
  auto [month, day, year] = parts;
  date.short_year = year.digits == 2;
  if (!day.is_small() || month.digits > 2 || (year.digits != 4 && !date.short_year)) {
    return std::nullopt;
  }
  if (date.short_year) year.value += 2000;
  if (year.value < 1000) return std::nullopt;
  date.padded = day.digits == 2 && month.digits != 1;
  date.day_first = date.month_first = DaysOf(year.value, month.value, day.value);
  if (!month.is_name()) {
    if (gaps[0] != gaps[1] || (gaps[0] != "/" && gaps[0] != "." && gaps[0] != "-") ||
        (year_first ? format.starts_with("%Y") : !format.empty())) {
      return std::nullopt;
    }
    if (!year_first) {
      date.mark = gaps[0][0];
      date.day_first = DaysOf(year.value, day.value, month.value);
    }
    const bool like_version = gaps[0] == "." && !date.padded && (year_first || date.short_year);
    const bool odd_year = year.value < 1700 || (year.value > 2200 && year.value != 9999);
    date.unlikely = !date.has_time && (like_version || odd_year);
  }
  return date.day_first || date.month_first ? std::optional(date) : std::nullopt;
}

}  // namespace feedrail::internal::text
