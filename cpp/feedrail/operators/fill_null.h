#pragma once

#include <map>
#include <memory>
#include <string>

#include "feedrail/operators/operator.h"

namespace feedrail::internal {

/// Replaces nulls, also inside lists and tensors.
struct FillNullOptions {
  /// For every column that can hold it. May be null.
  std::shared_ptr<arrow::Scalar> value;
  /// For the named columns, each of which must be able to hold its value. A list replaces the null
  /// rows of a list column.
  std::map<std::string, std::shared_ptr<arrow::Scalar>> values;
};

extern const StepType kFillNullStep;

}  // namespace feedrail::internal
