#include "feedrail/exec/compile/prepare.h"

#include "feedrail/exec/scan/scan.h"
#include "feedrail/operators/projection.h"
#include "feedrail/plan/rewrite/rewrite.h"
#include "feedrail/storage/session.h"

namespace feedrail::internal {
namespace {

Status MakeScans(Bound& bound, const OpenContext& context) {
  for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(MakeScans(input, context));
  if (bound.read == nullptr) return {};
  return Scan::Make(bound.opened, bound.scan_plan, context).Value(&bound.scan);
}

}  // namespace

Result<Plan> PlanFor(const Plan& plan, Purpose purpose) {
  if (purpose == Purpose::kWrite) return plan.KeepingRemainder();
  // Only its columns tell how many rows a batch has.
  const bool needs_no_columns = purpose == Purpose::kCount && !plan.scope().is_bucketed;
  return needs_no_columns ? plan.Then(kSelectStep, SelectOptions()) : plan;
}

Result<BoundPlan> PrepareScans(const Plan& plan, const Settings& settings,
                               const Cancellation& cancellation) {
  ARROW_ASSIGN_OR_RAISE(BoundPlan bound, Rewrite(plan, settings, cancellation));
  const ScopedSession io(settings.cache, cancellation);
  ARROW_RETURN_NOT_OK(MakeScans(bound.root, {.threads = settings.threads,
                                             .cancellation = &cancellation,
                                             .session = io.get(),
                                             .ordering = settings.ordering}));
  return bound;
}

}  // namespace feedrail::internal
