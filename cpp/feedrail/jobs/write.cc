#include "feedrail/jobs/write.h"

#include <arrow/type.h>

#include <utility>

#include "feedrail/exec/remote/writing.h"
#include "feedrail/exec/write/distribution.h"
#include "feedrail/exec/write/partitions.h"
#include "feedrail/exec/write/size_forecast.h"

namespace feedrail::internal {
namespace {

Status WriteHere(Distribution rows, const std::shared_ptr<Run>& run,
                 const std::shared_ptr<const Sink>& sink,
                 const std::shared_ptr<StagedFolder>& folder) {
  run->stats->Update([](Report& report) { report.operators.back().concurrency = report.threads; });
  SizeForecast forecast(sink);
  rows.forecast = [&](const Block& block) { return forecast.BytesPerRow(*block.rows); };
  Destination destination{
      [folder, extension = sink->extension()](const FileWriters::File& file) {
        return folder->Create(file.partition.Of(FileStem(folder->token(), file.number), extension));
      },
      [folder](const Status& failure) { return folder->Explain(failure); }};
  return Distribute(rows, *run, *WriteOnThreads(run, rows.op, sink, std::move(destination)));
}

Status WriteAndPublish(Job job, const std::shared_ptr<const Sink>& sink,
                       const WriteOptions& options, const std::shared_ptr<StagedFolder>& folder) {
  ARROW_RETURN_NOT_OK(folder->Begin());
  job.purpose = Purpose::kWrite;
  ARROW_ASSIGN_OR_RAISE(const auto drain,
                        Drain::Start(job, OperatorInfo{sink->name(), OperatorInfo::Kind::kSink}));
  ARROW_RETURN_NOT_OK(drain->CheckEnds());
  const Executable& plan = drain->executable();
  if (!options.partition_columns.empty() && plan.schema && plan.schema->num_fields() > 0) {
    ARROW_RETURN_NOT_OK(CheckPartitionColumns(*plan.schema, options.partition_columns));
  }
  const Distribution rows{.next = [&] { return drain->Next(); },
                          .schema = plan.schema,
                          .empty_schema = [&] { return drain->EmptySchema(); },
                          .op = drain->sink(),
                          .partition_columns = options.partition_columns,
                          .target_file_bytes = options.target_file_bytes,
                          .most_file_rows = options.most_file_rows,
                          .by_split = plan.splits_are_chosen};
  ARROW_RETURN_NOT_OK(plan.remote
                          ? WriteOnCluster(rows, *plan.remote, drain->context(), sink, *folder)
                          : WriteHere(rows, drain->context().run, sink, folder));
  return folder->Publish();
}

}  // namespace

Status Write(Job job, const std::shared_ptr<const Sink>& sink, const WriteOptions& options) {
  if (job.rank.world > 1 && options.mode != WriteMode::kAppend) {
    return Status::Invalid(
        "each rank of a sharded dataset writes its own files, and would refuse or remove those of "
        "the others. Pass mode='append', or write the dataset without shard().");
  }
  const auto folder = std::make_shared<StagedFolder>(
      options.storage, StagedFolder::Options{.folder = options.folder,
                                             .mode = options.mode,
                                             .extension = sink->extension(),
                                             .has_remote_tasks = job.plan.backend() != nullptr,
                                             .cancellation = job.cancellation});
  const Status written =
      Guarded([&] { return WriteAndPublish(std::move(job), sink, options, folder); });
  return folder->End(written);
}

}  // namespace feedrail::internal
