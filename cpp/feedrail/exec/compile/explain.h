#pragma once

#include <string>

#include "feedrail/plan/bound.h"

namespace feedrail::internal {

/// One line for each step, or for each run of fused steps, from the sources on.
std::string Explain(const Bound& bound, const std::string& indent = "");

}  // namespace feedrail::internal
