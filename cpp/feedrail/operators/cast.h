#pragma once

#include <map>
#include <string>

#include "feedrail/operators/operator.h"

namespace feedrail::internal {

/// Casts as Casting::kDeclared does. A plain type given for a list or tensor is meant for its
/// values.
struct CastOptions {
  std::map<std::string, TypePtr> types;
};

extern const StepType kCastStep;

}  // namespace feedrail::internal
