#pragma once

// The options of the stream operators that rewrites know by name. exec/operators has the operators
// themselves. A seed that is not set is the plan's.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/operators/step.h"

namespace feedrail::internal {

struct LimitOptions {
  int64_t rows = 0;
  bool per_rank = false;  ///< Set by the step if it follows `shard`.
};

struct RepeatOptions {
  std::optional<int64_t> times;
};

struct ShuffleStepOptions {
  std::optional<uint64_t> seed;
  std::optional<int64_t> window;  ///< In rows; not set for the default.
  bool by_chunk = false;
  bool local = false;  ///< Leaves the splits in their order.
};

/// One side of a train_test_split.
struct SplitOptions {
  double test_share = 0;
  /// Set by the step, since both sides must agree whatever options they get later.
  std::optional<uint64_t> seed;
  bool is_test = false;
};

struct UnionOptions {
  /// An input that is a union gives its own inputs. Unions nested by a loop would cost each block
  /// time for every level.
  bool flattens = false;
};

/// The weights of a mix once it has given so many rows, over all ranks.
struct WeightsFrom {
  int64_t rows_so_far = 0;
  std::vector<double> weights;

  bool operator==(const WeightsFrom&) const = default;
};

/// By rising `rows_so_far`, from 0.
using MixSchedule = std::vector<WeightsFrom>;

struct MixOptions {
  std::vector<double> weights;  ///< From the first row on.
  std::optional<uint64_t> seed;
  std::vector<WeightsFrom> later;
  /// If there are none, the step numbers the datasets, and leaves out those whose one weight is 0.
  std::vector<std::string> names;
  std::vector<MixSchedule> earlier;  ///< Set by WithMixWeights, for the rest of one epoch.
};

struct MaskOptions {
  std::string column;
};

extern const StepType kMaskStep;
extern const StepType kLimitStep;
extern const StepType kRepeatStep;
extern const StepType kShuffleStep;
extern const StepType kSplitStep;
extern const StepType kUnionStep;
extern const StepType kMixStep;

// Stored states hold hashes of these two texts, so they are defined in released_fingerprint.cc.

/// The shortest text that reads back as the same number, in any locale.
std::string ShortestText(double value);

/// "seed=7" or "seed=None".
std::string SeedText(std::optional<uint64_t> seed);

}  // namespace feedrail::internal
