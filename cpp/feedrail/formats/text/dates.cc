#include "feedrail/formats/text/dates.h"

#include <arrow/util/value_parsing.h>

#include <array>
#include <chrono>
#include <ctime>

#include "feedrail/core/clock.h"
#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::text {
namespace {

using arrow::TimeUnit;

/// Whether a strptime format has any of these directives.
bool HasDirective(const std::string& format, std::string_view letters) {
  for (size_t at = 0; at + 1 < format.size(); ++at) {
    if (format[at] != '%') continue;
    ++at;
    if (letters.find(format[at]) != std::string_view::npos) return true;
  }
  return false;
}

/// Takes Python's %f, which strptime lacks, out of the format, and its digits out of the text.
std::optional<int64_t> TakeNanos(std::string& text, std::string& format) {
  const size_t directive = format.find("%f");
  std::tm unused{};
  const char* const start = strptime(text.c_str(), format.substr(0, directive).c_str(), &unused);
  if (start == nullptr) return std::nullopt;
  std::string_view rest(start);
  std::string digits(TakeLeadingDigits(rest));
  const size_t count = digits.size();
  if (count == 0 || count > 9) return std::nullopt;
  text.erase(start - text.c_str(), count);
  format.erase(directive, 2);
  digits.resize(9, '0');
  return std::stoll(digits);
}

/// Arrow's own parser would take 31 February for a day in March.
std::optional<int64_t> FormattedSeconds(std::string_view text, const std::string& format) {
  if (format.empty()) return std::nullopt;
  const std::string terminated(text);
  std::tm parts{.tm_mday = 1, .tm_year = 70};
  if (strptime(terminated.c_str(), format.c_str(), &parts) != terminated.c_str() + text.size()) {
    return std::nullopt;
  }
  const std::chrono::year_month_day date{std::chrono::year(parts.tm_year + 1900),
                                         std::chrono::month(parts.tm_mon + 1),
                                         std::chrono::day(parts.tm_mday)};
  // %Y takes the "24" of 1/2/24 for the year 24.
  if (!date.ok() || date.year() < std::chrono::year(100)) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch().count() * kSecondsPerDay +
         parts.tm_hour * 3600 + parts.tm_min * 60 + parts.tm_sec - parts.tm_gmtoff;
}

std::optional<Moment> MomentOf(int64_t seconds, int64_t nanos, bool zoned, TimeUnit::type unit) {
  constexpr std::array<int64_t, 4> kPerSecond = {1, 1'000, 1'000'000, 1'000'000'000};
  const int64_t step = kPerSecond.back() / kPerSecond[unit];
  Moment moment{.zoned = zoned};
  if (nanos % step != 0 || __builtin_mul_overflow(seconds, kPerSecond[unit], &moment.value) ||
      __builtin_add_overflow(moment.value, nanos / step, &moment.value)) {
    return std::nullopt;
  }
  return moment;
}

/// Then what looks like ISO 8601 is none.
bool HasDayAfterYear(const std::string& format) { return format.starts_with("%Y-%d"); }

std::optional<int32_t> DayInStyle(const InformalDate& date, const DateStyle& style) {
  if (date.short_year) return std::nullopt;
  if (date.mark == style.mark) return style.day_first ? date.day_first : date.month_first;
  if (date.has_two_readings()) return std::nullopt;
  return date.day_first ? date.day_first : date.month_first;
}

}  // namespace

std::optional<Moment> InformalDate::On(int32_t day, TimeUnit::type unit) const {
  return MomentOf(day * kSecondsPerDay + seconds, nanos, zoned, unit);
}

std::optional<Moment> ReadFormalMoment(std::string_view text, TimeUnit::type unit,
                                       const std::string& format) {
  std::optional<int64_t> seconds;
  std::optional<int64_t> nanos = 0;
  if (HasDirective(format, "f")) {
    std::string whole(text);
    std::string plain = format;
    nanos = TakeNanos(whole, plain);
    if (nanos) seconds = FormattedSeconds(whole, plain);
  } else {
    seconds = FormattedSeconds(text, format);
  }
  if (seconds && nanos) return MomentOf(*seconds, *nanos, HasDirective(format, "z"), unit);
  if (unit == TimeUnit::NANO && (text < "1678" || text >= "2262")) return std::nullopt;
  Moment moment;
  if (HasDayAfterYear(format) ||
      !arrow::internal::ParseTimestampISO8601(text.data(), text.size(), unit, &moment.value,
                                              &moment.zoned)) {
    return std::nullopt;
  }
  return moment;
}

std::optional<int32_t> ReadFormalDate(std::string_view text, const std::string& format) {
  if (const std::optional<int64_t> seconds = FormattedSeconds(text, format)) {
    if (HasDirective(format, "HIklMSTRrXcsz")) return std::nullopt;
    return static_cast<int32_t>(*seconds / kSecondsPerDay);
  }
  int32_t days = 0;
  if (HasDayAfterYear(format) ||
      !arrow::internal::ParseValue<arrow::Date32Type>(text.data(), text.size(), &days)) {
    return std::nullopt;
  }
  return days;
}

std::optional<Moment> ReadMoment(std::string_view text, TimeUnit::type unit,
                                 const DateStyle& style) {
  if (const auto moment = ReadFormalMoment(text, unit, style.format)) return moment;
  const std::optional<InformalDate> date = ReadInformalDate(text, style.format);
  const std::optional<int32_t> day = date ? DayInStyle(*date, style) : std::nullopt;
  return day ? date->On(*day, unit) : std::nullopt;
}

std::optional<int32_t> ReadDate(std::string_view text, const DateStyle& style) {
  if (const auto days = ReadFormalDate(text, style.format)) return days;
  const std::optional<InformalDate> date = ReadInformalDate(text, style.format);
  return date && !date->has_time ? DayInStyle(*date, style) : std::nullopt;
}

bool IsInOtherOrder(std::string_view text, const DateStyle& style) {
  const std::optional<InformalDate> date = ReadInformalDate(Trimmed(text), style.format);
  return date && !date->short_year && date->mark == style.mark && !DayInStyle(*date, style);
}

}  // namespace feedrail::internal::text
