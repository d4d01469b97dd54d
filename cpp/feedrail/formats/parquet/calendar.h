#pragma once

// Spark's legacy calendar. It is Julian before 15 October 1582, where Arrow's is Gregorian
// throughout, and it has a time zone's present standard offset before 1900, where Arrow has the
// offset of the day. Rebasing finds the value that has the date and clock time that Spark showed.

#include <arrow/type_fwd.h>
#include <parquet/metadata.h>

#include <cstdint>
#include <span>
#include <string>

#include "feedrail/core/status.h"

namespace feedrail::internal::pq {

/// Which of a file's values are in the legacy calendar.
class Calendar {
 public:
  Calendar() = default;
  explicit Calendar(const parquet::FileMetaData& file);

  bool rebases_int96() const { return legacy_int96_; }
  /// Of a type that is not stored as INT96.
  bool Rebases(const arrow::DataType& type) const;

  /// For a type that it rebases: no value from this one on changes, and no earlier one reaches it.
  int64_t FirstUnchanged(const arrow::DataType& type) const;

  static void RebaseDates(std::span<int32_t> days);
  /// Fails with a SchemaError if it needs the writer's time zone and does not know it.
  Status RebaseTimes(std::span<int64_t> ticks, int64_t ticks_per_second) const;

 private:
  bool legacy_ = false;
  bool legacy_int96_ = false;
  bool has_local_times_ = false;  ///< Timestamps without a zone, which Spark never rebases.
  std::string zone_;              ///< Empty if its offset never changes, or is not stored.
  int64_t fixed_offset_ = 0;      ///< In seconds.
};

int64_t TicksPerSecond(arrow::TimeUnit::type unit);

}  // namespace feedrail::internal::pq
