#pragma once

#include <memory>
#include <vector>

#include "feedrail/exec/remote/cluster.h"
#include "feedrail/exec/scan/read_ahead.h"

namespace feedrail::internal {

struct RemoteRead {
  SourceStep step;
  BlockShape shape;
  int64_t first_rows = 0;  ///< Of the first part's first block; see Recutter.
  int64_t parts = 0;       ///< How many there will be.
  int lanes = 1;
  /// Applied in the same task, and none of them expands. With any, a block has its row count and
  /// its `results`, and no columns.
  std::vector<SegmentStep> steps;
  bool fetches = true;  ///< False leaves the rows away.
};

/// Like ReadAhead, on the workers. They also cut the blocks to their shape.
std::unique_ptr<SplitFeed> ReadOnCluster(Cluster cluster, RemoteRead read, NextRange next_part,
                                         const StreamContext& context);

}  // namespace feedrail::internal
