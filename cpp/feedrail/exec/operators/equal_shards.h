#pragma once

#include <optional>
#include <string>

#include "feedrail/exec/operators/passes.h"
#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

struct EqualShardsOptions {
  bool equal = true;  ///< Else each rank delivers its share, however large.
  bool pad = false;   ///< Round up by repeating rows, not down by dropping some.
  std::optional<int64_t> rows_per_rank;
  std::string obstacle;  ///< Why the rows cannot be counted, if they cannot.
  /// Ranks deliver their part of the expected count, as if it were `rows_per_rank`.
  bool by_expected_count = false;
  PassTraits traits;
};

/// The top of a sharded plan: makes the ranks' row counts equal.
NodePtr MakeEqualShardsNode(NodePtr input, EqualShardsOptions options);

/// The start of a sharded plan whose ranks are to deliver `rows_per_rank` rows each. Resharding it
/// gives the same number whatever the plan's own is by then.
CursorPtr WholeEqualShards(int64_t rows_per_rank, int64_t world);

/// A rank's share as if the rank had wrapped around, and were to deliver `rows` more.
CursorPtr AsRepeats(const CursorPtr& share, int64_t rows);

}  // namespace feedrail::internal
