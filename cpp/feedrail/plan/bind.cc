#include <arrow/type.h>

#include <map>

#include "feedrail/core/cast.h"
#include "feedrail/core/printable.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/parquet/annotations.h"
#include "feedrail/plan/bound.h"
#include "feedrail/plan/random_access.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

class Binder {
 public:
  Binder(const Settings& settings, const Cancellation& cancellation, BoundPlan& plan)
      : settings_(settings), cancellation_(cancellation), plan_(plan) {}

  Status Bind(Bound& bound) {
    for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(Bind(input));
    const StepPtr& step = bound.node->step;
    OperatorInfo info = step->info();
    bound.op = std::dynamic_pointer_cast<const Operator>(step);
    bound.read = dynamic_cast<const ReadStep*>(step.get());
    SchemaPtr input;
    if (bound.read != nullptr) {
      ARROW_ASSIGN_OR_RAISE(bound.opened, bound.read->Get(settings_, cancellation_));
      const SourceInfo& source = bound.opened.source->info();
      input = bound.opened.schema;
      info.splits = source.num_splits;
      plan_.files_fingerprint = Hash(plan_.files_fingerprint, source.fingerprint);
      if (source.content) plan_.contents.push_back(source.content);
    } else if (bound.op) {
      input = bound.inputs[0].schema;
    } else {
      ARROW_RETURN_NOT_OK(WithContext(CommonInput(bound).Value(&input), info.name));
    }
    ARROW_ASSIGN_OR_RAISE(bound.schema, step->OutputSchema(input));
    const bool is_by_type = bound.read == nullptr && info.kind != OperatorInfo::Kind::kFunction;
    bound.ordinal = seen_[{info.kind, is_by_type ? bound.node->type->name : ""}]++;
    bound.id = static_cast<int>(plan_.operators.size());
    info.name = Printable(info.name);
    plan_.operators.push_back(std::move(info));
    return {};
  }

 private:
  /// An input with no rows and no columns, such as an empty file, goes with any other.
  Result<SchemaPtr> CommonInput(const Bound& bound) const {
    std::vector<SchemaPtr> schemas;
    schemas.reserve(bound.inputs.size());
    for (const Bound& input : bound.inputs) schemas.push_back(input.schema);
    ARROW_RETURN_NOT_OK(pq::CheckClassNames(schemas, settings_.limits));
    SchemaPtr common;
    for (const SchemaPtr& schema : schemas) {
      if (!schema) return nullptr;
      if (!common || common->num_fields() == 0) common = schema;
      if (schema->num_fields() == 0) continue;
      ARROW_ASSIGN_OR_RAISE(common, CommonSchema(common, schema));
    }
    return common;
  }

  const Settings& settings_;
  const Cancellation& cancellation_;
  BoundPlan& plan_;
  std::map<std::pair<OperatorInfo::Kind, std::string_view>, int> seen_;
};

int SplitsBelow(const Bound& bound) {
  int most = 0;
  for (const Bound& input : bound.inputs) {
    most = std::max(most, SplitsBelow(input) + (input.as<SplitOptions>() != nullptr ? 1 : 0));
  }
  return most;
}

}  // namespace

Result<BoundPlan> Bind(Bound root, const Settings& settings, const Cancellation& cancellation) {
  BoundPlan plan{.root = std::move(root)};
  ARROW_RETURN_NOT_OK(Binder(settings, cancellation, plan).Bind(plan.root));
  return plan;
}

bool RunsUserCode(const Bound& bound) {
  return bound.Any([](const Bound& each) { return each.node->step->info().runs_user_code; });
}

bool IsAnyShuffle(const Bound& bound) {
  return bound.as<ShuffleStepOptions>() != nullptr || bound.as<PermuteOptions>() != nullptr;
}

bool VariesByEpoch(const Bound& bound) {
  return RunsUserCode(bound) ||
         bound.Any([](const Bound& each) { return each.node->step->properties().draws_order; });
}

SplitSide SideOf(const Bound& split) {
  // A split of a split must draw afresh, even with the same seed.
  const SplitOptions& options = *split.as<SplitOptions>();
  return {Hash(HashText("split"), *options.seed, SplitsBelow(split)), options.test_share,
          options.is_test};
}

}  // namespace feedrail::internal
