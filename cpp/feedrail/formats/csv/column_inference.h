#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/csv/date_inference.h"
#include "feedrail/formats/text/format.h"

namespace feedrail::internal::csv {

/// What the values of one column have in common, from which its type follows.
class ColumnInference {
 public:
  /// What the file as a whole says about numbers.
  struct Habits {
    char delimiter = ',';
    bool proves_point = false;  ///< Some column can only be read with a decimal point.
    bool proves_comma = false;
  };

  void Observe(std::string_view cell, const CsvOptions& options);
  /// After Observe, for a cell that has quotes in a file that has them only where they are needed.
  void ObserveQuotes(std::string_view cell, const CsvOptions& options);
  void Merge(const ColumnInference& other);
  void EndFile(bool whole) { dates_.EndFile(whole); }

  /// It has values, and all are numbers, or all dates, or all truth values.
  bool is_typed() const { return (seen_ & kValue) != 0 && fits_ != 0 && !dates_.has_short_years(); }

  /// Whether it would still be typed with this value, which is not missing.
  bool Admits(std::string_view cell, const CsvOptions& options) const;

  bool has_informal_dates() const { return dates_.has_any(); }

  void AddTo(Habits& habits) const;

  /// Text wherever two readings remain. `complete` says that it has seen every value.
  text::Column Conclude(const std::string& name, const CsvOptions& options, const Habits& habits,
                        bool complete) const;

 private:
  enum Fit : uint8_t {
    kBool = 1,
    kInt64 = 2,
    kUInt64 = 4,
    kWithPoint = 8,
    kWithComma = 16,
    kDate = 32,
    kMicros = 64,
    kNanos = 128,
  };
  /// A flag for numbers read with a decimal point is followed by its twin for the comma.
  enum Seen : int32_t {
    kMark = 1,
    kGroups = 4,
    kGroupsByMark = 16,
    kNonInteger = 64,
    kValue = 256,
    kNaWord = 512,
    kNaN = 1024,
    kZoned = 2048,
    kUnzoned = 4096,
    kZeros = 8192,
    kLongInteger = 16384,  ///< One that float64 would round.
    kQuotedValue = 1 << 15,
    kQuotedNa = 1 << 16,
    kEmptyText = 1 << 17,
    kAmount = 1 << 18,
    kNoAmount = 1 << 19,
  };

  void ObserveNumber(std::string_view cell);
  /// For a column that is not one of plain numbers.
  void ObserveAmount(std::string_view cell);
  void ObserveMoment(std::string_view cell, const std::string& format);
  /// The type of its dates, or null if they are none.
  TypePtr MomentType() const;
  void Require(Fit fit, bool holds) { fits_ &= holds ? 0xFF : ~fit; }
  bool Saw(Seen flag, char decimal) const { return (seen_ & flag << (decimal == ',')) != 0; }
  bool Fits(char decimal) const { return (fits_ & kWithPoint << (decimal == ',')) != 0; }
  /// The decimal mark of its numbers, or 0 if they are none or it cannot be told.
  char DecimalMark(const CsvOptions& options, const Habits& habits) const;

  uint16_t fits_ = 0xFF;
  int32_t seen_ = 0;
  DateInference dates_;
};

/// Whether a cell is one of the user's `null_values`.
bool IsGivenNull(std::string_view cell, const CsvOptions& options);

}  // namespace feedrail::internal::csv
