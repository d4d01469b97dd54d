#include <algorithm>

#include "feedrail/core/random.h"
#include "feedrail/exec/operators/windowed.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

/// Whether the objects of a block's columns take a good part of what its values do.
bool HasWideRows(SizeEstimate size, const OrderingPolicy& ordering) {
  return 2 * ordering.BlockBytesOfWidth(size.columns, 0) >= ordering.block_bytes;
}

/// Shares the rows evenly among the windows, since a short last one would end the epoch on rows
/// from a few places. The margin allows for an estimate that is a little low.
WindowedOperator::Size DefaultWindow(SizeEstimate size, const OrderingPolicy& ordering) {
  const int64_t bound = ordering.shuffle.default_window_bytes;
  const int64_t bytes = HasWideRows(size, ordering) ? bound * 2 / 3 : bound;
  const int64_t most = std::clamp<int64_t>(bytes / std::max<int64_t>(1, size.row_bytes), 1,
                                           ordering.shuffle.most_default_window_rows);
  if (size.rows <= most || size.rows >= kEndless - 2 * most) return {most, bound};
  const int64_t rows = size.rows + std::min(size.rows / 32, most / 2);
  const int64_t windows = (rows + most - 1) / most;
  return {(rows + windows - 1) / windows, bound};
}

/// Has the sources permute their splits and read several at once.
BlockRequirements SpreadInput(uint64_t key, int64_t window_rows, SizeEstimate size,
                              const OrderingPolicy& ordering) {
  const OrderingPolicy::Shuffle& shuffle = ordering.shuffle;
  const int64_t block_bytes = ordering.BlockBytesOfWidth(size.columns, ordering.block_bytes);
  const int64_t block_rows =
      std::max<int64_t>(1, block_bytes / std::max<int64_t>(1, size.row_bytes));
  const int64_t blocks = window_rows / block_rows;
  // Cutting a block of many columns is slow, and what is left of it would hold all its memory.
  const bool whole_turns =
      HasWideRows(size, ordering) && blocks >= shuffle.fewest_interleaved_if_wide;
  const int64_t fewest =
      whole_turns ? shuffle.fewest_interleaved_if_wide : shuffle.fewest_interleaved;
  return {.ordering = &ordering,
          .order = {key},
          .window_rows = window_rows,
          .interleave = std::clamp(blocks, fewest, shuffle.most_interleaved),
          .whole_turns = whole_turns};
}

std::string DescribeShuffle(const ShuffleStepOptions& options) {
  std::string text = (options.local ? "local_shuffle(" : "shuffle(") + SeedText(options.seed);
  if (options.window) text += ", window=" + std::to_string(*options.window);
  return text + (options.by_chunk ? ", window='chunk')" : ")");
}

/// Permutes the splits, then the rows of each window.
class ShuffleOperator final : public WindowedOperator {
 public:
  explicit ShuffleOperator(const ShuffleStepOptions& options)
      : WindowedOperator(options.local ? "local_shuffle" : "shuffle", DescribeShuffle(options), 0),
        options_(options) {}

  Properties properties() const override {
    return {.count = CountEffect::kKeeps,
            .picks_by_position = false,
            .draws_order = true,
            .repeats_rows = false};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override { return input; }
  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }
  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output;
  }

  Result<Output> Flush(Output window, uint64_t random_key) const override {
    Random(random_key).Shuffle(window.rows);
    return window;
  }

  NodePtr Lower(const Lowering& lowering) const override {
    const Bound& input = lowering.bound.inputs[0];
    const uint64_t key = lowering.Key(options_.seed);
    if (options_.by_chunk && input.scan && input.scan->info().can_shuffle_splits) {
      return LeaveToSource(lowering, key);
    }
    const OrderingPolicy& ordering = *lowering.settings.ordering;
    const SizeEstimate size = EstimateSize(input);
    const WindowedOperator::Size window = options_.window || options_.by_chunk
                                              ? WindowedOperator::Size{options_.window.value_or(0)}
                                              : DefaultWindow(size, ordering);
    const BlockRequirements required =
        options_.local ? lowering.NoRequirements() : SpreadInput(key, window.rows, size, ordering);
    return MakeNode(lowering.input(0, required), lowering, window, key);
  }

 private:
  static NodePtr LeaveToSource(const Lowering& lowering, uint64_t key) {
    const BlockRequirements& later = lowering.required;
    return MakePassThroughNode(
        lowering.input(0, {.ordering = later.ordering,
                           .order = {key},
                           .multiple = later.multiple,
                           .enlarged_rows = later.enlarged_rows,
                           .fetches = later.fetches,
                           .shuffled_splits = true}),
        [op = lowering.bound.id](const Block& block, const StreamContext& context) {
          CountPassing(context, op, block);
          return Status();
        });
  }

  ShuffleStepOptions options_;
};

Result<StepPtr> MakeShuffle(ShuffleStepOptions& options, PlanDraft& draft) {
  if (options.window && options.by_chunk)
    return Status::Invalid("shuffle takes a window or by_chunk, not both.");
  if (options.window && *options.window < 1) {
    return Status::Invalid(options.local ? "local_shuffle_buffer_size" : "window",
                           " must be at least 1 row, not ", *options.window);
  }
  draft.scope.shuffles = true;
  return std::make_shared<ShuffleOperator>(options);
}

}  // namespace

void Visit(Fields& field, ShuffleStepOptions& x) {
  field("seed", x.seed);
  field("window", x.window);
  field("by_chunk", x.by_chunk);
  field("local", x.local);
}

FEEDRAIL_REGISTER(StepType, kShuffleStep,
                  StepType::MadeBy<ShuffleStepOptions, MakeShuffle>("shuffle"));

}  // namespace feedrail::internal
