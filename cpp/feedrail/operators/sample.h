#pragma once

#include <cstdint>
#include <optional>

#include "feedrail/operators/expression.h"

namespace feedrail::internal {

/// Gives each row as often as the whole part of its rate, and once more with the chance of the
/// fraction. The rate is `expr` if that is set. Copies follow their row.
struct SampleOptions {
  double rate = 1;
  ExpressionPtr expr;
  std::optional<uint64_t> seed;  ///< If not set, the plan's.
};

extern const StepType kSampleStep;

/// The rate of a sample that has one for all rows. Nothing for any other step.
std::optional<double> FixedRateOf(const Step& step);

}  // namespace feedrail::internal
