#include "feedrail/operators/segment.h"

#include <arrow/record_batch.h>

#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/operators/function.h"
#include "feedrail/operators/projection.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

/// One operator's work on one piece.
class StepRun {
 public:
  StepRun(std::span<const SegmentStep> steps, const KeyedRows& input, const SegmentContext& context)
      : step_(steps.front()),
        later_(steps.subspan(1)),
        context_(context),
        function_(FunctionOptionsOf(*step_.op)),
        key_(input.key),
        rows_in_(input.rows->num_rows()) {}

  /// Returns the operator's last piece; its earlier ones have gone through the later steps.
  Result<KeyedRows> Apply(BatchPtr input) {
    const TaskClock::Scope timed(step_.id);
    const OperatorContext context{
        context_.cancellation,
        Hash(step_.random_key, context_.epoch_key, key_),
        [&](const Status& error, const std::string& what) {
          const ErrorPolicy policy = function_ != nullptr ? function_->errors : ErrorPolicy();
          may_fall_short_ = context_.ordering->makes_up_skips;
          return context_.stats->Tolerate(step_.id, policy, error, Where(what));
        },
        [&](BatchPtr rows) {
          failure_ = PassOn(std::move(rows));
          return failure_;
        },
        context_.threads,
        context_.limits,
        context_.ordering,
        step_.block_bytes};
    auto output = step_.op->Apply(std::move(input), context);
    ARROW_RETURN_NOT_OK(failure_);
    if (!output.ok()) {
      const std::string where =
          step_.op->info().name + (context_.path.empty() ? "" : ", on rows of ");
      return WithContext(output.status(), where + context_.path);
    }
    return Finish(*std::move(output), /*last=*/true);
  }

 private:
  std::string Where(const std::string& what) const {
    return context_.path.empty() ? what : context_.path + ": " + what;
  }

  Status PassOn(BatchPtr rows) {
    ARROW_ASSIGN_OR_RAISE(KeyedRows piece, Finish(std::move(rows), /*last=*/false));
    ARROW_ASSIGN_OR_RAISE(piece, RunSegment(later_, std::move(piece), context_));
    return context_.emit(std::move(piece));
  }

  Result<KeyedRows> Finish(BatchPtr rows, bool last) {
    if (step_.keep && rows->num_columns() > 0) {
      ARROW_ASSIGN_OR_RAISE(rows, Project(*rows, *step_.keep));
    }
    rows_out_ += rows->num_rows();
    const bool must_keep = (context_.equal_counts || step_.count_is_promised) &&
                           step_.op->count_effect() == CountEffect::kUsuallyKeeps;
    if (must_keep && (last && !may_fall_short_ ? rows_out_ != rows_in_ : rows_out_ > rows_in_)) {
      return UnequalShards(step_.op->info().name + " turned " + std::to_string(rows_in_) +
                           " rows into " + std::to_string(rows_out_) + (last ? "" : " or more"));
    }
    if (TaskClock* clock = TaskClock::Current()) {
      clock->CountOutput(step_.id, rows->num_rows(), BytesOf(*rows));
    }
    const bool makes_pieces = function_ != nullptr || step_.op->properties().repeats_rows;
    return KeyedRows{std::move(rows), makes_pieces ? Hash(key_, pieces_++) : key_};
  }

  const SegmentStep& step_;
  std::span<const SegmentStep> later_;
  const SegmentContext& context_;
  const FunctionOptions* function_;
  uint64_t key_;
  int64_t rows_in_;
  int64_t rows_out_ = 0;
  int64_t pieces_ = 0;
  bool may_fall_short_ = false;  ///< It has skipped rows.
  Status failure_;               ///< Of a later step, which has already said where.
};

}  // namespace

Result<KeyedRows> RunSegment(std::span<const SegmentStep> steps, KeyedRows input,
                             const SegmentContext& context) {
  for (; !steps.empty(); steps = steps.subspan(1)) {
    StepRun run(steps, input, context);
    ARROW_ASSIGN_OR_RAISE(input, run.Apply(std::move(input.rows)));
  }
  return input;
}

bool RunsAlone(const Operator& op) {
  const FunctionOptions* function = FunctionOptionsOf(op);
  return function != nullptr &&
         (function->concurrency || function->is_class || function->in_processes);
}

std::vector<std::vector<SegmentStep>> Fuse(const std::vector<SegmentStep>& steps) {
  std::vector<std::vector<SegmentStep>> segments(1);
  bool follows_lone_function = false;
  for (const SegmentStep& step : steps) {
    if (FunctionOptionsOf(*step.op) != nullptr) {
      // Native work before a function with few threads would be held to those few.
      const bool apart = RunsAlone(*step.op) || follows_lone_function;
      if (apart && !segments.back().empty()) segments.emplace_back();
      follows_lone_function = RunsAlone(*step.op);
    }
    segments.back().push_back(step);
  }
  return segments;
}

Status UnequalShards(const std::string& cause) {
  return Status::Invalid(
      "shard() cannot give every rank the same number of rows: ", cause,
      ". Pass rows_per_rank to fix the number, or remainder='keep' to accept unequal shards.");
}

}  // namespace feedrail::internal
