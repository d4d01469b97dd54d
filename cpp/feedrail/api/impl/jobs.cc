// What runs a dataset once, on the caller's thread.

#include <arrow/table.h>

#include "feedrail/api/impl/dataset_impl.h"
#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/json/json.h"
#include "feedrail/formats/parquet/parquet.h"
#include "feedrail/formats/tfrecord/tfrecord.h"
#include "feedrail/jobs/materialize.h"
#include "feedrail/jobs/write.h"
#include "feedrail/storage/location.h"

namespace feedrail {
namespace internal {
namespace {

template <typename Work>
auto RunJob(const DatasetImpl& dataset, const Work& work) -> decltype(work(std::declval<Job>())) {
  ARROW_RETURN_NOT_OK(dataset.plan);
  const auto own_run = std::make_shared<StatsSlot>(dataset.last_run);
  auto result = Guarded([&] {
    return work(Job{*dataset.plan, dataset.rank(), own_run, std::make_shared<Cancellation>()});
  });
  dataset.callbacks.AwaitStoppedCalls();
  if (const auto stats = own_run->Get()) dataset.callbacks.PassOnWarnings(*stats);
  return Presented(std::move(result));
}

Result<SchemaPtr> FindSchema(Job job) {
  ARROW_ASSIGN_OR_RAISE(const auto compiled, Compile(job.plan, *job.cancellation));
  if (compiled->schema) return compiled->schema;
  job.stats = std::make_shared<StatsSlot>();  // A trial is not the dataset's last run.
  ARROW_ASSIGN_OR_RAISE(const auto drain, Drain::Start(job, std::nullopt));
  ARROW_ASSIGN_OR_RAISE(const std::optional<Block> first, drain->Next());
  return first ? first->rows->schema() : drain->EmptySchema();
}

Result<std::shared_ptr<arrow::Table>> CollectTable(const Job& job) {
  ARROW_ASSIGN_OR_RAISE(const auto drain, Drain::Start(job, std::nullopt));
  ARROW_RETURN_NOT_OK(drain->CheckEnds());
  std::vector<BatchPtr> batches;
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const std::optional<Block> block, drain->Next());
    if (!block) break;
    batches.push_back(block->rows);
  }
  if (batches.empty()) return arrow::Table::MakeEmpty(drain->EmptySchema());
  ARROW_RETURN_NOT_OK(Unify(batches));
  return arrow::Table::FromRecordBatches(batches);
}

Status WriteDataset(const DatasetImpl& dataset, const std::string& folder,
                    const WriteOptions& given, const Result<std::shared_ptr<const Sink>>& sink) {
  return RunJob(dataset, [&](const Job& job) -> Status {
    ARROW_RETURN_NOT_OK(sink);
    ARROW_ASSIGN_OR_RAISE(const auto place, Locate({folder}, given.filesystem));
    return Write(job, *sink, place.storage, place.paths[0], given);
  });
}

}  // namespace
}  // namespace internal

arrow::Result<std::shared_ptr<arrow::Schema>> Dataset::Schema() const {
  return internal::RunJob(*impl_, internal::FindSchema);
}

arrow::Result<int64_t> Dataset::Count() const {
  return internal::RunJob(*impl_, internal::CountRows);
}

arrow::Result<std::string> Dataset::Explain() const {
  return internal::RunJob(*impl_, [](const internal::Job& job) -> arrow::Result<std::string> {
    ARROW_ASSIGN_OR_RAISE(const auto compiled, internal::Compile(job.plan, *job.cancellation));
    return compiled->explanation;
  });
}

arrow::Result<std::shared_ptr<arrow::Table>> Dataset::ToArrow() const {
  return internal::RunJob(*impl_, internal::CollectTable);
}

arrow::Result<Dataset> Dataset::Materialize() const {
  ARROW_ASSIGN_OR_RAISE(internal::SourceOptions rows,
                        internal::RunJob(*impl_, internal::Materialize));
  ARROW_ASSIGN_OR_RAISE(const internal::Plan read,
                        internal::Plan::Make(internal::kSourceStep, std::move(rows)));
  return internal::Access::MakeDataset(
      read.Then(internal::kOptionsStep, impl_->plan->scope().options),
      {.on_warning = impl_->callbacks.on_warning});
}

arrow::Status Dataset::WriteTFRecords(const std::string& folder,
                                      const TFRecordWriteOptions& options) const {
  return internal::WriteDataset(*impl_, folder, options.write, internal::MakeTFRecordSink(options));
}

arrow::Status Dataset::WriteParquet(const std::string& folder,
                                    const ParquetWriteOptions& options) const {
  return internal::WriteDataset(*impl_, folder, options.write, internal::MakeParquetSink(options));
}

arrow::Status Dataset::WriteCsv(const std::string& folder, const CsvWriteOptions& options) const {
  return internal::WriteDataset(*impl_, folder, options.write, internal::MakeCsvSink(options));
}

arrow::Status Dataset::WriteJson(const std::string& folder, const JsonWriteOptions& options) const {
  return internal::WriteDataset(*impl_, folder, options.write, internal::MakeJsonSink(options));
}

arrow::Result<Stats> Dataset::stats() const {
  return internal::Access::MakeStats(impl_->last_run->Get());
}

}  // namespace feedrail
