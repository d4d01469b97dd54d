#pragma once

#include "feedrail/core/cursor.h"

namespace feedrail::internal {

/// The start of a sharded plan whose ranks are to deliver `rows_per_rank` rows each. Dealing it
/// gives the same quota whatever the plan's own is by then.
CursorPtr WholeEqualShards(int64_t rows_per_rank, int64_t world);

}  // namespace feedrail::internal
