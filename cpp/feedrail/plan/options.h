#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "feedrail/core/fields.h"
#include "feedrail/core/limits.h"
#include "feedrail/core/ordering.h"
#include "feedrail/core/status.h"
#include "feedrail/storage/disk_cache.h"

namespace feedrail::internal {

/// What the user set with `with_options`. Only the seed may change a result.
struct PlanOptions {
  std::optional<uint64_t> seed;
  std::optional<int> threads;
  std::optional<int64_t> memory_limit;
  std::optional<std::string> cache_dir;
  std::optional<int64_t> cache_limit;
  std::map<std::string, int64_t> limits;     ///< By Ceiling::option().
  const OrderingPolicy* ordering = nullptr;  ///< For epochs that start afresh. Only tests set it.

  /// These options, with `older`'s wherever they are silent.
  PlanOptions Over(const PlanOptions& older) const;
};

void Visit(Fields& field, PlanOptions& x);

/// Options with their defaults filled in.
struct Settings {
  uint64_t seed = 0;
  int threads = 1;
  int64_t memory_limit = 0;
  CacheOptions cache;
  Limits limits;
  const OrderingPolicy* ordering = &CurrentOrdering();
};

/// Fills in from FEEDRAIL_SEED, FEEDRAIL_THREADS, FEEDRAIL_MEMORY_LIMIT, FEEDRAIL_CACHE_DIR,
/// FEEDRAIL_CACHE_LIMIT and the limits' variables, then from this process's share of the machine.
Result<Settings> Resolve(const PlanOptions& options);

/// Checks the options of a train_test_split, and gives it the plan's seed if it has none.
Status SettleSplit(double test_share, std::optional<uint64_t>& seed, const PlanOptions& plan);

}  // namespace feedrail::internal
