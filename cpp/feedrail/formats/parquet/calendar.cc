#include "feedrail/formats/parquet/calendar.h"

#include <arrow/array.h>
#include <arrow/compute/api_scalar.h>
#include <arrow/compute/initialize.h>
#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <utility>
#include <vector>

#include "feedrail/core/clock.h"

namespace feedrail::internal::pq {
namespace {

constexpr int64_t kFirstGregorianDay = -141427;
constexpr int64_t kStartOf1900 = -25567 * kSecondsPerDay;

int64_t FloorDivide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// From a legacy day to the Gregorian day of the same name. A 29 February that only the Julian
/// calendar has becomes 1 March, as in Spark.
int64_t DaysToAdd(int64_t day) {
  if (day >= kFirstGregorianDay) return 0;
  constexpr int64_t kMarchOfYearZero = -719470;
  const int64_t year = FloorDivide(4 * (day - kMarchOfYearZero) + 3, 1461);  // Begins in March.
  return 2 - FloorDivide(year, 100) + FloorDivide(year, 400);
}

/// The first two numbers of "3.5.1" or "08:00"; 0 for those that it lacks.
std::pair<int, int> TwoNumbers(std::string_view text) {
  std::pair<int, int> numbers;
  const char* const end = text.data() + text.size();
  const char* const next = std::from_chars(text.data(), end, numbers.first).ptr;
  if (next != end) std::from_chars(next + 1, end, numbers.second);
  return numbers;
}

/// The zone that one of Java's abbreviations stands for, or else the name as it is.
std::string SpelledOut(const std::string& zone) {
  static const std::map<std::string_view, std::string_view> kAbbreviations = {
      {"ACT", "Australia/Darwin"},
      {"AET", "Australia/Sydney"},
      {"AGT", "America/Buenos_Aires"},
      {"ART", "Africa/Cairo"},
      {"AST", "America/Anchorage"},
      {"BET", "America/Sao_Paulo"},
      {"BST", "Asia/Dhaka"},
      {"CAT", "Africa/Harare"},
      {"CNT", "America/St_Johns"},
      {"CST", "America/Chicago"},
      {"CTT", "Asia/Shanghai"},
      {"EAT", "Africa/Addis_Ababa"},
      {"ECT", "Europe/Paris"},
      {"EST", "-05:00"},
      {"HST", "-10:00"},
      {"IET", "America/Indiana/Indianapolis"},
      {"IST", "Asia/Kolkata"},
      {"JST", "Asia/Tokyo"},
      {"MIT", "Pacific/Apia"},
      {"MST", "-07:00"},
      {"NET", "Asia/Yerevan"},
      {"NST", "Pacific/Auckland"},
      {"PLT", "Asia/Karachi"},
      {"PNT", "America/Phoenix"},
      {"PRT", "America/Puerto_Rico"},
      {"PST", "America/Los_Angeles"},
      {"SST", "Pacific/Guadalcanal"},
      {"VST", "Asia/Ho_Chi_Minh"},
      {"Etc/UTC", "UTC"},
      {"Z", "UTC"}};
  const auto found = kAbbreviations.find(zone);
  return found == kAbbreviations.end() ? zone : std::string(found->second);
}

/// The seconds by which the zone's clocks were ahead of UTC when they showed these times.
Result<std::vector<int64_t>> OffsetsAt(const std::string& zone, std::vector<int64_t> clock_times) {
  using Options = arrow::compute::AssumeTimezoneOptions;
  static const Status initialised = arrow::compute::Initialize();
  ARROW_RETURN_NOT_OK(initialised);
  const auto local = std::make_shared<arrow::TimestampArray>(
      arrow::timestamp(arrow::TimeUnit::SECOND), std::ssize(clock_times),
      arrow::Buffer::Wrap(clock_times));
  const auto instants = arrow::compute::AssumeTimezone(
      local, Options(zone, Options::AMBIGUOUS_EARLIEST, Options::NONEXISTENT_LATEST));
  if (!instants.ok()) {
    return SchemaError("Spark wrote times before 1900 in its legacy calendar and the time zone '",
                       zone, "', which this machine does not know. Install its tzdata package.");
  }
  const auto* utc = instants->array()->GetValues<int64_t>(1);
  for (int64_t& time : clock_times) time -= *utc++;
  return clock_times;
}

}  // namespace

int64_t TicksPerSecond(arrow::TimeUnit::type unit) {
  constexpr std::array<int64_t, 4> kTicks = {1, 1'000, 1'000'000, 1'000'000'000};
  return kTicks[unit];
}

Calendar::Calendar(const parquet::FileMetaData& file) {
  const auto& pairs = file.key_value_metadata();
  if (!pairs) return;
  const Result<std::string> stated = pairs->Get("org.apache.spark.version");
  // Spark has stated its version since 2.4.6. Those before it are told by their Parquet library.
  const bool is_early = pairs->Contains("org.apache.spark.sql.parquet.row.metadata") &&
                        file.writer_version().VersionLt({"parquet-mr", 1, 11, 0});
  const std::pair version = stated.ok() ? TwoNumbers(*stated) : std::pair(is_early ? 2 : 99, 0);
  legacy_ = version < std::pair(3, 0) || pairs->Contains("org.apache.spark.legacyDateTime");
  legacy_int96_ = version < std::pair(3, 1) || pairs->Contains("org.apache.spark.legacyINT96");
  has_local_times_ = version >= std::pair(3, 4);

  zone_ = SpelledOut(pairs->Get("org.apache.spark.timeZone").ValueOr(""));
  const size_t sign = std::min(zone_.find_first_of("+-"), zone_.size());
  const std::string_view base = std::string_view(zone_).substr(0, sign);
  if (!base.empty() && base != "UTC" && base != "GMT" && base != "UT") return;
  if (sign < zone_.size()) {
    const auto [hours, minutes] = TwoNumbers(std::string_view(zone_).substr(sign + 1));
    if (hours < 0 || hours > 18 || minutes < 0 || minutes > 59) return;
    fixed_offset_ = (zone_[sign] == '-' ? -60 : 60) * (60 * hours + minutes);
  }
  zone_.clear();
}

bool Calendar::Rebases(const arrow::DataType& type) const {
  if (!legacy_ || type.id() != arrow::Type::TIMESTAMP) {
    return legacy_ && type.id() == arrow::Type::DATE32;
  }
  return !has_local_times_ || !static_cast<const arrow::TimestampType&>(type).timezone().empty();
}

int64_t Calendar::FirstUnchanged(const arrow::DataType& type) const {
  if (type.id() == arrow::Type::DATE32) return kFirstGregorianDay;
  const int64_t seconds =
      (zone_.empty() ? kFirstGregorianDay * kSecondsPerDay : kStartOf1900) + 2 * kSecondsPerDay;
  const int64_t rate = TicksPerSecond(static_cast<const arrow::TimestampType&>(type).unit());
  return std::max(seconds, INT64_MIN / rate) * rate;
}

void Calendar::RebaseDates(std::span<int32_t> days) {
  for (int32_t& day : days) day += static_cast<int32_t>(DaysToAdd(day));
}

Status Calendar::RebaseTimes(std::span<int64_t> ticks, int64_t ticks_per_second) const {
  const int64_t end = kStartOf1900 * ticks_per_second;
  if (std::ranges::none_of(ticks, [&](int64_t tick) { return tick < end; })) return {};
  int64_t legacy_offset = fixed_offset_;
  if (!zone_.empty()) {
    // Spark's tables for this date from 2020. One of the two seasons has standard time.
    constexpr int64_t kJanuary2020 = 18276 * kSecondsPerDay;
    ARROW_ASSIGN_OR_RAISE(const auto seasons,
                          OffsetsAt(zone_, {kJanuary2020, kJanuary2020 + 182 * kSecondsPerDay}));
    legacy_offset = std::ranges::min(seasons);
  }
  std::vector<int64_t> clock_times;
  for (int64_t& tick : ticks) {
    if (tick >= end) continue;
    const int64_t clock_time = FloorDivide(tick, ticks_per_second) + legacy_offset;
    const int64_t days = DaysToAdd(FloorDivide(clock_time, kSecondsPerDay));
    // No zone's offset changed before the reform.
    clock_times.push_back(std::max(clock_time, kFirstGregorianDay * kSecondsPerDay));
    tick += days * kSecondsPerDay * ticks_per_second;
  }
  if (zone_.empty()) return {};
  ARROW_ASSIGN_OR_RAISE(const auto offsets, OffsetsAt(zone_, std::move(clock_times)));
  auto offset = offsets.begin();
  for (int64_t& tick : ticks) {
    if (tick >= end) continue;
    if (__builtin_add_overflow(tick, (legacy_offset - *offset++) * ticks_per_second, &tick)) {
      return Status::Invalid("a time in Spark's legacy calendar is out of range");
    }
  }
  return {};
}

}  // namespace feedrail::internal::pq
