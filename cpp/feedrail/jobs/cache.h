#pragma once

// cache(): a source that reads the staged rows of another plan, and stages them if nobody has.

#include <functional>
#include <optional>
#include <string>

#include "feedrail/plan/plan.h"
#include "feedrail/plan/random_access.h"
#include "feedrail/plan/read.h"

namespace feedrail::internal {

struct CacheRequest {
  /// Gives the plan whose rows are kept, which is not sharded. Only if it `runs` does the plan need
  /// its executor.
  std::function<Result<Plan>(bool runs)> plan;
  std::optional<uint64_t> seed;  ///< The plan's, whatever options it gets later.
  std::string folder;
  std::string key;
  StagingObserver observer;
  /// Stands for the arguments of the plan's functions, as they are when the rows are first needed.
  std::function<Result<std::string>()> arguments;
};

/// For SourceOptions that are in memory. Opening it may run the plan, as the request then gives it.
OpenSource MakeCacheSource(Plan plan, CacheRequest request);

/// Identifies the rows of a cache that has been opened. Nothing for any other source.
std::optional<uint64_t> EntryOfCache(const SourceOptions& source);

/// The plan without its shard(), whose rows are those of all ranks. Fails for a plan that cannot be
/// cached: an endless one, or one whose rows depend on the ranks.
Result<Plan> WholePlanToCache(const Plan& plan);

/// For a look at a plan that is to run nothing: each cache that has not been made is replaced by an
/// empty source with its columns.
Result<Plan> WithoutUnmadeCaches(const Plan& plan, const Cancellation& cancellation);

}  // namespace feedrail::internal
