#include "feedrail/exec/scan/path_filters.h"

#include <arrow/array.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/function.h>
#include <arrow/compute/registry.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>

#include <algorithm>

#include "feedrail/formats/pruning.h"
#include "feedrail/plan/read.h"

namespace feedrail::internal {
namespace {

using arrow::compute::Expression;

/// A source's statistics, with those of its paths.
class PathStatistics final : public Source {
 public:
  explicit PathStatistics(const Source& source) : source_(source), info_(source.info()) {
    info_.schema = *info_.schema->AddField(0, arrow::field(kPathColumn, arrow::utf8()));
  }

  const SourceInfo& info() const override { return info_; }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    return source_.Open(split, first_row, context);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& context) const override {
    return source_.CountBlocks(split, context);
  }

  Result<std::vector<ValueRange>> ColumnStatistics(const std::string& column,
                                                   const OpenContext& context) const override {
    if (column != kPathColumn) return source_.ColumnStatistics(column, context);
    std::vector<ValueRange> ranges;
    std::shared_ptr<arrow::StringScalar> path;
    for (int64_t split = 0; split < info_.num_splits; ++split) {
      std::string next = source_.PathOf(split);
      if (!path || path->view() != next) {
        path = std::make_shared<arrow::StringScalar>(std::move(next));
      }
      ranges.push_back({.min = path, .max = path, .may_be_null = false, .is_constant = true});
    }
    return ranges;
  }

 private:
  const Source& source_;
  SourceInfo info_;
};

bool FollowsFromColumns(const Expression& expression, const arrow::Schema& columns) {
  if (expression.literal() != nullptr) return expression.literal()->is_scalar();
  if (const arrow::FieldRef* ref = expression.field_ref()) {
    return ref->IsName() && columns.GetFieldIndex(*ref->name()) >= 0;
  }
  const Expression::Call& call = *expression.call();
  const auto function = arrow::compute::GetFunctionRegistry()->GetFunction(call.function_name);
  return function.ok() && (*function)->is_pure() &&
         std::ranges::all_of(call.arguments, [&](const Expression& argument) {
           return FollowsFromColumns(argument, columns);
         });
}

/// Adds the parts of `expression` that must all be true, and that these columns decide.
void CollectConditions(const Expression& expression, const arrow::Schema& columns,
                       std::vector<Expression>& conditions) {
  const Expression::Call* call = expression.call();
  if (FollowsFromColumns(expression, columns)) {
    conditions.push_back(expression);
  } else if (call != nullptr &&
             (call->function_name == "and_kleene" || call->function_name == "and")) {
    for (const Expression& part : call->arguments) CollectConditions(part, columns, conditions);
  }
}

}  // namespace

Result<std::vector<bool>> SplitsThatMayMatchWithPaths(const Source& source,
                                                      const Predicate& predicate,
                                                      const OpenContext& context) {
  return SplitsThatMayMatch(PathStatistics(source), *predicate.expression, predicate.columns,
                            context);
}

Status RuleOutFiles(const Source& source, const Predicate& predicate, const OpenContext& context,
                    std::vector<bool>& kept) {
  const SourceInfo& info = source.info();
  std::vector<std::string> columns;
  arrow::FieldVector fields;
  for (const auto& [name, column] : predicate.columns) {
    if (std::ranges::count(info.listed_columns, column) == 0 ||
        std::ranges::count(columns, column) > 0) {
      continue;
    }
    columns.push_back(column);
    fields.push_back(info.schema->GetFieldByName(column)->WithName(name));
  }
  const arrow::Schema schema(fields);
  std::vector<Expression> conditions;
  CollectConditions(*predicate.expression, schema, conditions);
  // A condition that fails here is left to the filter, which says why.
  const Result<Expression> condition = arrow::compute::and_(conditions).Bind(schema);
  if (conditions.empty() || !condition.ok()) return {};

  const SourcePtr listed = source.Serve({.columns = columns});
  const ReadContext reading{.cancellation = context.cancellation};
  for (int64_t split = 0; split < info.num_splits; ++split) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    ARROW_ASSIGN_OR_RAISE(const auto reader, listed->Open(split, 0, reading));
    while (true) {
      ARROW_ASSIGN_OR_RAISE(const std::optional<SourceBlock> block, reader->Next());
      if (!block) break;
      const Result<arrow::Datum> holds = arrow::compute::ExecuteScalarExpression(
          *condition, arrow::compute::ExecBatch(*block->rows));
      if (!holds.ok() || !holds->is_array() || holds->type()->id() != arrow::Type::BOOL) continue;
      auto file = listed->FilesOf(split).begin() + block->first_row;
      for (const std::optional<bool> value : arrow::BooleanArray(holds->array())) {
        if (value != true) kept[*file] = false;
        ++file;
      }
    }
  }
  return {};
}

}  // namespace feedrail::internal
