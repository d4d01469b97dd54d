#include "feedrail/exec/remote/cluster.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/operators/function.h"

namespace feedrail::internal {
namespace {

/// Holds the splits of most files whole.
constexpr int64_t kLargestByteBudget = int64_t{64} << 20;

/// Workers skip on their own, and only here is it known whether all of them skipped too much.
Status CountSkips(const TaskResult& result, const Cluster::Call& call, RunStats& stats) {
  for (const TaskResult::Skip& skip : result.skips) {
    const auto step = std::ranges::find(call.steps, skip.op, &SegmentStep::id);
    const FunctionOptions* function =
        step != call.steps.end() ? FunctionOptionsOf(*step->op) : nullptr;
    const Status status = stats.Tolerate(
        skip.op, function != nullptr ? function->errors : call.read_errors, skip.error, skip.what);
    ARROW_RETURN_NOT_OK(function != nullptr ? WithContext(status, function->name) : status);
  }
  return {};
}

Result<Block> ReceiveOutput(const TaskResult::Output& output, const PackedRows& packed_rows) {
  Block block{.position = {output.key, 0}, .continued = !output.is_last};
  if (packed_rows.here) {
    // The store's memory is shared and read-only, and batches are the loop's to change and keep.
    ARROW_ASSIGN_OR_RAISE(const BatchPtr view, Unpack(packed_rows.here));
    ARROW_ASSIGN_OR_RAISE(block.rows, DeepCopy(view));
  } else if (output.rows == 0) {
    ARROW_ASSIGN_OR_RAISE(block.rows, EmptyBatch(output.schema));
  } else {
    block.rows = BareRows(output.rows);
    block.remote = {packed_rows.remote, 0,
                    static_cast<double>(output.bytes) / static_cast<double>(output.rows),
                    output.schema};
  }
  return block;
}

}  // namespace

bool Expands(const SegmentStep& step) {
  const FunctionOptions* function = FunctionOptionsOf(*step.op);
  return function != nullptr && function->expands;
}

Result<Cluster> Cluster::Join(std::shared_ptr<Backend> backend, std::shared_ptr<Run> run) {
  ARROW_ASSIGN_OR_RAISE(const Capacity capacity, backend->Prepare());
  run->stats->Update([&](Report& report) { report.cluster_cores = capacity.cores; });
  return Cluster(std::move(backend), capacity, std::move(run));
}

int64_t Cluster::allowance() const {
  return std::min(run_->budget->limit(), capacity_.store_bytes) / 2;
}

int64_t Cluster::ByteBudget(int tasks) const {
  return std::clamp<int64_t>(allowance() / tasks, 1, kLargestByteBudget);
}

Status Cluster::AddInput(const Block& block, Call& call) {
  if (block.parts) {
    for (Block part : *block.parts) {
      part.position = block.position;
      part.origin = block.origin;
      ARROW_RETURN_NOT_OK(AddInput(part, call));
      call.request.inputs.back().is_continued = true;
    }
    call.request.inputs.back().is_continued = false;
    return {};
  }
  TaskRequest::Input input{.rows = block.num_rows(),
                           .key = block.position.key,
                           .path = block.origin ? block.origin->path : ""};
  PackedRows packed_rows;
  if (block.remote) {
    input.first_row = block.remote->first_row;
    input.schema = block.remote->schema;
    packed_rows.remote = block.remote->object;
  } else {
    ARROW_ASSIGN_OR_RAISE(packed_rows.here, Pack(*block.rows));
  }
  call.request.inputs.push_back(std::move(input));
  call.task.inputs.push_back(std::move(packed_rows));
  return {};
}

Result<BatchPtr> Cluster::Peek(const Block& block, Cancellation& cancellation) const {
  if (!block.remote) return block.rows;
  ARROW_ASSIGN_OR_RAISE(const BufferPtr packed,
                        backend().Fetch(block.remote->object, cancellation));
  return Unpack(packed);
}

Result<Cluster::Reply> Cluster::Perform(Call call, const StreamContext& context) const {
  TaskRequest& request = call.request;
  request.purpose = context.purpose;
  request.plan_fingerprint = context.plan_fingerprint;
  request.seed = run_->settings.seed;
  request.cache = run_->settings.cache;
  request.limits = run_->settings.limits;
  request.ordering = run_->settings.ordering->version;
  request.epoch_key = context.epoch_key;
  request.wraps = context.wraps;
  request.equal_counts = context.equal_counts || context.checks_counts;
  request.may_pause = call.task.may_pause;
  for (const SegmentStep& step : call.steps) {
    request.steps.push_back(step.id);
    request.block_bytes = step.block_bytes;
  }
  std::vector<int> ops = request.steps;
  if (request.read.op != kNoOperator) ops.insert(ops.begin(), request.read.op);
  if (request.write.op != kNoOperator) ops.push_back(request.write.op);
  run_->stats->Update([&](Report& report) {
    call.task.name = internal::Join(ops, [&](int op) { return report.operators[op].info.name; });
  });
  call.task.request = Encode(std::move(request));

  const Nanos submitted = Now();
  ARROW_ASSIGN_OR_RAISE(Outcome outcome, backend().Run(call.task, *context.cancellation));
  Reply reply{.paused = std::move(outcome.paused)};
  ARROW_ASSIGN_OR_RAISE(reply.result, DecodeResult(outcome.result, outcome.errors));
  for (size_t i = 0; i < reply.result.outputs.size(); ++i) {
    const TaskResult::Output& output = reply.result.outputs[i];
    ARROW_ASSIGN_OR_RAISE(reply.blocks.emplace_back(),
                          ReceiveOutput(output, outcome.outputs.at(i)));
    reply.bytes += output.bytes;
  }
  for (const TaskResult::Work& work : reply.result.work) reply.work += work.wall.total;
  Timeline timeline = Record(reply.result, outcome, submitted);
  if (!reply.blocks.empty()) reply.blocks.front().timeline = std::move(timeline);
  ARROW_RETURN_NOT_OK(CountSkips(reply.result, call, *run_->stats));
  return reply;
}

/// The operators' durations are laid end to end, up to the moment when the task was seen to end.
Timeline Cluster::Record(const TaskResult& result, const Outcome& outcome, Nanos submitted) const {
  Timeline timeline;
  if (result.work.empty()) return timeline;
  const Nanos took = std::max<Nanos>(0, outcome.finished - submitted);
  Nanos total = 1;
  for (const TaskResult::Work& work : result.work) total += work.wall.total;
  const double scale = std::min(1.0, static_cast<double>(took) / static_cast<double>(total));
  Nanos at = outcome.finished - std::min(took, total);
  const int slowest =
      std::ranges::max(result.work, {}, [](const auto& work) { return work.wall.total; }).op;
  timeline.push_back({submitted, at, Activity::kQueued, slowest});
  std::vector<BlockWork> extents;
  for (const TaskResult::Work& work : result.work) {
    const auto wall = static_cast<double>(work.wall.total);
    const Nanos begin = std::exchange(at, at + static_cast<Nanos>(scale * wall));
    timeline.push_back({begin, at, Activity::kWork, work.op,
                        static_cast<float>(static_cast<double>(work.storage) / (wall + 1))});
    extents.push_back({.op = work.op,
                       .begin = begin,
                       .end = at,
                       .storage = work.storage,
                       .core_wait = work.core_wait,
                       .is_block = false});
  }
  const bool fetched = !outcome.outputs.empty() && outcome.outputs.front().here;
  if (fetched)
    timeline.push_back({outcome.finished, Now(), Activity::kTransfer, extents.back().op});

  run_->stats->RecordWork(extents, timeline);
  run_->stats->Update([&](Report& report) {
    for (const TaskResult::Work& work : result.work) {
      OperatorReport& op = report.operators[work.op];
      op.info.in_processes = true;
      op.wall.Merge(work.wall);
      op.cpu.Merge(work.cpu);
      op.rows.Merge(work.rows);
      op.bytes.Merge(work.bytes);
      ++op.tasks_per_node[outcome.node];
    }
    report.io.Merge(result.io);
    if (!fetched) return;
    (outcome.is_local ? report.iterator.fetched_local : report.iterator.fetched_remote) +=
        std::ranges::count_if(result.outputs, [](const auto& output) { return output.rows > 0; });
  });
  return timeline;
}

}  // namespace feedrail::internal
