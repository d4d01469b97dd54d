#pragma once

#include <optional>
#include <vector>

#include "feedrail/exec/runtime/executor.h"
#include "feedrail/exec/scan/split_feed.h"

namespace feedrail::internal {

/// How a shuffle further on wants a source's splits.
struct SplitOrder {
  std::optional<uint64_t> key;  ///< Permute them with this key, anew in each epoch.
  int interleave = 1;           ///< Take a block from each of this many in turn.
};

/// What a source's node offers the operators that could run in its tasks.
class ReadingNode : public Node {
 public:
  virtual const Executor& executor() const = 0;

  /// The splits, whole or not, that `cursor` has left.
  virtual int64_t CountParts(const CursorPtr& cursor) const = 0;

  /// Like Open, with ReadWork's `steps` and `fetches`.
  virtual Result<StreamPtr> OpenThrough(const std::vector<SegmentStep>& steps, bool fetches,
                                        const CursorPtr& cursor,
                                        const StreamContext& context) const = 0;
};

/// Reads a source. The epoch's row sequence is its splits, in order or permuted, end to end.
NodePtr MakeSourceNode(SourceStep step, SplitOrder order, BlockShape shape, ExecutorPtr executor,
                       bool fetches);

}  // namespace feedrail::internal
