#pragma once

#include "feedrail/plan/bound.h"

namespace feedrail::internal {

/// Lets a map_batches without a batch size take a block in several calls, as its output demands.
/// Blocks that mean something to the user stay whole: those that the user cut, and a dataset that
/// is one small block.
void SizeCallsByOutput(Bound& bound, const OrderingPolicy& ordering);

}  // namespace feedrail::internal
