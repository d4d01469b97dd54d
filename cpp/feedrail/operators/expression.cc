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

class Formula {
 public:
  static Result<Formula> Make(const Expression& expression) {
    static const Status initialised = arrow::compute::Initialize();
    ARROW_RETURN_NOT_OK(initialised);
    Formula formula;
    formula.expression_ = expression;
    for (const arrow::FieldRef& ref : arrow::compute::FieldsInExpression(expression)) {
      const arrow::FieldRef& top = ref.nested_refs() != nullptr ? ref.nested_refs()->front() : ref;
      if (!top.IsName())
        return Status::Invalid("refer to columns by name in ", expression.ToString());
      formula.columns_.insert(*top.name());
    }
    return formula;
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

class Filter final : public NativeOperator {
 public:
  explicit Filter(Formula formula)
      : NativeOperator("filter", formula.text()), formula_(std::move(formula)) {}

  CountEffect count_effect() const override { return CountEffect::kChanges; }
  const Expression& predicate() const { return formula_.expression(); }

  std::optional<Narrowed> Narrow(const Names& needed) const override {
    Names inputs = formula_.columns();
    inputs.insert(needed.begin(), needed.end());
    return Narrowed{shared_from_this(), std::move(inputs)};
  }

  std::optional<std::string> InputFor(const std::string& output) const override { return output; }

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

class AddColumn final : public NativeOperator {
 public:
  AddColumn(std::string name, Formula formula)
      : NativeOperator("with_column", name + " = " + formula.text()),
        name_(std::move(name)),
        formula_(std::move(formula)) {}

  std::optional<Narrowed> Narrow(const Names& needed) const override {
    Names inputs = needed;
    inputs.erase(name_);
    inputs.insert(formula_.columns().begin(), formula_.columns().end());
    return Narrowed{shared_from_this(), std::move(inputs)};
  }

  std::optional<std::string> InputFor(const std::string& output) const override {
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

Result<OperatorPtr> FilterByExpression(const Expression& predicate) {
  ARROW_ASSIGN_OR_RAISE(Formula formula, Formula::Make(predicate));
  return std::make_shared<Filter>(std::move(formula));
}

const Expression* PredicateOf(const Operator& op) {
  const auto* filter = dynamic_cast<const Filter*>(&op);
  return filter != nullptr ? &filter->predicate() : nullptr;
}

Result<OperatorPtr> WithColumn(std::string name, const Expression& expression) {
  ARROW_ASSIGN_OR_RAISE(Formula formula, Formula::Make(expression));
  return std::make_shared<AddColumn>(std::move(name), std::move(formula));
}

}  // namespace feedrail::internal
