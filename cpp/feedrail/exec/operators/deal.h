#pragma once

#include <optional>
#include <vector>

#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

struct DealOptions {
  /// The rows of a round, which is dealt whole or not at all. By default one for each rank.
  std::optional<int64_t> streams;
  bool pad = false;             ///< Repeats complete the last round. Else it is dropped.
  bool splits_batches = false;  ///< Rows stand for batches, and halving those completes it first.
  std::vector<int64_t> limits_per_rank;
};

/// The top of a plan that every rank runs whole: deals its rows to the ranks in turn.
NodePtr MakeDealNode(NodePtr input, int op, DealOptions options);

}  // namespace feedrail::internal
