#include "feedrail/plan/plan.h"

#include <arrow/util/string.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "feedrail/core/printable.h"
#include "feedrail/operators/projection.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

constexpr std::array kRemainderNames = {"drop", "pad", "keep"};

Result<Sharding> MergeShardings(Sharding a, const Sharding& b) {
  if (std::tie(a.rank, a.world, a.remainder, a.streams) !=
      std::tie(b.rank, b.world, b.remainder, b.streams)) {
    return Status::Invalid(
        "the datasets are sharded in different ways. Combine them first, then call shard() once.");
  }
  if (a.rows_per_rank && b.rows_per_rank) {
    a.rows_per_rank = *a.rows_per_rank + std::min(*b.rows_per_rank, INT64_MAX - *a.rows_per_rank);
  }
  return a;
}

/// Of each option, the first that is set counts.
Result<PlanScope> MergeScopes(const std::vector<Plan>& plans) {
  PlanScope merged;
  int64_t with_rows_per_rank = 0;
  for (const Plan& plan : plans) {
    const auto& [options, sharding, shuffles, is_bucketed] = plan.scope();
    merged.is_bucketed = is_bucketed;
    if (is_bucketed != plans[0].scope().is_bucketed) {
      return Status::Invalid(
          "only some of the datasets are bucketed. Combine them first, then call bucket().");
    }
    merged.options = merged.options.Over(options);
    merged.shuffles = merged.shuffles || shuffles;
    if (!sharding) continue;
    with_rows_per_rank += sharding->rows_per_rank ? 1 : 0;
    ARROW_ASSIGN_OR_RAISE(
        merged.sharding, merged.sharding ? MergeShardings(*merged.sharding, *sharding) : *sharding);
  }
  if (with_rows_per_rank != 0 && with_rows_per_rank != std::ssize(plans)) {
    return Status::Invalid(
        "only some of the datasets have rows_per_rank. Combine them first, then call shard().");
  }
  return merged;
}

/// The steps that need not look into a row, and so can take a batch for one.
constexpr std::array kStepsOnBatches = {&kShardStep,   &kOptionsStep, &kMaskStep,  &kSelectStep,
                                        &kDropStep,    &kRenameStep,  &kLimitStep, &kRepeatStep,
                                        &kShuffleStep, &kUnionStep,   &kMixStep};

Result<StepPtr> SetSharding(Sharding& sharding, PlanDraft& draft) {
  if (draft.scope.sharding) {
    return Status::Invalid("the dataset is already sharded. Call shard() once.");
  }
  if (sharding.rank.has_value() != sharding.world.has_value()) {
    return Status::Invalid("pass both rank and world_size, or neither.");
  }
  if (sharding.rank && (*sharding.rank < 0 || *sharding.rank >= *sharding.world)) {
    return Status::Invalid("rank must be from 0 to world_size - 1, but rank is ", *sharding.rank,
                           " and world_size ", *sharding.world, ".");
  }
  if (sharding.rows_per_rank.value_or(0) < 0) {
    return Status::Invalid("rows_per_rank must not be negative: ", *sharding.rows_per_rank);
  }
  if (sharding.streams && sharding.world && *sharding.streams % *sharding.world != 0) {
    return Status::Invalid("world_size must divide streams, but world_size is ", *sharding.world,
                           " and streams ", *sharding.streams, ".");
  }
  if (const std::optional<std::string> column = std::exchange(sharding.mask_column, {})) {
    ARROW_ASSIGN_OR_RAISE(draft.inputs.at(0),
                          draft.inputs[0].Then(kMaskStep, MaskOptions{*column}));
  }
  draft.scope.sharding = sharding;
  return nullptr;
}

Result<StepPtr> SetPlanOptions(PlanOptions& options, PlanDraft& draft) {
  draft.scope.options = options.Over(draft.scope.options);
  return nullptr;
}

}  // namespace

void Visit(Fields& field, Sharding& x) {
  field("rank", x.rank);
  field("world_size", x.world, {.least = 1, .most = int64_t{1} << 31});
  field("remainder", x.remainder, {.choices = {"drop", "pad", "keep"}});
  field("rows_per_rank", x.rows_per_rank);
  field("streams", x.streams, {.least = 1, .most = int64_t{1} << 20});
  field("mask_column", x.mask_column);
}

FEEDRAIL_REGISTER(StepType, kShardStep, StepType::MadeBy<Sharding, SetSharding>("shard"));
FEEDRAIL_REGISTER(StepType, kOptionsStep,
                  StepType::MadeBy<PlanOptions, SetPlanOptions>("with_options"));

std::string Sharding::Describe() const {
  return std::string("shard(remainder='") + kRemainderNames.at(static_cast<size_t>(remainder)) +
         (rows_per_rank ? "', rows_per_rank" : "'") +
         (streams ? ", streams=" + std::to_string(*streams) : "") + ")";
}

Result<Plan> Plan::Make(const StepType& type, std::any options, std::vector<Plan> inputs) {
  ARROW_RETURN_NOT_OK(Fields::Write([&](Fields& field) { type.visit(field, options); }));
  const auto node = std::make_shared<PlanNode>();
  const bool had_one_input = inputs.size() == 1;
  if (had_one_input) node->scope = inputs[0].scope();
  if (node->scope.is_bucketed && std::ranges::count(kStepsOnBatches, &type) == 0) {
    return Status::Invalid(
        "this step cannot follow bucket(), whose batches it would break up. Put it before "
        "bucket(), or do its work in collate_fn, which gets each batch.");
  }
  node->inputs = std::move(inputs);
  ARROW_ASSIGN_OR_RAISE(node->step, type.make(options, *node));
  if (!had_one_input || node->inputs.size() != 1) {
    ARROW_ASSIGN_OR_RAISE(node->scope, MergeScopes(node->inputs));
  }
  node->type = &type;
  node->options = std::move(options);
  return Plan(node);
}

Result<Plan> Plan::Make(std::string_view name, const Arguments& arguments,
                        std::vector<Plan> inputs) {
  const auto& types = Registry<StepType>::All();
  const auto found = std::ranges::find(types, name, &StepType::name);
  if (found == types.end()) return Status::Invalid("there is no step '", name, "'.");
  const StepType& type = **found;
  std::any options = type.new_options();
  ARROW_RETURN_NOT_OK(Fields::Read(arguments, [&](Fields& field) { type.visit(field, options); }));
  return Make(type, std::move(options), std::move(inputs));
}

Plan Plan::KeepingRemainder() const {
  if (!scope().sharding || scope().sharding->rows_per_rank) return *this;
  const auto node = std::make_shared<PlanNode>(*root_);
  node->scope.sharding->remainder = Remainder::kKeep;
  return Plan(node);
}

Plan Plan::On(std::shared_ptr<const Executor> executor) const {
  Plan plan = *this;
  plan.executor_ = std::move(executor);
  return plan;
}

const PlanScope& Plan::scope() const { return root_->scope; }

void PlanNode::VisitOptions(Fields& field) const {
  std::any copy = options;
  type->visit(field, copy);
}

std::string PlanNode::Show() const {
  // Arrow gives each value of an expression's set a line.
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kLayout = {
      {{"[\n  ", "["}, {",\n  ", ", "}, {"...\n  ", "..., "}, {"\n]", "]"}}};
  std::string text = step->Describe();
  for (const auto& [lines, flat] : kLayout) {
    while (auto replaced = arrow::internal::Replace(text, lines, flat)) text = *std::move(replaced);
  }
  return Printable(text);
}

}  // namespace feedrail::internal
