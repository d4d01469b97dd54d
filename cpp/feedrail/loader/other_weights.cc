#include "feedrail/loader/other_weights.h"

#include <algorithm>

namespace feedrail::internal {
namespace {

/// Whether a mix gives the same rows under both, in the end.
bool ReadsSameRows(const MixSchedule& a, const MixSchedule& b) {
  return !CutsDatasetShort(a) && !CutsDatasetShort(b) &&
         std::ranges::equal(a.back().weights, b.back().weights,
                            [](double x, double y) { return (x > 0) == (y > 0); });
}

}  // namespace

Result<OtherWeights::Compiled> OtherWeights::AsSaved(const std::vector<MixHistory>& stored,
                                                     const Compiled& own) {
  if (stored == own->mixes) return own;
  const OrderingPolicy* ordering = own->settings.ordering;
  for (const Compiled& known : compiled_) {
    if (known->mixes == stored && known->settings.ordering == ordering) return known;
  }
  const Result<Plan> plan = WithMixWeights(plan_, stored);
  if (!plan.ok()) return own;
  ARROW_ASSIGN_OR_RAISE(Compiled other, Compile(*plan, cancellation_, Purpose::kRows, ordering));
  return compiled_.emplace_back(std::move(other));
}

Result<OtherWeights::Compiled> OtherWeights::ToFinish(const Checkpoint& state,
                                                      const Compiled& saved, const Compiled& own) {
  const auto in_force = [](const MixHistory& history) { return history.back(); };
  const auto [then, now] = std::ranges::mismatch(saved->mixes, own->mixes, {}, in_force, in_force);
  if (then == saved->mixes.end()) return state.begun ? saved : nullptr;
  if (!are_allowed_) {
    return Status::Invalid(
        "the loader state is from another plan: a mix had the weights '",
        ScheduleText(then->back()), "' and has '", ScheduleText(now->back()),
        "'. Pass allow=['weights'] to have each dataset go on where it was, under the new ones.");
  }
  if (!state.begun) return nullptr;
  if (!saved->settings.ordering->draws_pieces) {
    return Status::Invalid(
        "an epoch that Feedrail 0.1.0 began cannot change its weights. Finish it with the same "
        "ones, or start the epoch afresh.");
  }
  ARROW_RETURN_NOT_OK(CheckShardsStayEqual(state, *saved, *own));
  std::vector<MixHistory> histories = saved->mixes;
  for (size_t i = 0; i < histories.size(); ++i) histories[i].push_back(own->mixes[i].back());
  return AsSaved(histories, own);
}

/// A rank's number of rows was fixed when the epoch began.
Status OtherWeights::CheckShardsStayEqual(const Checkpoint& state, const Executable& saved,
                                          const Executable& own) const {
  if (!own.has_equal_shards || own.rows_per_rank || own.is_dealt_at_end ||
      !own.IsShared(state.rank))
    return {};
  for (size_t i = 0; const PlanNode* mix : MixesOf(plan_)) {
    const MixSchedule& then = saved.mixes[i].back();
    const MixSchedule& now = own.mixes[i++].back();
    if (then == now || ReadsSameRows(then, now) ||
        (NeverRunsOut(then, mix->inputs) && NeverRunsOut(now, mix->inputs))) {
      continue;
    }
    return Status::Invalid(
        "a weight that goes to or from 0 changes the number of rows in a mix that ends, and equal "
        "shards fixed that when the epoch began. Change it between epochs, or use datasets that "
        "repeat(), rows_per_rank or remainder='keep'.");
  }
  return {};
}

}  // namespace feedrail::internal
