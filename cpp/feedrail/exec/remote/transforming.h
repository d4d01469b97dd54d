#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "feedrail/exec/remote/cluster.h"
#include "feedrail/exec/runtime/executor.h"

namespace feedrail::internal {

/// The blocks that the steps' segments would give on threads, in the same order. If `executor` also
/// reads the input, the first steps may run in its reading tasks.
Result<StreamPtr> TransformOnCluster(const Cluster& cluster, const Executor& executor,
                                     const TransformWork& transform, const CursorPtr& state,
                                     const OpenChunks& open_chunks, const StreamContext& context);

}  // namespace feedrail::internal
