#include "feedrail/operators/expression.h"

#include <arrow/array.h>
#include <arrow/array/util.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/expression.h>
#include <arrow/compute/initialize.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/gather.h"
#include "feedrail/formats/parquet/annotations.h"

namespace feedrail::internal {
namespace {

using arrow::compute::Expression;

arrow::FieldRef TopOfPath(const arrow::FieldRef& ref) {
  return ref.nested_refs() != nullptr ? ref.nested_refs()->front() : ref;
}

Status CheckExpression(const ExpressionPtr& expression) {
  if (!expression || !expression->is_valid()) {
    return Status::Invalid("expr must be an expression, not an empty one.");
  }
  for (const arrow::FieldRef& ref : arrow::compute::FieldsInExpression(*expression)) {
    if (!TopOfPath(ref).IsName()) {
      return Status::Invalid("refer to columns by name in ", expression->ToString());
    }
  }
  static const Status initialised = arrow::compute::Initialize();
  return initialised;
}

class Formula {
 public:
  /// Of an expression that CheckExpression accepts.
  explicit Formula(const Expression& expression) : expression_(expression) {
    for (const arrow::FieldRef& ref : arrow::compute::FieldsInExpression(expression)) {
      columns_.insert(*TopOfPath(ref).name());
    }
  }

  const Expression& expression() const { return expression_; }
  const Names& columns() const { return columns_; }
  std::string text() const { return expression_.ToString(); }

  /// The result may share buffers with `input`.
  Result<ArrayPtr> Evaluate(const arrow::RecordBatch& input) const {
    for (const std::string& name : columns_) ARROW_RETURN_NOT_OK(FindColumn(*input.schema(), name));
    arrow::compute::ExecContext context(BufferPool());
    const auto bound = expression_.Bind(*input.schema(), &context);
    if (!bound.ok())
      return SchemaError(text(), " does not fit the columns: ", bound.status().message());
    const auto result =
        arrow::compute::ExecuteScalarExpression(*bound, arrow::compute::ExecBatch(input), &context);
    if (result.status().IsInvalid()) return DataError(text(), ": ", result.status().message());
    ARROW_RETURN_NOT_OK(result);
    if (result->is_array()) return result->make_array();
    return arrow::MakeArrayFromScalar(*result->scalar(), input.num_rows(), BufferPool());
  }

 private:
  Expression expression_;
  Names columns_;
};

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

  Formula formula_;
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
  Formula formula_;
};

}  // namespace

void Visit(Fields& field, FilterOptions& x) {
  field("expr", x.expr);
  field.Require(CheckExpression(x.expr));
}

void Visit(Fields& field, WithColumnOptions& x) {
  field("column_name", x.name);
  field("expr", x.expr);
  field.Require(CheckExpression(x.expr));
}

FEEDRAIL_REGISTER(StepType, kFilterStep, StepType::Of<FilterOperator, FilterOptions>("filter"));
FEEDRAIL_REGISTER(StepType, kWithColumnStep,
                  StepType::Of<WithColumnOperator, WithColumnOptions>("with_column"));

}  // namespace feedrail::internal
