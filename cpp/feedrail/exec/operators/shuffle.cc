#include <algorithm>

#include "feedrail/core/random.h"
#include "feedrail/exec/operators/windowed.h"
#include "feedrail/operators/function.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

/// Whether the objects of a block's columns take a good part of what its values do.
bool HasWideRows(SizeEstimate size, const OrderingPolicy& ordering) {
  return 2 * ordering.BlockBytesOfWidth(size.columns, 0) >= ordering.block_bytes;
}

/// The name of the first function whose input is in the order of its source, or nothing.
std::string FunctionOfUnshuffledRows(const Bound& bound) {
  for (const Bound& input : bound.inputs) {
    if (std::string name = FunctionOfUnshuffledRows(input); !name.empty()) return name;
  }
  const FunctionOptions* function = FunctionOptionsOf(bound.step());
  return function != nullptr && !bound.Any(IsAnyShuffle) ? function->name : "";
}

WindowedOperator::Size DefaultWindow(const Bound& input, const BlockRequirements& required) {
  const OrderingPolicy& ordering = *required.ordering;
  const SizeEstimate size = EstimateSize(input);
  const int64_t bound =
      std::max<int64_t>(1, ordering.shuffle.default_window_bytes / required.sharers);
  const int64_t bytes = HasWideRows(size, ordering) ? bound * 2 / 3 : bound;
  const int64_t most =
      std::max<int64_t>(1, std::min(bytes / std::max<int64_t>(1, size.row_bytes),
                                    ordering.shuffle.most_default_window_rows / required.sharers));
  const int64_t rows = WindowedOperator::EvenWindowRows(size.rows, most);
  if (!ordering.draws_pieces) return {rows, bound};
  // The margin keeps a column of paths or row ids from changing the order.
  const int64_t most_bytes = bound + bound / 8;
  const std::optional<int64_t> fixed = FixedRowBytes(input.schema);
  return {rows, fixed && *fixed <= most_bytes / most ? 0 : most_bytes, most,
          FunctionOfUnshuffledRows(input)};
}

/// Whether each split's rows reach a window together, and know their origin.
bool KeepsSplitsApart(const Bound& bound) {
  return !bound.Any([](const Bound& each) {
    const FunctionOptions* function = FunctionOptionsOf(each.step());
    return (function != nullptr && function->batch_size.value_or(1) > 1) ||
           each.as<MixOptions>() != nullptr ||
           dynamic_cast<const WindowedOperator*>(&each.step()) != nullptr;
  });
}

int64_t UsualSplitRows(const Bound& bound, const OrderingPolicy& ordering) {
  int64_t rows = 1;
  for (const Bound& input : bound.inputs) rows = std::max(rows, UsualSplitRows(input, ordering));
  if (bound.read == nullptr) return rows;
  const SourceInfo& info = bound.scan->info();
  if (info.estimated_rows == 0) return ordering.functions.usual_rows;
  return (info.estimated_rows - 1) / std::max<int64_t>(1, info.num_splits) + 1;
}

/// Has the sources permute their splits and read several at once.
BlockRequirements SpreadInput(uint64_t key, int64_t window_rows, SizeEstimate size,
                              BlockRequirements required) {
  const OrderingPolicy& ordering = *required.ordering;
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
  required.order = {key};
  required.window_rows = window_rows;
  required.interleave =
      std::max<int64_t>(1, std::clamp(std::min(blocks, shuffle.most_interleaved) * required.sharers,
                                      fewest, shuffle.most_interleaved) /
                               required.sharers);
  required.whole_turns = whole_turns;
  return required;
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
    WindowedOperator::Size window = options_.window || options_.by_chunk
                                        ? WindowedOperator::Size{options_.window.value_or(0)}
                                        : DefaultWindow(input, lowering.required);
    BlockRequirements required = lowering.NoRequirements();
    if (!options_.local) required = SpreadInput(key, window.rows, size, required);
    if (options_.by_chunk && ordering.draws_pieces && !KeepsSplitsApart(input)) {
      window.rows = UsualSplitRows(input, ordering);
    }
    return MakeNode(lowering.input(0, required), lowering, std::move(window), key);
  }

 private:
  static NodePtr LeaveToSource(const Lowering& lowering, uint64_t key) {
    const BlockRequirements& later = lowering.required;
    BlockRequirements required = later.Bare();
    required.order = {key};
    required.multiple = later.multiple;
    required.enlarged_rows = later.enlarged_rows;
    required.fetches = later.fetches;
    required.shuffled_splits = true;
    return MakePassThroughNode(
        lowering.input(0, required),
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
