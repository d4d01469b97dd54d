#include "feedrail/jobs/deferred_node.h"

#include "feedrail/exec/compile/local_executor.h"

namespace feedrail::internal {

DeferredNode::DeferredNode(const Lowering& lowering, int reader)
    : plans_(lowering.bound.node->inputs),
      input_(lowering.bound.inputs[0]),
      settings_(lowering.settings),
      required_(lowering.required),
      op_(lowering.bound.id),
      reader_(reader),
      position_key_(lowering.Key(0)) {
  required_.window_rows = 0;  // A later shuffle has no reason to ask for another order.
}

Result<StreamPtr> DeferredNode::Open(const CursorPtr& cursor, const StreamContext& context) const {
  ARROW_ASSIGN_OR_RAISE(const NodePtr node, Accepting({cursor}, context, true));
  // The stream keeps the node, which another epoch's may replace meanwhile.
  const auto pass = [node, op = op_, counts = reader_ != op_](const Block& block,
                                                              const StreamContext& passing) {
    if (counts) CountPassing(passing, op, block);
    return Status();
  };
  return MakePassThroughNode(node, pass)->Open(cursor, context);
}

Result<Cursors> DeferredNode::Reshard(const Cursors& cursors, ShardAssigner& assigner,
                                      const StreamContext& context) const {
  ARROW_ASSIGN_OR_RAISE(const NodePtr node, Accepting(cursors, context, false));
  return node->Reshard(cursors, assigner, context);
}

Result<Spot> DeferredNode::Find(const CursorPtr& cursor, int64_t row,
                                const StreamContext& context) const {
  ARROW_ASSIGN_OR_RAISE(const NodePtr node, Accepting({cursor}, context, true));
  return node->Find(cursor, row, context);
}

Result<int64_t> DeferredNode::Count(const CursorPtr& cursor, const StreamContext& context) const {
  ARROW_ASSIGN_OR_RAISE(const NodePtr node, Accepting({cursor}, context, false));
  return node->Count(cursor, context);
}

Result<NodePtr> DeferredNode::Accepting(const Cursors& cursors, const StreamContext& context,
                                        bool reads) const {
  ARROW_ASSIGN_OR_RAISE(NodePtr node, NodeFor(context, reads));
  for (const CursorPtr& cursor : cursors) {
    if (node->Accepts(cursor)) continue;
    return Status::Invalid(
        "the loader's state does not fit the rows of shuffle(window='all'): it is damaged, or a "
        "function before the shuffle gives other rows than it did. Start the epoch afresh.");
  }
  return node;
}

Result<NodePtr> DeferredNode::NodeOver(const OpenSource& open) const {
  const Cancellation never;
  const OpenContext context{.cancellation = &never, .ordering = settings_.ordering};
  ARROW_ASSIGN_OR_RAISE(const SourcePtr source, open(context));
  const SourceInfo& info = source->info();
  ARROW_ASSIGN_OR_RAISE(
      const auto scan,
      Scan::Make({.source = source, .schema = info.schema, .ordering = settings_.ordering}, {},
                 context));
  const ScanVariant variant{.block_bytes = required_.BlockBytes()};
  return MakePieceNode(
      {.step = {scan->With(variant), reader_, {}, position_key_, 0, variant},
       .shape = required_.PieceShape({info.estimated_rows, info.estimated_row_bytes}, false, false),
       .executor = LocalExecutor()});
}

}  // namespace feedrail::internal
