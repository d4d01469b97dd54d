#include <arrow/type.h>

#include "feedrail/operators/expression.h"
#include "feedrail/plan/rewrite/rewrite.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {

void PushPredicatesDown(Bound& bound, std::vector<Predicate> predicates) {
  // A split that cannot be moved into the scan stage numbers the rows as they arrive.
  const bool numbers_rows =
      bound.as<SplitOptions>() != nullptr &&
      bound.Any([](const Bound& below) { return below.step().properties().picks_by_position; });
  if (numbers_rows || (bound.read != nullptr && !bound.schema)) predicates.clear();
  for (Predicate& predicate : predicates) {
    std::map<std::string, std::string> inputs;
    for (const auto& [name, output] : predicate.columns) {
      const std::optional<std::string> input = bound.step().PredicateInput(output);
      if (input) inputs.emplace(name, *input);
    }
    predicate.columns = std::move(inputs);
  }
  std::erase_if(predicates, [](const Predicate& each) { return each.columns.empty(); });

  if (const auto* filter = bound.as<FilterOptions>(); filter != nullptr && bound.schema) {
    Predicate& added = predicates.emplace_back(Predicate{filter->expr.get(), bound.schema, {}});
    for (const arrow::FieldRef& ref : arrow::compute::FieldsInExpression(*filter->expr)) {
      if (ref.IsName()) added.columns.emplace(*ref.name(), *ref.name());
    }
  }
  for (Bound& input : bound.inputs) PushPredicatesDown(input, predicates);
  if (bound.read != nullptr) bound.scan_plan.predicates = std::move(predicates);
}

}  // namespace feedrail::internal
