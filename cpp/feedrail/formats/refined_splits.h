#pragma once

#include <algorithm>
#include <cstdint>

#include "feedrail/core/ordering.h"

namespace feedrail::internal {

/// The rows for each split of a source that reaches any row directly and is asked for splits of
/// `wanted`: more than that if its `all` rows would make too many.
inline int64_t RefinedSplitRows(int64_t wanted, int64_t all, const OrderingPolicy& ordering) {
  return std::max({wanted, all / ordering.random_access.most_refined_splits, int64_t{1}});
}

}  // namespace feedrail::internal
