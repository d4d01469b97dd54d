#pragma once

// INT96 timestamps are a day and the nanoseconds within it. No Arrow type holds them all:
// nanoseconds reach only from 1677 to 2262, and microseconds lack three digits.

#include <arrow/type_fwd.h>

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "feedrail/formats/parquet/calendar.h"
#include "feedrail/formats/parquet/footer.h"
#include "feedrail/formats/parquet/parquet.h"

namespace feedrail::internal::pq {

/// Makes timestamps of 12-byte values: in `unit`, which is NANO or MICRO, or else in the finer one
/// that reaches them all. Fails with a SchemaError for a sound value that the unit cannot hold.
Result<std::shared_ptr<arrow::ArrayData>> DecodeInt96(const arrow::ArrayData& raw,
                                                      std::optional<arrow::TimeUnit::type> unit,
                                                      const Calendar& calendar);

/// The paths (see FieldVisit) of the INT96 columns that hold a date beyond nanoseconds. No
/// statistics tell, so it reads them: in all of `groups`, or in a sample if they are large and
/// `options` allows it. Damage is left for the readers to report.
Result<std::set<std::string>> FindFarTimes(const FileList& files, const Footers& footers,
                                           const std::vector<RowGroup>& groups,
                                           const ParquetOptions& options,
                                           const OpenContext& context);

}  // namespace feedrail::internal::pq
