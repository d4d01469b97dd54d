#include "feedrail/formats/parquet/int96.h"

#include <arrow/array.h>
#include <arrow/type.h>
#include <arrow/util/ubsan.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/core/portions.h"
#include "feedrail/formats/parquet/input.h"

namespace feedrail::internal::pq {
namespace {

struct Instant {
  int64_t micros = 0;
  int64_t nanos = 0;  ///< Beyond those, from 0 to 999.

  std::optional<int64_t> AsNanos() const {
    int64_t all = 0;
    const bool overflows = __builtin_add_overflow(__int128_t{micros} * 1000, nanos, &all);
    return overflows ? std::nullopt : std::optional(all);
  }
};

/// Nothing for a day that no writer can have meant.
std::optional<Instant> InstantOf(const uint8_t* value) {
  const auto nanos = arrow::util::SafeLoadAs<int64_t>(value);
  const auto day = arrow::util::SafeLoadAs<int32_t>(value + sizeof nanos);
  if (day == 0 && nanos == 0) return Instant();  // What lies under a struct that is null.
  const int64_t borrowed = nanos % 1000 < 0 ? 1 : 0;
  int64_t julian = 0;
  if (__builtin_add_overflow(__int128_t{day} * parquet::kMicrosecondsPerDay,
                             nanos / 1000 - borrowed, &julian)) {
    return std::nullopt;
  }
  // Spark lets its latest times wrap around when it adds this, so they must wrap back.
  constexpr uint64_t kEpoch = parquet::kJulianToUnixEpochDays * parquet::kMicrosecondsPerDay;
  return Instant{static_cast<int64_t>(static_cast<uint64_t>(julian) - kEpoch),
                 nanos % 1000 + 1000 * borrowed};
}

Result<bool> HasFarTime(parquet::ColumnReader& column, int64_t most_values,
                        const OpenContext& context) {
  constexpr int64_t kStep = 4096;
  const AllocationCap cap(context.limits.chunk_bytes, "a page");
  std::vector<parquet::Int96> values(kStep);
  std::vector<int16_t> definitions(kStep);
  std::vector<int16_t> repetitions(kStep);
  for (int64_t levels = 1; most_values > 0 && levels > 0; most_values -= levels) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    int64_t count = 0;
    levels = static_cast<parquet::Int96Reader&>(column).ReadBatch(
        kStep, definitions.data(), repetitions.data(), values.data(), &count);
    for (const parquet::Int96& value : std::span(values).first(count)) {
      const auto instant = InstantOf(reinterpret_cast<const uint8_t*>(&value));
      if (instant && !instant->AsNanos()) return true;
    }
  }
  return false;
}

/// The indices of the row groups to read, by file: evenly spread, the first and last among them.
std::map<size_t, std::vector<int>> SampleGroups(const std::vector<RowGroup>& groups, double values,
                                                int64_t least_in_group) {
  std::vector<const RowGroup*> candidates;
  double total = 0;
  for (const RowGroup& group : groups) {
    if (group.int96_values == 0) continue;
    candidates.push_back(&group);
    total += static_cast<double>(std::max(group.int96_values, least_in_group));
  }
  size_t count = candidates.size();
  if (total > values && count > 2) {
    count = std::max<size_t>(2, static_cast<size_t>(values / total * static_cast<double>(count)));
  }
  std::map<size_t, std::vector<int>> sample;
  for (size_t i = 0; i < count; ++i) {
    const RowGroup& group = *candidates[SpreadPlace(i, count, std::ssize(candidates) - 1)];
    sample[group.file].push_back(group.index);
  }
  return sample;
}

}  // namespace

Result<std::shared_ptr<arrow::ArrayData>> DecodeInt96(const arrow::ArrayData& raw,
                                                      std::optional<arrow::TimeUnit::type> unit,
                                                      const Calendar& calendar) {
  const int64_t count = raw.offset + raw.length;
  ARROW_ASSIGN_OR_RAISE(auto buffer, NewBuffer(count * sizeof(int64_t)));
  const std::span ticks(buffer->mutable_data_as<int64_t>(), count);
  std::vector<int16_t> nanos(count);
  for (int64_t i = 0; i < count; ++i) {
    const bool is_valid = i >= raw.offset && raw.IsValid(i - raw.offset);
    const std::optional<Instant> instant =
        is_valid ? InstantOf(raw.buffers[1]->data() + i * sizeof(parquet::Int96)) : Instant();
    if (!instant) return Status::Invalid("an INT96 timestamp has an impossible day");
    ticks[i] = instant->micros;
    nanos[i] = static_cast<int16_t>(instant->nanos);
  }
  if (calendar.rebases_int96()) ARROW_RETURN_NOT_OK(calendar.RebaseTimes(ticks, 1'000'000));

  bool has_far = false;
  for (int64_t i = 0; i < count; ++i) has_far |= !Instant{ticks[i], nanos[i]}.AsNanos();
  if (!unit) unit = has_far ? arrow::TimeUnit::MICRO : arrow::TimeUnit::NANO;
  if (unit == arrow::TimeUnit::NANO) {
    if (has_far) {
      return SchemaError(
          "it has an INT96 timestamp outside the years 1677 to 2262, which timestamp[ns] cannot "
          "hold. Pass infer='all' to look at all values, or a schema with timestamp[us].");
    }
    for (int64_t i = 0; i < count; ++i) ticks[i] = *Instant{ticks[i], nanos[i]}.AsNanos();
  } else if (std::ranges::any_of(nanos, [](int16_t rest) { return rest != 0; })) {
    return SchemaError(
        "it has an INT96 timestamp with nanoseconds, which a coarser type would cut. "
        "timestamp[ns] holds them, but no date outside the years 1677 to 2262: read files with "
        "such dates apart, or leave the column out.");
  }
  return arrow::ArrayData::Make(arrow::timestamp(*unit), raw.length,
                                {raw.buffers[0], std::move(buffer)}, raw.null_count, raw.offset);
}

Result<std::set<std::string>> FindFarTimes(const FileList& files, const Footers& footers,
                                           const std::vector<RowGroup>& groups,
                                           const ParquetOptions& options,
                                           const OpenContext& context) {
  const OrderingPolicy::Parquet& policy = context.ordering->parquet;
  const int64_t most_values =
      options.infer == Infer::kAll ? INT64_MAX : policy.sampled_int96_values;
  const auto sample =
      SampleGroups(groups, static_cast<double>(most_values), policy.least_int96_values_in_group);
  std::vector<size_t> chosen;
  chosen.reserve(sample.size());
  for (const auto& [file, indices] : sample) chosen.push_back(file);

  std::mutex mutex;
  std::set<std::string> far;
  const auto is_open = [&](const Footer& footer, const Int96Column& column) {
    const std::string& name = footer.schema->field(column.field)->name();
    const std::scoped_lock lock(mutex);
    return !far.contains(column.path) &&
           (options.columns.empty() || std::ranges::count(options.columns, name) > 0);
  };
  const auto scan = [&](const std::shared_ptr<Input>& input, int index, const Footer& footer,
                        const Int96Column& column) -> Status {
    ARROW_RETURN_NOT_OK(input->Open(NewMeter(context.session)));
    const auto reader = parquet::ParquetFileReader::Open(
        input, StreamingProperties(int64_t{1} << 20), footer.metadata);
    ARROW_ASSIGN_OR_RAISE(const bool has_far,
                          HasFarTime(*reader->RowGroup(index)->Column(column.leaf),
                                     most_values / std::ssize(footer.int96), context));
    const std::scoped_lock lock(mutex);
    if (has_far) far.insert(column.path);
    return {};
  };
  ARROW_RETURN_NOT_OK(
      footers.ForEach(chosen, context, [&](size_t i, const Result<FooterPtr>& footer) -> Status {
        ARROW_RETURN_NOT_OK(footer);
        for (const int index : sample.at(chosen[i])) {
          for (const Int96Column& column : (*footer)->int96) {
            if (!is_open(**footer, column)) continue;
            const auto input = std::make_shared<Input>(files, chosen[i]);
            const Status failure =
                input->Classify(Guarded([&] { return scan(input, index, **footer, column); }));
            if (!IsDataError(failure)) ARROW_RETURN_NOT_OK(failure);
          }
        }
        return {};
      }));
  return far;
}

}  // namespace feedrail::internal::pq
