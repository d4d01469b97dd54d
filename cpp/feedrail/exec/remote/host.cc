#include "feedrail/exec/remote/host.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/compile/lower.h"
#include "feedrail/exec/compile/prepare.h"
#include "feedrail/exec/scan/recutter.h"
#include "feedrail/formats/joint_check.h"
#include "feedrail/operators/function.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

/// For what a reader holds and fetches ahead. The output has its byte budget.
constexpr int64_t kWorkerMemoryLimit = int64_t{256} << 20;

/// Opening mostly waits for storage.
constexpr int kOpeningThreads = 4;

/// The output for one block that a task may always hold, whatever its byte budget.
constexpr int64_t kLeastOutputOfBlock = 4 * kBlockBytes;

Status Differs(const std::string& what) {
  return MakeError(ErrorKind::kWorker,
                   "a worker finds " + what +
                       " than the driver does. Every node must see the same files at the same "
                       "paths, and they must not change during a run.");
}

/// A function that pauses on a GPU keeps it, which has to be planned before the run.
bool CouldPause(const SegmentStep& step) {
  const FunctionOptions* function = FunctionOptionsOf(*step.op);
  return function == nullptr || !function->uses_gpus;
}

/// Runs one block through the steps, and adds all of its output after the first `pieces_done`. If
/// that outgrows a task which cannot pause in it, the task gives up and adds none.
Status TransformOne(Assignment& work, const std::vector<SegmentStep>& steps, KeyedRows input,
                    const std::string& path, int64_t pieces_done) {
  const StreamContext& context = work.context();
  const TaskRequest& request = work.request();
  const bool pauses = request.may_pause && request.read.op == kNoOperator;
  const size_t first_output = work.result().outputs.size();
  const int64_t most_spent = work.spent() + std::max(request.byte_budget, kLeastOutputOfBlock);
  TaskClock clock(*context.run->stats, kNoOperator, 0);
  const auto settle = [&] {
    clock.TakeTimeline();
    clock.Commit();
    work.Settle();
  };
  const auto emit = [&](const KeyedRows& piece) -> Status {
    const TaskClock::Scope paused(kNoOperator);
    if (pauses) settle();
    if (pieces_done-- > 0) {
      work.result() = {};  // The earlier task has reported all this.
      return {};
    }
    ARROW_RETURN_NOT_OK(work.Add(piece.rows, piece.key, /*is_last=*/false));
    if (pauses) return work.Proceed().status();
    if (work.spent() <= most_spent || !std::ranges::all_of(steps, CouldPause)) return {};
    work.GiveUpFrom(first_output);
    return Status::Cancelled("the block's output is too large for this task");
  };
  const SegmentContext segment{context.run->stats.get(),
                               context.cancellation.get(),
                               context.DrawKey(),
                               context.equal_counts,
                               path,
                               emit,
                               1,
                               context.run->settings.limits,
                               context.run->settings.ordering};
  const Result<KeyedRows> last = RunSegment(steps, std::move(input), segment);
  if (work.gave_up()) return {};
  settle();
  ARROW_RETURN_NOT_OK(last);
  return work.Add(last->rows, last->key, /*is_last=*/true);
}

Status TransformAll(Assignment& work, const std::vector<SegmentStep>& steps,
                    const std::vector<BufferPtr>& inputs) {
  const TaskRequest& request = work.request();
  std::vector<BatchPtr> parts;
  int64_t pieces_done = request.pieces_done;
  for (size_t i = 0; i < request.inputs.size() && !work.gave_up(); ++i) {
    const TaskRequest::Input& input = request.inputs[i];
    ARROW_ASSIGN_OR_RAISE(parts.emplace_back(), ViewOf(input, inputs.at(i)));
    if (input.is_continued) continue;
    ARROW_ASSIGN_OR_RAISE(const bool goes_on, work.Proceed());
    if (!goes_on) break;
    ARROW_ASSIGN_OR_RAISE(BatchPtr rows, Concatenate(std::exchange(parts, {})));
    ARROW_ASSIGN_OR_RAISE(rows, DeepCopy(rows));
    ARROW_RETURN_NOT_OK(TransformOne(work, steps, {std::move(rows), input.key}, input.path,
                                     std::exchange(pieces_done, 0)));
  }
  return {};
}

Status AddCut(Assignment& work, const std::vector<SegmentStep>& steps, int64_t part, Block block) {
  const TaskResult::Cut cut{part, block.position, block.num_rows(), block.ends_split};
  KeyedRows piece{std::move(block.rows), Hash(cut.position.key, cut.position.row)};
  ARROW_RETURN_NOT_OK(TransformOne(work, steps, std::move(piece), block.origin->path, 0));
  if (!work.gave_up()) work.result().cuts.push_back(cut);
  return {};
}

/// A reader's skips, until the rows around them are in the result. Reading runs ahead of that, and
/// a task that takes over reports every skip from its first row on.
class HeldSkips {
 public:
  HeldSkips(Assignment& work, int64_t first_row) : work_(work), read_end_(first_row) {}

  /// Call it with each result of reading.
  void HoldThoseBefore(const std::optional<Block>& block) {
    for (TaskResult::Skip& skip : work_.TakeSkips()) held_.emplace_back(read_end_, std::move(skip));
    if (block) read_end_ = block->position.row + block->num_rows();
  }

  void ReportUpTo(int64_t end_row) {
    for (; !held_.empty() && held_.front().first < end_row; held_.pop_front()) {
      work_.result().skips.push_back(std::move(held_.front().second));
    }
  }

 private:
  Assignment& work_;
  int64_t read_end_;
  std::deque<std::pair<int64_t, TaskResult::Skip>> held_;  ///< Each with the row at which it lies.
};

Status ReadAll(Assignment& work, const SourceStep& source, const std::vector<SegmentStep>& steps) {
  const TaskRequest& request = work.request();
  const std::vector<TaskRequest::Range>& parts = request.read.parts;
  StreamContext context = work.context();
  // Short parts wait for storage side by side. A skip in one that is given up would count twice.
  context.read_ahead = parts.size() > 1 && !source.errors.skip;
  const std::shared_ptr<RunState> shared = source.scan->NewRunState();
  auto* const check = dynamic_cast<JointCheck*>(shared.get());
  const auto feed =
      ReadAhead({source,
                 [&parts, next = size_t{0}]() mutable {
                   return next < parts.size() ? std::optional(parts[next++].range) : std::nullopt;
                 }},
                context, shared);
  for (int64_t part = 0; part < std::ssize(parts); ++part) {
    // A part that is not begun can go to any worker.
    if (part > 0 && 2 * work.spent() >= request.byte_budget) break;
    Recutter cutter(request.read.shape, parts[part].first_rows);
    HeldSkips skips(work, parts[part].range.row);
    for (bool ended = false; !ended;) {
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, feed->Take(part));
      ended = !block;
      if (check != nullptr) work.result().findings += check->TakeFindings();
      skips.HoldThoseBefore(block);
      cutter.Push(std::move(block));
      while (true) {
        ARROW_ASSIGN_OR_RAISE(block, cutter.Pop(*context.run, source.id));
        if (!block) break;
        ARROW_ASSIGN_OR_RAISE(const bool goes_on, work.Proceed());
        if (!goes_on) return {};
        const size_t reported = work.result().skips.size();
        skips.ReportUpTo(block->position.row + block->num_rows());
        ARROW_RETURN_NOT_OK(AddCut(work, steps, part, *std::move(block)));
        if (!work.gave_up()) continue;
        work.result().skips.resize(reported);
        return {};
      }
    }
    skips.ReportUpTo(kEndless);
    work.Settle();
    ++work.result().parts_done;
  }
  return {};
}

}  // namespace

struct Host::Compiled {
  Plan plan;
  BoundPlan bound;
  std::map<int, const Bound*> by_id;
  std::map<std::pair<int, ScanVariant>, SourceStep> sources;  ///< Under the host's mutex.

  void Index(const Bound& step) {
    by_id[step.id] = &step;
    for (const Bound& input : step.inputs) Index(input);
  }
};

Result<std::shared_ptr<Host::Compiled>> Host::CompiledFor(const TaskRequest& request,
                                                          const Cancellation& cancellation) {
  std::shared_ptr<Compiled>& kept =
      compiled_[{request.purpose, request.seed, request.limits, request.ordering}];
  if (kept) return kept;
  ARROW_ASSIGN_OR_RAISE(Plan plan, PlanFor(plan_, request.purpose));
  const auto made = std::make_shared<Compiled>(Compiled{std::move(plan)});
  const Settings settings{request.seed,  kOpeningThreads, kWorkerMemoryLimit,
                          request.cache, request.limits,  FindOrdering(request.ordering)};
  ARROW_ASSIGN_OR_RAISE(made->bound, PrepareScans(made->plan, settings, cancellation));
  made->Index(made->bound.root);
  return kept = made;
}

Result<std::shared_ptr<Assignment>> Host::Begin(std::string_view encoded,
                                                std::vector<BufferPtr> inputs,
                                                const Cancellation& cancellation) {
  ARROW_ASSIGN_OR_RAISE(TaskRequest request, DecodeRequest(encoded));
  const std::scoped_lock lock(mutex_);
  ARROW_ASSIGN_OR_RAISE(const auto compiled, CompiledFor(request, cancellation));
  if (compiled->bound.plan_fingerprint != request.plan_fingerprint) return Differs("another plan");
  lease_.Set(request.byte_budget);  // Fresh memory for each task's output would be slow.
  std::vector<SegmentStep> steps;
  steps.reserve(request.steps.size());
  for (const int id : request.steps) {
    steps.push_back(SegmentStepFor(*compiled->by_id.at(id), request.seed));
    steps.back().block_bytes = request.block_bytes;
  }

  Assignment::Body body;
  if (const TaskRequest::Read& read = request.read; read.op != kNoOperator) {
    SourceStep& source = compiled->sources[{read.op, read.variant}];
    if (!source.scan) {
      source = SourceStepFor(*compiled->by_id.at(read.op), request.seed, read.variant);
    }
    if (source.scan->info().fingerprint != read.fingerprint) {
      return Differs("other data in " + compiled->bound.operators[read.op].name);
    }
    body = [source, steps](Assignment& work) { return ReadAll(work, source, steps); };
  } else {
    body = [steps, inputs = std::move(inputs)](Assignment& work) {
      return TransformAll(work, steps, inputs);
    };
  }
  return Assignment::Start(std::move(request), compiled->bound.operators, kWorkerMemoryLimit,
                           std::move(body));
}

Result<BatchPtr> ViewOf(const TaskRequest::Input& input, const BufferPtr& packed) {
  ARROW_ASSIGN_OR_RAISE(BatchPtr rows, Unpack(packed));
  if (input.rows < rows->num_rows()) rows = rows->Slice(input.first_row, input.rows);
  return input.schema ? Conform(rows, input.schema) : rows;
}

}  // namespace feedrail::internal
