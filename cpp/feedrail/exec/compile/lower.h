#pragma once

#include <vector>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/exec/scan/scan.h"
#include "feedrail/exec/scan/source_node.h"
#include "feedrail/operators/segment.h"
#include "feedrail/plan/bound.h"

namespace feedrail::internal {

/// Turns a rewritten plan into nodes, and chooses the sizes of their blocks and windows. These
/// follow from the plan and its data alone, and are part of the ordering (see OrderingPolicy).
NodePtr Lower(const Bound& root, const Settings& settings, bool sharded,
              const Placement& placement);

/// A guess at a step's output that takes every function to keep its rows as they are.
struct Size {
  int64_t rows = 0;  ///< Each is 0 if unknown.
  int64_t row_bytes = 0;
  int columns = 0;
};
Size Estimate(const Bound& bound);

SourceStep SourceStepFor(const Bound& read, uint64_t seed, SourceVariant variant);

SegmentStep StepFor(const Bound& apply, uint64_t seed);

/// Consecutive per-block operators, first to last, and the step before them.
struct Chain {
  const Bound* input = nullptr;
  std::vector<const Bound*> bounds;
  std::vector<SegmentStep> steps;
};
Chain ChainEndingAt(const Bound& last, uint64_t seed);

/// The rows that a Split step keeps.
Sample SampleFor(const Bound& split);

}  // namespace feedrail::internal
