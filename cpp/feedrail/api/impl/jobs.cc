// What runs a dataset once, on the caller's thread.

#include <arrow/table.h>

#include "feedrail/api/impl/arguments.h"
#include "feedrail/api/impl/dataset_impl.h"
#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/json/json.h"
#include "feedrail/formats/parquet/parquet.h"
#include "feedrail/formats/tfrecord/tfrecord.h"
#include "feedrail/jobs/materialize.h"
#include "feedrail/jobs/write.h"
#include "feedrail/storage/location.h"

namespace feedrail {
namespace {

using arrow::Result;
using arrow::Status;
using internal::DatasetImpl;
using internal::Drain;
using internal::Job;

template <typename Work>
auto RunJob(const DatasetImpl& dataset, const Work& work) -> decltype(work(std::declval<Job>())) {
  ARROW_RETURN_NOT_OK(dataset.plan);
  const auto own_run = std::make_shared<internal::StatsSlot>(dataset.last_run);
  auto result = internal::Guarded([&] {
    return work(
        Job{*dataset.plan, dataset.rank(), own_run, std::make_shared<internal::Cancellation>()});
  });
  dataset.callbacks.AwaitStoppedCalls();
  if (const auto stats = own_run->Get()) dataset.callbacks.PassOnWarnings(*stats);
  return internal::Presented(std::move(result));
}

Result<internal::SchemaPtr> FindSchema(Job job) {
  ARROW_ASSIGN_OR_RAISE(const auto compiled, internal::Compile(job.plan, *job.cancellation));
  if (compiled->schema) return compiled->schema;
  job.stats = std::make_shared<internal::StatsSlot>();  // A trial is not the dataset's last run.
  ARROW_ASSIGN_OR_RAISE(const auto drain, Drain::Start(job, std::nullopt));
  ARROW_ASSIGN_OR_RAISE(const std::optional<internal::Block> first, drain->Next());
  return first ? first->rows->schema() : drain->EmptySchema();
}

Result<std::shared_ptr<arrow::Table>> Collect(const Job& job) {
  ARROW_ASSIGN_OR_RAISE(const auto drain, Drain::Start(job, std::nullopt));
  ARROW_RETURN_NOT_OK(drain->CheckEnds());
  std::vector<internal::BatchPtr> batches;
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const std::optional<internal::Block> block, drain->Next());
    if (!block) break;
    batches.push_back(block->rows);
  }
  if (batches.empty()) return arrow::Table::MakeEmpty(drain->EmptySchema());
  ARROW_RETURN_NOT_OK(internal::Unify(batches));
  return arrow::Table::FromRecordBatches(batches);
}

internal::WriteMode ModeOf(WriteMode mode) {
  if (mode == WriteMode::kOverwrite) return internal::WriteMode::kOverwrite;
  return mode == WriteMode::kAppend ? internal::WriteMode::kAppend : internal::WriteMode::kError;
}

internal::text::NonFinite NonFiniteOf(NonFinite choice) {
  using Inner = internal::text::NonFinite;
  if (choice == NonFinite::kNull) return Inner::kNull;
  return choice == NonFinite::kLiteral ? Inner::kLiteral : Inner::kRaise;
}

Status Write(const DatasetImpl& dataset, const std::string& folder, const WriteOptions& given,
             const Result<std::shared_ptr<const internal::Sink>>& sink) {
  return RunJob(dataset, [&](const Job& job) -> Status {
    ARROW_RETURN_NOT_OK(sink);
    ARROW_ASSIGN_OR_RAISE(const auto place, internal::Locate({folder}, given.filesystem));
    internal::WriteOptions options{.storage = place.storage,
                                   .folder = place.paths[0],
                                   .mode = ModeOf(given.mode),
                                   .partition_columns = given.partition_cols};
    ARROW_ASSIGN_OR_RAISE(options.target_file_bytes,
                          internal::PositiveOrZero("target_file_size", given.target_file_size));
    ARROW_ASSIGN_OR_RAISE(options.most_file_rows,
                          internal::PositiveOrZero("max_rows_per_file", given.max_rows_per_file));
    return internal::Write(job, *sink, options);
  });
}

}  // namespace

Result<std::shared_ptr<arrow::Schema>> Dataset::Schema() const {
  return RunJob(*impl_, FindSchema);
}

Result<int64_t> Dataset::Count() const { return RunJob(*impl_, internal::CountRows); }

Result<std::string> Dataset::Explain() const {
  return RunJob(*impl_, [](const Job& job) -> Result<std::string> {
    ARROW_ASSIGN_OR_RAISE(const auto compiled, internal::Compile(job.plan, *job.cancellation));
    return compiled->explanation;
  });
}

Result<std::shared_ptr<arrow::Table>> Dataset::ToArrow() const { return RunJob(*impl_, Collect); }

Result<Dataset> Dataset::Materialize() const {
  ARROW_ASSIGN_OR_RAISE(internal::Plan plan, RunJob(*impl_, internal::Materialize));
  return internal::Access::MakeDataset(std::move(plan),
                                       {.on_warning = impl_->callbacks.on_warning});
}

Status Dataset::WriteTFRecords(const std::string& folder,
                               const TFRecordWriteOptions& options) const {
  return Write(*impl_, folder, options.write,
               internal::MakeTFRecordSink(options.compression, options.raw));
}

Status Dataset::WriteParquet(const std::string& folder, const ParquetWriteOptions& options) const {
  return Write(*impl_, folder, options.write, internal::MakeParquetSink(options.compression));
}

Status Dataset::WriteCsv(const std::string& folder, const CsvWriteOptions& options) const {
  return Write(*impl_, folder, options.write,
               internal::MakeCsvSink({.delimiter = {options.delimiter},
                                      .header = options.header,
                                      .compression = options.compression,
                                      .null_value = options.null_value,
                                      .for_spreadsheet = options.for_spreadsheet}));
}

Status Dataset::WriteJson(const std::string& folder, const JsonWriteOptions& options) const {
  return Write(*impl_, folder, options.write,
               internal::MakeJsonSink(options.compression, NonFiniteOf(options.non_finite)));
}

Result<Stats> Dataset::stats() const { return internal::Access::MakeStats(impl_->last_run->Get()); }

}  // namespace feedrail
