#pragma once

// Decodes Snappy's raw format: a length, then elements that are each a literal or a copy of earlier
// output. Text has an element for every few bytes, so the cost is in telling where each begins.

#include <cstdint>
#include <optional>
#include <span>

namespace feedrail::internal::pq {

/// The size that `compressed` states for its output. Nothing unless its bytes could give so many.
std::optional<int64_t> SnappySize(std::span<const uint8_t> compressed);

/// False if `compressed` is damaged, or does not give exactly the size of `out`. It touches nothing
/// outside the two, which must not overlap.
bool DecodeSnappy(std::span<const uint8_t> compressed, std::span<uint8_t> out);

/// The same, whatever the processor offers.
bool DecodeSnappyPortable(std::span<const uint8_t> compressed, std::span<uint8_t> out);

}  // namespace feedrail::internal::pq
