#pragma once

// The steps of Compile that a cluster's workers take too.

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/plan/bound.h"

namespace feedrail::internal {

Result<Plan> PlanFor(const Plan& plan, Purpose purpose);

/// Rewrites the plan, and makes the scan of each of its sources.
Result<BoundPlan> PrepareScans(const Plan& plan, const Settings& settings,
                               const Cancellation& cancellation);

}  // namespace feedrail::internal
