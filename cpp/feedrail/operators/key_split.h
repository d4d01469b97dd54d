#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/operators/operator.h"

namespace feedrail::internal {

/// One side of a train_test_split that goes by the values of key columns.
struct KeySplitOptions {
  std::vector<std::string> by;
  double test_share = 0;
  /// Set by the step, since both sides must agree whatever options they get later.
  std::optional<uint64_t> seed;
  bool is_test = false;
};

/// It is in plan/key_split_step.cc, since it looks at the steps before it.
extern const StepType kKeySplitStep;

/// A filter. `options` have their seed. `earlier_splits` is how often the rows have been split by
/// the same keys and seed already: each time needs another draw, or one side would get them all.
OperatorPtr MakeKeySplitFilter(const KeySplitOptions& options, int earlier_splits);

}  // namespace feedrail::internal
