#include "feedrail/formats/csv/column_inference.h"

#include <arrow/type.h>

#include <algorithm>
#include <charconv>

#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/exactness.h"

namespace feedrail::internal::csv {
namespace {

template <typename T>
bool FitsInteger(std::string_view digits) {
  T value = 0;
  return std::from_chars(digits.data(), digits.data() + digits.size(), value).ec == std::errc();
}

bool DigitsWouldRound(std::string_view digits) {
  if (digits.starts_with('-')) digits.remove_prefix(1);
  uint64_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return text::FloatWouldRound(value);
}

/// As in "2024-01-01 10:00-11:00", which would pass for a time and its offset from UTC.
bool EndsInTimeSlot(std::string_view cell) {
  if (cell.size() < 12 || cell[cell.size() - 6] != '-') return false;
  const std::string_view from = cell.substr(cell.size() - 11, 5);
  const std::string_view to = cell.substr(cell.size() - 5);
  return from[2] == ':' && to[2] == ':' && from < to &&
         (from[0] == ' ' || cell[cell.size() - 12] == ' ');
}

}  // namespace

bool IsGivenNull(std::string_view cell, const CsvOptions& options) {
  return options.null_values && std::ranges::count(*options.null_values, text::Trimmed(cell)) > 0;
}

void ColumnInference::ObserveNumber(std::string_view cell) {
  thread_local std::string plain;
  for (const int comma : {0, 1}) {
    const auto fit = static_cast<Fit>(kWithPoint << comma);
    if ((fits_ & fit) == 0) continue;
    const auto number = text::ReadNumber(cell, comma == 1 ? ',' : '.', plain);
    Require(fit, number.has_value());
    if (!number) continue;
    const int flags = (number->has_mark ? kMark : 0) | (number->grouped ? kGroups : 0) |
                      (number->grouped_by_mark ? kGroupsByMark : 0) |
                      (number->is_integer ? 0 : kNonInteger);
    seen_ |= flags << comma | (number->is_code ? kZeros : 0);
    if (!number->is_integer) continue;
    if (plain.size() > 15 && DigitsWouldRound(plain)) seen_ |= kLongInteger;
    Require(kInt64, plain.size() < 19 || FitsInteger<int64_t>(plain));
    Require(kUInt64, plain[0] != '-' && (plain.size() < 19 || FitsInteger<uint64_t>(plain)));
    if (!number->grouped) return;  // The other mark would read it alike.
  }
  if (!Fits('.') && !Fits(',')) fits_ &= ~(kInt64 | kUInt64);
}

void ColumnInference::ObserveAmount(std::string_view cell) {
  const std::optional<std::string> bare = text::BareAmount(cell);
  if (bare) cell = *bare;
  std::string plain;
  if (!text::ReadNumber(cell, '.', plain) && !text::ReadNumber(cell, ',', plain)) {
    seen_ |= kNoAmount;
  } else if (bare) {
    seen_ |= kAmount;
  }
}

void ColumnInference::ObserveMoment(std::string_view cell, const std::string& format) {
  if (format.empty() && EndsInTimeSlot(cell)) {
    fits_ &= ~(kDate | kMicros | kNanos);
    return;
  }
  bool is_date = (fits_ & kDate) != 0 && text::ReadFormalDate(cell, format);
  auto micros = text::ReadFormalMoment(cell, arrow::TimeUnit::MICRO, format);
  auto nanos = text::ReadFormalMoment(cell, arrow::TimeUnit::NANO, format);
  if (!is_date && !micros && !nanos) {
    if (const auto date = text::ReadInformalDate(cell, format); date && !date->unlikely) {
      dates_.Observe(*date);
      const int32_t day = date->day_first ? *date->day_first : *date->month_first;
      is_date = !date->has_time;
      micros = date->On(day, arrow::TimeUnit::MICRO);
      nanos = date->On(day, arrow::TimeUnit::NANO);
    }
  }
  Require(kDate, is_date);
  Require(kMicros, micros.has_value());
  Require(kNanos, nanos.has_value());
  if (micros || nanos) seen_ |= (micros ? micros : nanos)->zoned ? kZoned : kUnzoned;
}

void ColumnInference::Observe(std::string_view cell, const CsvOptions& options) {
  if (fits_ == 0 && (seen_ & kNoAmount) != 0) return;
  cell = text::Trimmed(cell);
  if (cell.empty() || IsGivenNull(cell, options)) return;
  if (!options.null_values && !text::IsDigit(cell[0]) && text::IsNa(cell)) {
    seen_ |= EqualsInAnyCase(cell, "nan") ? kNaN : kNaWord;
    return;
  }
  seen_ |= kValue;
  if ((fits_ & kBool) != 0) Require(kBool, text::ReadBool(cell).has_value());
  ObserveNumber(cell);
  if (!Fits('.') && !Fits(',') && (seen_ & kNoAmount) == 0) ObserveAmount(cell);
  if ((fits_ & (kDate | kMicros | kNanos)) != 0) ObserveMoment(cell, options.date_format);
}

void ColumnInference::ObserveQuotes(std::string_view cell, const CsvOptions& options) {
  if (text::Trimmed(cell).empty()) {
    seen_ |= kEmptyText;
  } else {
    seen_ |= !options.null_values && text::IsNa(cell) ? kQuotedNa : kQuotedValue;
  }
}

void ColumnInference::Merge(const ColumnInference& other) {
  dates_.Merge(other.dates_);
  fits_ &= other.fits_;
  seen_ |= other.seen_;
}

bool ColumnInference::Admits(std::string_view cell, const CsvOptions& options) const {
  ColumnInference with = *this;
  with.Observe(cell, options);
  return with.is_typed();
}

void ColumnInference::AddTo(Habits& habits) const {
  if ((seen_ & kZeros) != 0) return;
  habits.proves_point |= Fits('.') && !Fits(',') && Saw(kMark, '.');
  habits.proves_comma |= Fits(',') && !Fits('.') && Saw(kMark, ',') && habits.delimiter != ',';
}

char ColumnInference::DecimalMark(const CsvOptions& options, const Habits& habits) const {
  if (options.decimal) return Fits(*options.decimal) ? *options.decimal : 0;
  char mark = 0;
  if (Fits('.') != Fits(',')) {
    mark = Fits('.') ? '.' : ',';
  } else if (Fits('.') && Saw(kMark, '.')) {  // Only the likes of 1.234
    if (!habits.proves_comma && (habits.delimiter != ';' || habits.proves_point)) mark = '.';
  } else if (Fits('.')) {  // Only the likes of 1,234, or no mark at all
    mark = habits.proves_comma && !habits.proves_point ? ',' : '.';
  }
  // Between commas, "1,2" is as likely a list. So is 100,200 anywhere, and 10.100.200 a version.
  if (mark == ',' && habits.delimiter == ',' && !Saw(kGroupsByMark, ',')) return 0;
  return Saw(kGroupsByMark, mark) && !Saw(kMark, mark) ? 0 : mark;
}

TypePtr ColumnInference::MomentType() const {
  if ((fits_ & kDate) != 0) return arrow::date32();
  const bool zoned = (seen_ & kZoned) != 0;
  if ((fits_ & (kMicros | kNanos)) == 0 || zoned == ((seen_ & kUnzoned) != 0)) return nullptr;
  return arrow::timestamp((fits_ & kMicros) != 0 ? arrow::TimeUnit::MICRO : arrow::TimeUnit::NANO,
                          zoned ? "UTC" : "");
}

text::Column ColumnInference::Conclude(const std::string& name, const CsvOptions& options,
                                       const Habits& habits, bool complete) const {
  const char mark = DecimalMark(options, habits);
  const char usual = habits.proves_comma && !habits.proves_point ? ',' : '.';
  text::Notation notation{
      .decimal = options.decimal ? *options.decimal : (mark != 0 ? mark : usual),
      .grouped = options.decimal || (mark != 0 && Saw(kGroups, mark)),
      .inferred = true,
      .has_na = !options.null_values,
      .is_cell = true,
      .dates = {.format = options.date_format}};

  TypePtr type = arrow::utf8();
  std::string doubt;
  // Quotes around "NA" alone say that it is a word.
  if ((seen_ & (kQuotedNa | kQuotedValue)) == kQuotedNa)
    return {arrow::field(name, type), notation};
  if ((seen_ & kValue) == 0) {
    // Text takes whatever the other rows may hold.
    if (complete && seen_ == 0) type = arrow::null();
    if ((seen_ & (kNaN | kNaWord)) == kNaN) type = arrow::float64();
  } else if ((fits_ & kBool) != 0) {
    type = arrow::boolean();
  } else if (TypePtr moments = MomentType()) {
    doubt = dates_.Doubt();
    if (doubt.empty()) dates_.AddTo(notation.dates);
    if (dates_.AreCodes(name)) {
      doubt.clear();
    } else if (doubt.empty()) {
      type = std::move(moments);
    }
  } else if ((seen_ & (kAmount | kNoAmount)) == kAmount) {
    doubt = "it holds amounts such as $5, (5) or 5-. Pass column_types={" + text::Shown(name) +
            ": pa.float64()} for the numbers, with decimal= if their thousands are set apart";
  } else if (mark == 0 && (Fits('.') || Fits(',')) && !options.decimal && (seen_ & kZeros) == 0) {
    doubt = "the commas or points in its numbers have two readings. Pass decimal=\".\" or \",\"";
  } else if (mark != 0 && (seen_ & kZeros) == 0) {
    if (Saw(kNonInteger, mark)) {
      if ((seen_ & kLongInteger) == 0) type = arrow::float64();
    } else if ((fits_ & (kInt64 | kUInt64)) != 0) {
      type = (fits_ & kInt64) != 0 ? arrow::int64() : arrow::uint64();
    }
  }
  if (!doubt.empty()) {
    notation.doubt = "column " + text::Shown(name) + " stays text, since " + doubt +
                     "; or column_types={" + text::Shown(name) + ": pa.string()} to keep it so.";
  }
  return {arrow::field(name, std::move(type)), notation};
}

}  // namespace feedrail::internal::csv
