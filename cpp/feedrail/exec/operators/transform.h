#pragma once

#include <string>
#include <vector>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/exec/scan/source_node.h"
#include "feedrail/operators/segment.h"

namespace feedrail::internal {

/// Cuts consecutive per-block operators into the segments that run fused. A class, or a function
/// with its own concurrency, shares its segment with native operators only.
std::vector<std::vector<SegmentStep>> Fuse(const std::vector<SegmentStep>& steps);

/// Applies the steps to each block of `input`, in parallel.
///
/// A chunk is the output for one input block, and a state is the input's cursor. Neither depends
/// on how the steps are fused, so a loader state outlives a change of `concurrency` or `compute`.
NodePtr MakeTransformNode(NodePtr input, const std::vector<SegmentStep>& steps, int threads,
                          const Placement& placement);

}  // namespace feedrail::internal
