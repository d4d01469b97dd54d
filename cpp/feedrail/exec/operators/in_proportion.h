#pragma once

#include "feedrail/exec/operators/stream_operator.h"

namespace feedrail::internal {

/// A union under a shuffle. Its inputs take turns, so that all get through their sources at the
/// same pace, whatever their filters leave, and each window holds its share of every one.
NodePtr LowerInProportion(const Lowering& lowering);

}  // namespace feedrail::internal
