#pragma once

#include "feedrail/exec/runtime/executor.h"

namespace feedrail::internal {

/// Runs each fused segment as a parallel stage: native work on the run's pool, and each function
/// on threads of its own.
Transformer SegmentsOnThreads(const TransformWork& work);

}  // namespace feedrail::internal
