#pragma once

// Where splits are cut and samples are taken. Stored loader states depend on these functions, so
// they never change.

#include <cstdint>

namespace feedrail::internal {

/// `whole * numerator / denominator`, where the product may overflow.
constexpr int64_t PortionOf(int64_t whole, int64_t numerator, int64_t denominator) {
  return static_cast<int64_t>(__int128_t{whole} * numerator / denominator);
}

/// The `index`th of `count` places that are spread evenly over [0, last], both ends among them.
constexpr int64_t SpreadPlace(int64_t index, int64_t count, int64_t last) {
  return count == 1 ? 0 : PortionOf(last, index, count - 1);
}

}  // namespace feedrail::internal
