#include <arrow/compute/expression.h>
#include <arrow/type.h>

#include <algorithm>
#include <map>

#include "feedrail/formats/pruning.h"
#include "feedrail/operators/expression.h"
#include "feedrail/plan/bound.h"
#include "feedrail/storage/session.h"

namespace feedrail::internal {
namespace {

/// A filter on its way to the sources.
struct Predicate {
  const arrow::compute::Expression* expression;
  SchemaPtr schema;  ///< Of the rows that it filters.
  /// What its columns are called here, for those that reach it unchanged.
  std::map<std::string, std::string> columns;
};

bool HasLimit(const Bound& bound) {
  return bound.as<step::Limit>() != nullptr || std::ranges::any_of(bound.inputs, HasLimit);
}

/// Whether leaving out some of a stream step's input leaves out just those rows of its output. A
/// split that follows a limit numbers the rows as they arrive.
bool IsTransparent(const Bound& bound) {
  if (bound.as<step::Split>() != nullptr) return !HasLimit(bound);
  return bound.as<step::Limit>() == nullptr && bound.as<step::Mix>() == nullptr;
}

Status Prune(Bound& read, std::vector<Predicate> predicates, const OpenContext& context) {
  std::vector<bool> kept(read.source->info().num_splits, true);
  for (Predicate& predicate : predicates) {
    // A union may have widened a column, which can round its values.
    std::erase_if(predicate.columns, [&](const auto& names) {
      const auto stored = read.schema->GetFieldByName(names.second);
      const auto filtered = predicate.schema->GetFieldByName(names.first);
      return !stored || !filtered || !stored->type()->Equals(filtered->type());
    });
    ARROW_ASSIGN_OR_RAISE(
        const std::vector<bool> possible,
        SplitsThatMayMatch(*read.source, *predicate.expression, predicate.columns, context));
    for (size_t split = 0; split < kept.size(); ++split)
      kept[split] = kept[split] && possible[split];
  }
  read.pruned_splits = std::ranges::count(kept, false);
  if (read.pruned_splits > 0) read.source = WithSplits(read.source, std::move(kept));
  return {};
}

Status Push(Bound& bound, std::vector<Predicate> predicates, const OpenContext& context) {
  if (bound.source) {
    return bound.schema && !predicates.empty() ? Prune(bound, std::move(predicates), context)
                                               : Status();
  }
  if (bound.op) {
    for (Predicate& predicate : predicates) {
      std::map<std::string, std::string> inputs;
      for (const auto& [name, output] : predicate.columns) {
        if (const auto input = bound.op->InputFor(output)) inputs.emplace(name, *input);
      }
      predicate.columns = std::move(inputs);
    }
    std::erase_if(predicates, [](const Predicate& each) { return each.columns.empty(); });
    if (const auto* expression = PredicateOf(*bound.op); expression != nullptr && bound.schema) {
      Predicate& added = predicates.emplace_back(Predicate{expression, bound.schema, {}});
      for (const arrow::FieldRef& ref : arrow::compute::FieldsInExpression(*expression)) {
        if (ref.IsName()) added.columns.emplace(*ref.name(), *ref.name());
      }
    }
  } else if (!IsTransparent(bound)) {
    predicates.clear();
  }
  for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(Push(input, predicates, context));
  return {};
}

}  // namespace

Status PushPredicatesDown(Bound& root, const Settings& settings, const Cancellation& cancellation) {
  const ScopedSession io(settings.cache, cancellation);
  return Push(root, {},
              {.threads = settings.threads, .cancellation = &cancellation, .session = io.get()});
}

}  // namespace feedrail::internal
