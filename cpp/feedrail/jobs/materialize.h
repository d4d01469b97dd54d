#pragma once

#include "feedrail/jobs/drain.h"
#include "feedrail/plan/read.h"

namespace feedrail::internal {

/// Runs the plan and returns a source of its rows. Those beyond three quarters of the memory
/// limit go to a temporary file that has no name, so that it cannot outlive the process.
Result<SourceOptions> Materialize(const Job& job);

}  // namespace feedrail::internal
