#include <algorithm>

#include "feedrail/operators/expression.h"
#include "feedrail/operators/key_split.h"
#include "feedrail/plan/plan.h"
#include "feedrail/plan/random_access.h"

namespace feedrail::internal {
namespace {

/// What a key column is called in a step's input. A step that computes it is taken to keep its
/// name.
std::string KeyNameBefore(const PlanNode& node, const std::string& name) {
  const auto* added = node.as<WithColumnOptions>();
  if (added != nullptr && added->name == name) {
    const arrow::FieldRef* copied = added->expr->field_ref();
    if (copied != nullptr && copied->IsName()) return *copied->name();
  }
  return node.step ? node.step->PredicateInput(name).value_or(name) : name;
}

/// The most splits with this seed and these keys that any of the rows have been through. Other
/// splits do not count, so that they cannot move a key to another side than it has elsewhere.
int EarlierKeySplits(const std::vector<Plan>& inputs, const std::vector<std::string>& by,
                     uint64_t seed) {
  int most = 0;
  for (const Plan& input : inputs) {
    const PlanNode& node = input.root();
    const auto* split = node.as<KeySplitOptions>();
    const bool is_alike = split != nullptr && split->seed == seed && split->by == by;
    std::vector<std::string> before = by;
    for (std::string& name : before) name = KeyNameBefore(node, name);
    const CacheOpener* cache = CacheOpener::Of(node.as<SourceOptions>());
    const std::vector<Plan> below = cache != nullptr ? std::vector{cache->plan} : node.inputs;
    most = std::max(most, EarlierKeySplits(below, before, seed) + (is_alike ? 1 : 0));
  }
  return most;
}

Result<StepPtr> MakeKeySplit(KeySplitOptions& options, PlanDraft& draft) {
  ARROW_RETURN_NOT_OK(SettleSplit(options.test_share, options.seed, draft.scope.options));
  if (options.by.empty()) return Status::Invalid("by must name at least one column.");
  return MakeKeySplitFilter(options, EarlierKeySplits(draft.inputs, options.by, *options.seed));
}

}  // namespace

void Visit(Fields& field, KeySplitOptions& x) {
  field("by", x.by);
  field("test_size", x.test_share);
  field("seed", x.seed);
  field("is_test", x.is_test);
}

FEEDRAIL_REGISTER(StepType, kKeySplitStep,
                  StepType::MadeBy<KeySplitOptions, MakeKeySplit>("train_test_split_by"));

}  // namespace feedrail::internal
