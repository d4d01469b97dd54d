#pragma once

// Operators that evaluate an Arrow expression, whose columns are given by name.

#include <arrow/compute/expression.h>

#include <string>

#include "feedrail/operators/operator.h"

namespace feedrail::internal {

using ExpressionPtr = std::shared_ptr<const arrow::compute::Expression>;

/// Keeps the rows for which the expression is true; null counts as false.
struct FilterOptions {
  ExpressionPtr expr;
};

/// Adds a column at the end, or replaces one where it stands.
struct WithColumnOptions {
  std::string name;
  ExpressionPtr expr;
};

extern const StepType kFilterStep;
extern const StepType kWithColumnStep;

}  // namespace feedrail::internal
