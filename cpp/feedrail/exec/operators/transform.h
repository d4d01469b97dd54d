#pragma once

#include "feedrail/exec/runtime/executor.h"

namespace feedrail::internal {

/// Has the executor apply per-block operators to each block of the input.
///
/// A chunk is the output for one input block, and a state is the input's cursor. Neither depends
/// on how the steps are fused, so a loader state outlives a change of `concurrency` or `compute`.
/// With `may_make_up`, repeats take the place of skipped rows wherever counts must be equal. They
/// count towards `op`.
NodePtr MakeTransformNode(TransformWork work, const Executor& executor, int op, bool may_make_up);

}  // namespace feedrail::internal
