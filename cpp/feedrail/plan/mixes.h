#pragma once

// The weights of a plan's mixes, which a resume may change.

#include <string>
#include <string_view>
#include <vector>

#include "feedrail/plan/bound.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {

/// The schedules that a mix has had in one epoch, and at the end the one in force. Their numbers
/// are *weightings*. All the mixes of a plan have equally many.
using MixHistory = std::vector<MixSchedule>;

MixHistory HistoryOf(const MixOptions& options);

/// "0: 0.8 0.2; 1000: 0.5 0.5". Loader states hold it.
std::string ScheduleText(const MixSchedule& schedule);

/// Throws for any other text. The numbers are not checked.
MixSchedule ParseSchedule(std::string_view text);

/// Whether a dataset is read for a while and has the weight 0 in the end. How many rows it gives
/// is then left to the draws.
bool CutsDatasetShort(const MixSchedule& schedule);

/// Whether a dataset that repeats for ever has a weight in the end.
bool NeverRunsOut(const MixSchedule& schedule, const std::vector<Plan>& datasets);

/// The steps of the mixes, inputs first. Those before a `shuffle(window="all")` are left out:
/// other weights would give it other rows.
std::vector<const PlanNode*> MixesOf(const Plan& plan);

/// The plan with a history for each of those. Fails if they do not fit.
Result<Plan> WithMixWeights(const Plan& plan, const std::vector<MixHistory>& histories);

/// The number of the mix of which each row becomes one of the plan, or kNoOperator.
int LastMixOf(const Bound& root);

}  // namespace feedrail::internal
