#pragma once

#include <cstdint>

#include "feedrail/core/cancellation.h"
#include "feedrail/plan/plan.h"

namespace feedrail::internal {

struct IndexReport {
  int64_t files = 0;
  int64_t indexed_files = 0;  ///< The others are too small to need it, or tell all themselves.
  int64_t bytes = 0;          ///< Of the sidecars.
};

/// Stores the index of the files that the plan's first source reads beside them. Entries that exist
/// and are sound are not made again.
Result<IndexReport> StoreIndex(const Plan& plan, const Cancellation& cancellation);

}  // namespace feedrail::internal
