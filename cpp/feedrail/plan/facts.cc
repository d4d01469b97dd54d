#include "feedrail/plan/facts.h"

#include <algorithm>

#include "feedrail/plan/random_access.h"
#include "feedrail/plan/rewrite/rewrite.h"
#include "feedrail/plan/sequences.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

bool IsCountedByLengths(const Plan& plan) {
  const PlanNode& node = plan.root();
  if (RepeatsWithoutLimit(plan)) return false;
  return node.type == &kPackStep || node.type == &kBucketStep ||
         std::ranges::any_of(node.inputs, IsCountedByLengths);
}

bool HasUncountedRows(const Plan& plan) {
  const PlanNode& node = plan.root();
  if (node.inputs.empty()) return node.step && node.step->info().runs_user_code;
  return (node.step && node.step->properties().count > CountEffect::kComputable) ||
         std::ranges::any_of(node.inputs, HasUncountedRows);
}

bool DrawsAnOrder(const Plan& plan) {
  const PlanNode& node = plan.root();
  return (node.step && node.step->properties().draws_order) ||
         std::ranges::any_of(node.inputs, DrawsAnOrder);
}

}  // namespace

std::string Outline(const Plan& plan) {
  Bound tree = TreeOf(plan);
  DecodeLate(tree);
  std::string text;
  for (const Bound* bound = &tree;; bound = bound->inputs.data()) {
    const PlanNode* node = bound->node;
    if (node->inputs.empty()) return node->Show() + text;
    if (node->inputs.size() > 1) {
      return node->Show() + " of " + std::to_string(node->inputs.size()) + " datasets" + text;
    }
    if (node->step || node->type == &kShardStep) {
      text.insert(0, " -> " + (node->step ? node->Show() : "shard"));
    }
  }
}

bool IsEndlessRepeat(const PlanNode& node) {
  const auto* repeat = node.as<RepeatOptions>();
  return repeat != nullptr && !repeat->times;
}

bool IsEndless(const Plan& plan) {
  const PlanNode& node = plan.root();
  const auto* sharding = node.as<Sharding>();
  if (node.as<LimitOptions>() != nullptr || (sharding != nullptr && sharding->rows_per_rank))
    return false;
  return IsEndlessRepeat(node) || std::ranges::any_of(node.inputs, IsEndless);
}

bool RepeatsWithoutLimit(const Plan& plan) {
  const PlanNode& node = plan.root();
  if (node.as<LimitOptions>() != nullptr && node.step) return false;
  return IsEndlessRepeat(node) || std::ranges::any_of(node.inputs, RepeatsWithoutLimit);
}

bool HasSeveralRuns(const Plan& plan) {
  const PlanNode& node = plan.root();
  return node.inputs.size() > 1 || (node.step && node.step->properties().repeats_rows) ||
         std::ranges::any_of(node.inputs, HasSeveralRuns);
}

bool HasLimitPerRank(const Plan& plan) {
  const auto* limit = plan.root().as<LimitOptions>();
  return (limit != nullptr && limit->per_rank && plan.root().step) ||
         std::ranges::any_of(plan.root().inputs, HasLimitPerRank);
}

bool LimitsUncountedRows(const Plan& plan) {
  const PlanNode& node = plan.root();
  return (node.as<LimitOptions>() != nullptr && HasUncountedRows(plan) &&
          !std::ranges::any_of(node.inputs, RepeatsWithoutLimit)) ||
         std::ranges::any_of(node.inputs, LimitsUncountedRows);
}

bool ShardsFollowEachOther(const Plan& plan) {
  return !HasSeveralRuns(plan) && !DrawsAnOrder(plan) && !IsCountedByLengths(plan) &&
         !LimitsUncountedRows(plan);
}

bool IsDealtAtEnd(const Plan& plan) {
  const std::optional<Sharding>& sharding = plan.scope().sharding;
  return sharding && sharding->remainder != Remainder::kKeep && !sharding->rows_per_rank &&
         IsCountedByLengths(plan);
}

std::optional<Sharding> ShardingOfSources(const Plan& plan) {
  return IsDealtAtEnd(plan) ? std::nullopt : plan.scope().sharding;
}

bool ReadsCache(const Plan& plan) {
  return CacheOpener::Of(plan.root().as<SourceOptions>()) != nullptr ||
         std::ranges::any_of(plan.root().inputs, ReadsCache);
}

bool ReadsOnlyWholeCaches(const Plan& plan) {
  const PlanNode& node = plan.root();
  if (node.inputs.empty()) return ReadsCache(plan);
  return node.as<LimitOptions>() == nullptr &&
         std::ranges::all_of(node.inputs, ReadsOnlyWholeCaches);
}

bool IsCheapToPreview(const Plan& plan) {
  const PlanNode& node = plan.root();
  if (CacheOpener::Of(node.as<SourceOptions>()) != nullptr) return false;
  if (node.step && (node.step->info().runs_user_code || node.step->properties().draws_order ||
                    node.step->properties().count > CountEffect::kComputable)) {
    return false;
  }
  return !node.scope.sharding && std::ranges::all_of(node.inputs, IsCheapToPreview);
}

}  // namespace feedrail::internal
