#pragma once

#include <string>
#include <vector>

#include "feedrail/operators/operator.h"

namespace feedrail::internal {

/// Replaces numeric columns by one tensor column of `type` values, which comes last. Nulls become
/// NaN, and are an error for an integer `type`.
struct StackOptions {
  std::vector<std::string> columns;
  std::string name;
  TypePtr type;
};

extern const StepType kStackStep;

/// For use outside a plan. The options must be valid.
OperatorPtr MakeStack(StackOptions options);

}  // namespace feedrail::internal
