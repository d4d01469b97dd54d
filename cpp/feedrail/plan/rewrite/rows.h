#pragma once

#include "feedrail/plan/bound.h"

namespace feedrail::internal {

/// Moves into the sources what decides which of their rows are used, so that those rows can be
/// counted and dealt to ranks: a train_test_split, and in a sharded plan also a limit and the
/// native filters that directly follow a source. Comes after column pushdown.
Status PushRowsDown(Bound& root, const std::optional<Sharding>& sharding, const Settings& settings,
                    const Cancellation& cancellation);

}  // namespace feedrail::internal
