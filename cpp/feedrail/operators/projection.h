#pragma once

// Operators that choose and name columns without touching their values.

#include <map>
#include <string>
#include <vector>

#include "feedrail/operators/operator.h"

namespace feedrail::internal {

struct SelectOptions {
  std::vector<std::string> columns;
};

struct DropOptions {
  std::vector<std::string> columns;
};

struct RenameOptions {
  std::map<std::string, std::string> names;  ///< From old to new.
};

extern const StepType kSelectStep;
extern const StepType kDropStep;
extern const StepType kRenameStep;

/// An operator that leaves its input as it is.
OperatorPtr MakeIdentity();

/// The named columns of a batch, in that order.
Result<BatchPtr> Project(const arrow::RecordBatch& batch, const std::vector<std::string>& columns);

}  // namespace feedrail::internal
