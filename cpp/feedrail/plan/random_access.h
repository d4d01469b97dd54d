#pragma once

// The options of the steps that pick rows by their numbers. jobs/ has the steps themselves, since
// they may run their input to its end before they give a row.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "feedrail/operators/step.h"
#include "feedrail/plan/plan.h"
#include "feedrail/plan/read.h"

namespace feedrail::internal {

class RunStats;

/// Is given the statistics of a run that stages rows, as it begins. What it returns is dropped when
/// that run ends.
using StagingObserver = std::function<std::shared_ptr<void>(std::shared_ptr<RunStats>)>;

/// shuffle(window="all").
struct PermuteOptions {
  std::optional<uint64_t> seed;  ///< If not set, the plan's.
  std::shared_ptr<const StagingObserver> observer;
};

/// The rows with these numbers in the plan's source.
struct TakeRowsOptions {
  std::vector<int64_t> ids;
};

extern const StepType kPermuteStep;
extern const StepType kTakeRowsStep;

class CachedPlan;

/// The OpenSource of a cache.
struct CacheOpener {
  Plan plan;  ///< Whose rows it holds.
  std::shared_ptr<CachedPlan> cache;

  Result<SourcePtr> operator()(const OpenContext& context) const;

  /// Null for any other source, and for none.
  static const CacheOpener* Of(const SourceOptions* source) {
    return source != nullptr ? source->open->target<CacheOpener>() : nullptr;
  }
};

}  // namespace feedrail::internal
