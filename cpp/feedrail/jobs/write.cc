#include "feedrail/jobs/write.h"

#include <arrow/type.h>

#include <utility>

#include "feedrail/exec/write/distribution.h"
#include "feedrail/exec/write/partitions.h"

namespace feedrail::internal {
namespace {

Status WriteAndPublish(Job job, const std::shared_ptr<const Sink>& sink,
                       const WriteOptions& options, const std::shared_ptr<StagedFolder>& folder) {
  ARROW_RETURN_NOT_OK(folder->Begin());
  job.purpose = Purpose::kWrite;
  ARROW_ASSIGN_OR_RAISE(const auto drain,
                        Drain::Start(job, OperatorInfo{sink->name(), OperatorInfo::Kind::kSink}));
  ARROW_RETURN_NOT_OK(drain->CheckEnds());
  const Executable& plan = drain->executable();
  if (!options.partition_cols.empty() && plan.schema && plan.schema->num_fields() > 0) {
    ARROW_RETURN_NOT_OK(CheckPartitionColumns(*plan.schema, options.partition_cols));
  }
  const Distribution rows{.next = [&] { return drain->Next(); },
                          .schema = plan.schema,
                          .empty_schema = [&] { return drain->EmptySchema(); },
                          .op = drain->sink(),
                          .partition_columns = options.partition_cols,
                          .target_file_bytes = options.target_file_size.value_or(0),
                          .most_file_rows = options.max_rows_per_file.value_or(0),
                          .by_split = plan.splits_are_chosen};
  ARROW_RETURN_NOT_OK(plan.executor->Write(rows, sink, folder, drain->context()));
  return folder->Publish();
}

}  // namespace

void Visit(Fields& field, WriteOptions& x) {
  field("mode", x.mode, {.choices = {"error", "overwrite", "append"}});
  field("partition_cols", x.partition_cols);
  field("target_file_size", x.target_file_size, {.least = 1});
  field("max_rows_per_file", x.max_rows_per_file, {.least = 1});
}

Status Write(Job job, const SinkPtr& sink, const std::shared_ptr<const Storage>& storage,
             const std::string& path, const WriteOptions& options) {
  ARROW_RETURN_NOT_OK(ArgumentsFrom(options));
  if (job.rank.world > 1 && options.mode != WriteMode::kAppend) {
    return Status::Invalid(
        "each rank of a sharded dataset writes its own files, and would refuse or remove those of "
        "the others. Pass mode='append', or write the dataset without shard().");
  }
  const auto folder = std::make_shared<StagedFolder>(
      storage, StagedFolder::Options{
                   .folder = path,
                   .mode = options.mode,
                   .extension = sink->extension(),
                   .has_remote_tasks = job.plan.executor() && job.plan.executor()->is_remote(),
                   .cancellation = job.cancellation});
  const Status written =
      Guarded([&] { return WriteAndPublish(std::move(job), sink, options, folder); });
  return folder->End(written);
}

}  // namespace feedrail::internal
