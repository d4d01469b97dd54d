#pragma once

#include <vector>

#include "feedrail/exec/runtime/executor.h"
#include "feedrail/exec/scan/split_feed.h"
#include "feedrail/plan/bound.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {

/// Turns a rewritten plan into nodes. With `fetches` false, the last one may leave its rows where
/// they were made.
NodePtr Lower(const Bound& root, const Settings& settings, const std::optional<Sharding>& sharding,
              const ExecutorPtr& executor, bool fetches);

/// Whether the scan stage does all of a step. A limit that it knows of still counts down in a node.
inline bool NeedsNoNode(const Bound& bound) {
  return bound.is_in_source && bound.as<LimitOptions>() == nullptr;
}

SourceStep SourceStepFor(const Bound& read, uint64_t seed, const ScanVariant& variant);
SegmentStep SegmentStepFor(const Bound& apply, uint64_t seed);

/// Consecutive per-block operators, first to last, and the step before them. A function whose
/// batches are filled begins a chain.
struct OperatorChain {
  const Bound* input = nullptr;
  std::vector<const Bound*> bounds;
  std::vector<SegmentStep> steps;
};
OperatorChain ChainEndingAt(const Bound& last, uint64_t seed, const OrderingPolicy& ordering);

}  // namespace feedrail::internal
