#pragma once

#include <cstdint>
#include <vector>

namespace feedrail::internal {

/// How many of the first `draws` draws go to each weight. No number ever shrinks as `draws` grows,
/// and each stays within a few of its share. `key` decides the rounding, which favours none. Stored
/// loader states depend on it.
std::vector<int64_t> QuotasOf(const std::vector<double>& weights, int64_t draws, uint64_t key);

}  // namespace feedrail::internal
