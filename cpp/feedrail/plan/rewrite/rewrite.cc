#include "feedrail/plan/rewrite/rewrite.h"

#include "feedrail/plan/facts.h"
#include "feedrail/plan/fingerprint.h"
#include "feedrail/plan/rewrite/growing_calls.h"

namespace feedrail::internal {
namespace {

/// Removes what only changed the plan's scope.
void DropScopeSteps(Bound& bound) {
  while (!bound.node->step) bound = Bound(std::move(bound.inputs[0]));
  for (Bound& input : bound.inputs) DropScopeSteps(input);
}

}  // namespace

Bound TreeOf(const Plan& plan) {
  Bound bound{.node = &plan.root()};
  for (const Plan& input : plan.root().inputs) bound.inputs.push_back(TreeOf(input));
  return bound;
}

Result<BoundPlan> Rewrite(const Plan& plan, const Settings& settings,
                          const Cancellation& cancellation) {
  const std::optional<Sharding>& sharding = plan.scope().sharding;
  Bound tree = TreeOf(plan);
  DecodeLate(tree);
  DropScopeSteps(tree);
  ShuffleBeforeLookups(tree);
  PickRowsEarly(tree);

  ARROW_ASSIGN_OR_RAISE(BoundPlan bound, Bind(std::move(tree), settings, cancellation));
  ARROW_ASSIGN_OR_RAISE(bound.plan_fingerprint, FingerprintOf(bound.root, sharding, settings.seed));
  bound.released_fingerprint = ReleasedFingerprintOf(bound.root, sharding, settings.seed);

  ShuffleBeforeMaps(bound.root, *settings.ordering, bound.plan_fingerprint);
  PushPredicatesDown(bound.root);
  ARROW_RETURN_NOT_OK(PushColumnsDown(bound.root, std::nullopt));
  ARROW_RETURN_NOT_OK(PushRowsDown(bound.root, ShardingOfSources(plan)));
  StackBeforeShuffles(bound.root);
  SizeCallsByOutput(bound.root, *settings.ordering);
  return bound;
}

}  // namespace feedrail::internal
