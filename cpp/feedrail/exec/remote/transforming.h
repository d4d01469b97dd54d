#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "feedrail/exec/remote/cluster.h"
#include "feedrail/exec/scan/source_node.h"

namespace feedrail::internal {

struct RemoteTransform {
  Remote remote;
  NodePtr input;
  std::vector<SegmentStep> steps;
  bool fetches = true;  ///< False leaves the output away.
};

/// Makes the input's blocks ready to be transformed, before any of their results are looked at.
using OpenChunks = std::function<StreamPtr(StreamPtr)>;

/// The blocks that the steps' segments would give on threads, in the same order.
Result<StreamPtr> TransformOnCluster(const RemoteTransform& transform, const CursorPtr& state,
                                     const OpenChunks& open_chunks, const StreamContext& context);

}  // namespace feedrail::internal
