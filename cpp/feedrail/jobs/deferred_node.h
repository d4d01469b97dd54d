#pragma once

#include <memory>

#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/formats/memory/row_source.h"

namespace feedrail::internal {

/// Stands for the node of a source that is made only once its rows are needed, since that may take
/// a pass over the step's input. The source is read in this process, on either back end.
class DeferredNode : public Node {
 public:
  /// Reading counts towards operator `reader`.
  DeferredNode(const Lowering& lowering, int reader);

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override;
  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const final;
  Result<Spot> Find(const CursorPtr& cursor, int64_t row, const StreamContext& context) const final;
  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override;

  /// Only the source's node can tell, so the other methods ask it.
  bool Accepts(const Cursor& /*cursor*/) const final { return true; }

 protected:
  /// The node for the context's epoch. Unless `reads`, it only counts and shares out rows.
  virtual Result<NodePtr> NodeFor(const StreamContext& context, bool reads) const = 0;

  Result<NodePtr> NodeOver(const OpenSource& open) const;

  /// The step's input, after the rewrites.
  const Bound& input() const { return input_; }
  const Settings& settings() const { return settings_; }

 private:
  Result<NodePtr> Accepting(const Cursors& cursors, const StreamContext& context, bool reads) const;

  std::vector<Plan> plans_;  ///< What `input_` refers to.
  Bound input_;
  Settings settings_;
  BlockRequirements required_;
  int op_;
  int reader_;
  uint64_t position_key_;
};

}  // namespace feedrail::internal
