#pragma once

#include "feedrail/jobs/drain.h"

namespace feedrail::internal {

/// Runs the plan and returns one that reads its rows. Those beyond three quarters of the memory
/// limit go to a temporary file that has no name, so that it cannot outlive the process.
Result<Plan> Materialize(const Job& job);

}  // namespace feedrail::internal
