#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/exec/scan/read_ahead.h"
#include "feedrail/operators/segment.h"

namespace feedrail::internal {

/// How a shuffle further on wants a source's splits.
struct SplitOrder {
  std::optional<uint64_t> key;  ///< Permute them with this key, anew in each epoch.
  int lanes = 1;                ///< Take a block from each of this many in turn.
};

struct Remote;

/// Where a node's work is done, and where its rows are wanted.
struct Placement {
  std::shared_ptr<const Remote> remote;  ///< Null for this process.
  bool leaves_rows_away = false;
};

/// What a source's node offers the operators that could run in its tasks.
class ReadingNode : public Node {
 public:
  virtual bool reads_on_cluster() const = 0;

  /// The splits, whole or not, that `cursor` has left.
  virtual Result<int64_t> CountParts(const CursorPtr& cursor) const = 0;

  /// Like Open, on a cluster, with each block's `results` from the steps.
  virtual Result<StreamPtr> OpenThrough(const std::vector<SegmentStep>& steps, bool fetches,
                                        const CursorPtr& cursor,
                                        const StreamContext& context) const = 0;
};

/// Reads a source. The epoch's row sequence is its splits, in order or permuted, end to end.
///
/// Cursor: values [partial, lanes, (position, row, end position, end row)...]. The quadruples are
/// ranges of that sequence, a position being a split's place in it. The first `lanes` are parts
/// being read, in the order of their turns. The next block has `partial` rows, unless that is 0.
NodePtr MakeSourceNode(SourceStep step, SplitOrder order, BlockShape shape, Placement placement);

}  // namespace feedrail::internal
