#include "feedrail/exec/compile/lower.h"

#include <arrow/record_batch.h>

#include <algorithm>

#include "feedrail/core/random.h"
#include "feedrail/exec/compile/local_executor.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/operators/transform.h"
#include "feedrail/exec/operators/whole_batches.h"
#include "feedrail/operators/function.h"
#include "feedrail/operators/projection.h"
#include "feedrail/operators/sample.h"

namespace feedrail::internal {
namespace {

/// Whether the plan's executor makes a step's rows. Steps that mix rows run in this process, and so
/// do native operators on rows that are here already.
bool IsMadeByExecutor(const Bound& bound) {
  if (bound.read != nullptr) return !bound.read->facts().is_in_memory;
  if (bound.op && FunctionOptionsOf(*bound.op) != nullptr) return true;
  const bool passes_on = bound.op || bound.is_in_source || !StreamOperatorOf(bound).reads_rows();
  return passes_on && IsMadeByExecutor(bound.inputs[0]);
}

/// The rows that a function gets in every call but the last. 1 if it takes blocks as they come.
int64_t FilledBatchSize(const Operator& op, const OrderingPolicy& ordering) {
  const FunctionOptions* function = FunctionOptionsOf(op);
  return function != nullptr && ordering.fills_batches ? function->batch_size.value_or(1) : 1;
}

struct NodeMaker {
  NodePtr Make(const Bound& bound, BlockRequirements required) const {
    // Ranks that never run out need no exact shares.
    required.needs_counts = required.needs_counts && !RunsForEver(bound);
    if (bound.read != nullptr) return MakeSource(bound, required);
    if (NeedsNoNode(bound)) return Make(bound.inputs[0], required);
    return bound.op ? MakeTransform(bound, required) : MakeStream(bound, required);
  }

  const ExecutorPtr& ExecutorOf(const Bound& bound) const {
    return IsMadeByExecutor(bound) ? executor : LocalExecutor();
  }

  NodePtr MakeSource(const Bound& bound, BlockRequirements required) const {
    const SourceInfo& info = bound.scan->info();
    const int64_t rows = info.estimated_rows;
    if (info.runs_user_code && !info.takes_turns_by_blocks && settings.ordering->draws_pieces) {
      required.AllowForLargeRows(info.schema);
    }
    ScanVariant variant;
    if (required.Interleaves(rows)) {
      variant.split_rows = required.PieceRows(info.estimated_row_bytes);
      required.order.interleave = static_cast<int>(required.interleave);
    }
    if (sharding && required.window_rows > 0) {
      variant.split_rows =
          std::min(variant.split_rows.value_or(kEndless),
                   required.PieceRowsForRanks(rows, sharding->streams.value_or(0)));
    }
    if (required.shuffled_splits) variant.shuffle_key = required.order.key;
    const int64_t block_bytes = required.SourceBlockBytes(EstimateSize(bound));
    if (block_bytes < settings.ordering->block_bytes) variant.block_bytes = block_bytes;
    if (required.BlockBytes() < settings.ordering->block_bytes) {
      variant.cache_bytes = required.BlockBytes();
    }
    SourceSetup setup{SourceStepFor(bound, settings.seed, variant),
                      required.order,
                      required.Shape(rows, info.splits_are_chosen),
                      ExecutorOf(bound),
                      required.fetches,
                      required.TurnRows(),
                      required.needs_counts};
    if (!settings.ordering->draws_pieces) return MakeReleasedSourceNode(std::move(setup));

    const bool may_make_up = MayMakeUp(setup.step.errors);
    setup.shape = required.PieceShape(EstimateSize(bound), info.splits_are_chosen, may_make_up);
    NodePtr node = MakePieceNode(std::move(setup));
    return may_make_up ? MakeTransformNode({node}, *ExecutorOf(bound), bound.id, true) : node;
  }

  NodePtr MakeTransform(const Bound& bound, BlockRequirements required) const {
    OperatorChain chain = ChainEndingAt(bound, settings.seed, *settings.ordering);
    bool may_make_up = false;
    for (size_t i = chain.steps.size(); i > 0; --i) {
      chain.steps[i - 1].block_bytes = required.FunctionBlockBytes();
      required.PassThrough(*chain.steps[i - 1].op);
      const FunctionOptions* function = FunctionOptionsOf(*chain.steps[i - 1].op);
      may_make_up = may_make_up || (function != nullptr && MayMakeUp(function->errors));
    }
    const Executor& place = *ExecutorOf(bound);
    const bool fetches = std::exchange(required.fetches, !place.is_remote());
    const SegmentStep& first = chain.steps.front();
    NodePtr input;
    if (const int64_t batch_size = FilledBatchSize(*first.op, *settings.ordering); batch_size > 1) {
      BlockRequirements any_blocks = required.OnlyOrder();
      any_blocks.fetches = required.fetches;
      required.multiple = batch_size;
      input = MakeWholeBatchesNode(Make(*chain.input, any_blocks), first.id, batch_size,
                                   required.CellRows(EstimateSize(*chain.input), false));
    } else {
      input = Make(*chain.input, required);
    }
    return MakeTransformNode({input, chain.steps, settings.threads, fetches}, place, bound.id,
                             may_make_up);
  }

  bool MayMakeUp(const ErrorPolicy& errors) const {
    return errors.skip && settings.ordering->makes_up_skips && sharding &&
           sharding->remainder != Remainder::kKeep && !sharding->rows_per_rank;
  }

  NodePtr MakeStream(const Bound& bound, const BlockRequirements& required) const {
    const StreamOperator& op = StreamOperatorOf(bound);
    const auto input = [&](size_t index, BlockRequirements asked) {
      // A step that has the source do its work reads no rows.
      if (bound.keep || (op.reads_rows() && !asked.shuffled_splits)) asked.fetches = true;
      return Make(bound.inputs.at(index), asked);
    };
    NodePtr node = op.Lower({bound, settings, required, input});
    if (!bound.keep) return node;
    return MakePassThroughNode(std::move(node), [keep = *bound.keep](Block& block, const auto&) {
      return block.rows->num_columns() > 0 ? Project(*block.rows, keep).Value(&block.rows)
                                           : Status();
    });
  }

  const Settings& settings;
  const std::optional<Sharding>& sharding;
  const ExecutorPtr& executor;
};

}  // namespace

NodePtr Lower(const Bound& root, const Settings& settings, const std::optional<Sharding>& sharding,
              const ExecutorPtr& executor, bool fetches) {
  BlockRequirements required{.ordering = settings.ordering, .fetches = fetches};
  if (sharding) {
    required.fetches = fetches || sharding->streams;
    required.sharers = sharding->streams.value_or(1);
    required.needs_counts = sharding->remainder != Remainder::kKeep && !sharding->rows_per_rank;
  }
  return NodeMaker{settings, sharding, executor}.Make(root, required);
}

SourceStep SourceStepFor(const Bound& read, uint64_t seed, const ScanVariant& variant) {
  // A shuffle's key has its seed, on which ranks agree even where the plans' seeds differ.
  return {read.scan->With(variant),       read.id,
          read.read->facts().errors,      Hash(HashText("source"), read.ordinal),
          variant.shuffle_key ? 0 : seed, variant};
}

SegmentStep SegmentStepFor(const Bound& apply, uint64_t seed) {
  // A seed of its own takes the place of the plan's.
  if (const auto* sample = apply.as<SampleOptions>(); sample != nullptr && sample->seed) seed = 0;
  return {apply.op, apply.id, Hash(HashText("function"), seed, apply.ordinal), apply.keep,
          apply.count_is_promised};
}

OperatorChain ChainEndingAt(const Bound& last, uint64_t seed, const OrderingPolicy& ordering) {
  OperatorChain chain{.input = &last};
  while (chain.input->op && !chain.input->is_in_source) {
    chain.bounds.push_back(std::exchange(chain.input, chain.input->inputs.data()));
    if (FilledBatchSize(*chain.bounds.back()->op, ordering) > 1) break;
  }
  std::ranges::reverse(chain.bounds);
  for (const Bound* bound : chain.bounds) chain.steps.push_back(SegmentStepFor(*bound, seed));
  return chain;
}

}  // namespace feedrail::internal
