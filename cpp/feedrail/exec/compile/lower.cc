#include "feedrail/exec/compile/lower.h"

#include <arrow/record_batch.h>

#include <algorithm>

#include "feedrail/core/random.h"
#include "feedrail/exec/compile/local_executor.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/operators/transform.h"
#include "feedrail/operators/function.h"
#include "feedrail/operators/projection.h"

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

struct NodeMaker {
  NodePtr Make(const Bound& bound, const BlockRequirements& required) const {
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
    ScanVariant variant;
    if (required.Interleaves(rows)) {
      variant.split_rows = required.PieceRows(info.estimated_row_bytes);
      required.order.interleave = static_cast<int>(required.interleave);
    }
    if (sharded && required.window_rows > 0) {
      variant.split_rows =
          std::min(variant.split_rows.value_or(kEndless),
                   std::max<int64_t>(1, rows / settings.ordering->shuffle.splits_for_ranks));
    }
    if (required.shuffled_splits) variant.shuffle_key = required.order.key;
    return MakeSourceNode(SourceStepFor(bound, settings.seed, variant), required.order,
                          required.Shape(rows, info.splits_are_chosen), ExecutorOf(bound),
                          required.fetches);
  }

  NodePtr MakeTransform(const Bound& bound, BlockRequirements required) const {
    const OperatorChain chain = ChainEndingAt(bound, settings.seed);
    for (size_t i = chain.steps.size(); i > 0; --i) required.PassThrough(*chain.steps[i - 1].op);
    const Executor& place = *ExecutorOf(bound);
    const bool fetches = std::exchange(required.fetches, !place.is_remote());
    return MakeTransformNode({Make(*chain.input, required), chain.steps, settings.threads, fetches},
                             place);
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
  bool sharded;
  const ExecutorPtr& executor;
};

}  // namespace

NodePtr Lower(const Bound& root, const Settings& settings, bool sharded,
              const ExecutorPtr& executor, bool fetches) {
  return NodeMaker{settings, sharded, executor}.Make(
      root, {.ordering = settings.ordering, .fetches = fetches});
}

SourceStep SourceStepFor(const Bound& read, uint64_t seed, const ScanVariant& variant) {
  // A shuffle's key has its seed, on which ranks agree even where the plans' seeds differ.
  return {read.scan->With(variant),       read.id,
          read.read->facts().errors,      Hash(HashText("source"), read.ordinal),
          variant.shuffle_key ? 0 : seed, variant};
}

SegmentStep SegmentStepFor(const Bound& apply, uint64_t seed) {
  return {apply.op, apply.id, Hash(HashText("function"), seed, apply.ordinal), apply.keep,
          apply.count_is_promised};
}

OperatorChain ChainEndingAt(const Bound& last, uint64_t seed) {
  OperatorChain chain{.input = &last};
  for (; chain.input->op && !chain.input->is_in_source; chain.input = chain.input->inputs.data()) {
    chain.bounds.push_back(chain.input);
  }
  std::ranges::reverse(chain.bounds);
  for (const Bound* bound : chain.bounds) chain.steps.push_back(SegmentStepFor(*bound, seed));
  return chain;
}

}  // namespace feedrail::internal
