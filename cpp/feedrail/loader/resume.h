#pragma once

#include <vector>

#include "feedrail/loader/checkpoint.h"

namespace feedrail::internal {

/// The epoch that the states resume. Fails unless they are one state, or one for each rank of a
/// single moment of one job.
Result<int64_t> EpochOf(const std::vector<Checkpoint>& states);

/// What that epoch has to be finished with. Null if no rank has begun it.
std::shared_ptr<const Executable> PlanOf(const std::vector<Checkpoint>& states);

/// Fails, with the reason, if `rank` cannot resume from the states.
Status CheckResumable(const std::vector<Checkpoint>& states, Rank rank);

/// Where `rank` goes on from, given the states of an earlier job. `context` is for their epoch.
Result<Checkpoint> Resume(const std::vector<Checkpoint>& states, Rank rank, const Executable& plan,
                          const StreamContext& context);

}  // namespace feedrail::internal
