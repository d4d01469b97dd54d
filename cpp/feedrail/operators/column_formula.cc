#include "feedrail/operators/column_formula.h"

#include <arrow/array.h>
#include <arrow/array/util.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/initialize.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal {
namespace {

arrow::FieldRef ColumnOfReference(const arrow::FieldRef& ref) {
  return ref.nested_refs() != nullptr ? ref.nested_refs()->front() : ref;
}

}  // namespace

Status ColumnFormula::Check(const ExpressionPtr& expression) {
  if (!expression || !expression->is_valid()) {
    return Status::Invalid("expr must be an expression, not an empty one.");
  }
  for (const arrow::FieldRef& ref : arrow::compute::FieldsInExpression(*expression)) {
    if (!ColumnOfReference(ref).IsName()) {
      return Status::Invalid("refer to columns by name in ", expression->ToString());
    }
  }
  static const Status initialised = arrow::compute::Initialize();
  return initialised;
}

ColumnFormula::ColumnFormula(const arrow::compute::Expression& expression)
    : expression_(expression) {
  for (const arrow::FieldRef& ref : arrow::compute::FieldsInExpression(expression)) {
    columns_.insert(*ColumnOfReference(ref).name());
  }
}

Result<ArrayPtr> ColumnFormula::Evaluate(const arrow::RecordBatch& input) const {
  for (const std::string& name : columns_) ARROW_RETURN_NOT_OK(FindColumn(*input.schema(), name));
  arrow::compute::ExecContext context(BufferPool());
  const auto bound = expression_.Bind(*input.schema(), &context);
  if (!bound.ok()) {
    return SchemaError(text(), " does not fit the columns: ", bound.status().message());
  }
  const auto result =
      arrow::compute::ExecuteScalarExpression(*bound, arrow::compute::ExecBatch(input), &context);
  if (result.status().IsInvalid()) return DataError(text(), ": ", result.status().message());
  ARROW_RETURN_NOT_OK(result);
  if (result->is_array()) return result->make_array();
  return arrow::MakeArrayFromScalar(*result->scalar(), input.num_rows(), BufferPool());
}

}  // namespace feedrail::internal
