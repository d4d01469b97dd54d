#pragma once

#include <arrow/compute/expression.h>

#include <string>

#include "feedrail/operators/expression.h"

namespace feedrail::internal {

/// An Arrow expression whose columns are given by name.
class ColumnFormula {
 public:
  /// Whether an expression that a user gave can be one.
  static Status Check(const ExpressionPtr& expression);

  explicit ColumnFormula(const arrow::compute::Expression& expression);

  const arrow::compute::Expression& expression() const { return expression_; }
  const Names& columns() const { return columns_; }
  std::string text() const { return expression_.ToString(); }

  /// A value for each row. The result may share buffers with `input`.
  Result<ArrayPtr> Evaluate(const arrow::RecordBatch& input) const;

 private:
  arrow::compute::Expression expression_;
  Names columns_;
};

}  // namespace feedrail::internal
