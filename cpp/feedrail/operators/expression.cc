#include "feedrail/operators/expression.h"

#include <arrow/array.h>
#include <arrow/compute/expression.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "feedrail/core/gather.h"
#include "feedrail/formats/parquet/annotations.h"
#include "feedrail/operators/column_formula.h"

namespace feedrail::internal {
namespace {

class FilterOperator final : public NativeOperator {
 public:
  explicit FilterOperator(const FilterOptions& options)
      : NativeOperator("filter", options.expr->ToString(), CountEffect::kChanges),
        formula_(*options.expr) {}

  std::optional<Names> NeededColumns(const Names& wanted) const override {
    Names inputs = formula_.columns();
    inputs.insert(wanted.begin(), wanted.end());
    return inputs;
  }

  OperatorPtr Narrowed(const Names& /*wanted*/) const override { return nullptr; }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output;
  }

 private:
  Result<BatchPtr> Transform(const BatchPtr& input) const override {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr result, formula_.Evaluate(*input));
    if (result->type_id() != arrow::Type::BOOL) {
      return SchemaError(formula_.text(), " gives ", *result->type(), ", not true or false.");
    }
    const auto& keep = static_cast<const arrow::BooleanArray&>(*result);
    if (keep.true_count() == input->num_rows()) return input;
    std::vector<RowRef> rows(input->num_rows());
    size_t kept = 0;
    for (uint32_t row = 0; row < rows.size(); ++row) {
      rows[kept] = {0, row};
      kept += keep.IsValid(row) && keep.Value(row) ? 1 : 0;
    }
    return Gather({input}, std::span(rows).first(kept));
  }

  ColumnFormula formula_;
};

class WithColumnOperator final : public NativeOperator {
 public:
  explicit WithColumnOperator(const WithColumnOptions& options)
      : NativeOperator("with_column", options.name + " = " + options.expr->ToString(),
                       CountEffect::kKeeps),
        name_(options.name),
        formula_(*options.expr) {}

  std::optional<Names> NeededColumns(const Names& wanted) const override {
    Names inputs = wanted;
    inputs.erase(name_);
    inputs.insert(formula_.columns().begin(), formula_.columns().end());
    return inputs;
  }

  OperatorPtr Narrowed(const Names& /*wanted*/) const override { return nullptr; }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output == name_ ? std::nullopt : std::optional(output);
  }

 private:
  Result<BatchPtr> Transform(const BatchPtr& input) const override {
    ARROW_ASSIGN_OR_RAISE(ArrayPtr column, formula_.Evaluate(*input));
    // Even a computed column can be another one's memory: a cast between like types, say.
    ARROW_ASSIGN_OR_RAISE(column, Copy(column));
    // A copy of a column has that column's marks.
    const arrow::FieldRef* copied = formula_.expression().field_ref();
    std::optional<std::string> source;
    if (copied != nullptr && copied->IsName()) source = *copied->name();
    const auto field = source ? input->schema()->GetFieldByName(*source)->WithName(name_)
                              : arrow::field(name_, column->type());
    const int index = input->schema()->GetFieldIndex(name_);
    const BatchPtr rest =
        input->ReplaceSchemaMetadata(pq::WithClassNamesOf(*input->schema(), {{name_, source}}));
    return index >= 0 ? rest->SetColumn(index, field, column)
                      : rest->AddColumn(rest->num_columns(), field, column);
  }

  std::string name_;
  ColumnFormula formula_;
};

}  // namespace

void Visit(Fields& field, FilterOptions& x) {
  field("expr", x.expr);
  field.Require(ColumnFormula::Check(x.expr));
}

void Visit(Fields& field, WithColumnOptions& x) {
  field("column_name", x.name);
  field("expr", x.expr);
  field.Require(ColumnFormula::Check(x.expr));
}

FEEDRAIL_REGISTER(StepType, kFilterStep, StepType::Of<FilterOperator, FilterOptions>("filter"));
FEEDRAIL_REGISTER(StepType, kWithColumnStep,
                  StepType::Of<WithColumnOperator, WithColumnOptions>("with_column"));

}  // namespace feedrail::internal
