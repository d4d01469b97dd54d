#pragma once

#include "feedrail/plan/bound.h"

namespace feedrail::internal {

/// Tells a plan from those that give other batches: by its steps' hashed options, the seed and the
/// kind of sharding. Each source has a fingerprint of its own, for its data and its cuts.
Result<uint64_t> FingerprintOf(const Bound& root, const std::optional<Sharding>& sharding,
                               uint64_t seed);

/// The same, as loader states of version 1 hold it.
uint64_t ReleasedFingerprintOf(const Bound& root, const std::optional<Sharding>& sharding,
                               uint64_t seed);

}  // namespace feedrail::internal
