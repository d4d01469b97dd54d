#pragma once

#include <memory>
#include <vector>

#include "feedrail/exec/remote/cluster.h"
#include "feedrail/exec/scan/split_feed.h"

namespace feedrail::internal {

/// Like ReadAhead, on the workers. They also cut the blocks to their shape.
std::unique_ptr<SplitFeed> ReadOnCluster(Cluster cluster, ReadWork work,
                                         const StreamContext& context);

}  // namespace feedrail::internal
