#pragma once

#include "feedrail/exec/runtime/executor.h"

namespace feedrail::internal {

/// Has the executor apply per-block operators to each block of the input.
///
/// A chunk is the output for one input block, and a state is the input's cursor. Neither depends
/// on how the steps are fused, so a loader state outlives a change of `concurrency` or `compute`.
NodePtr MakeTransformNode(TransformWork work, const Executor& executor);

}  // namespace feedrail::internal
