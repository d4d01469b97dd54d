#pragma once

#include "feedrail/exec/operators/equal_shards.h"

namespace feedrail::internal {

/// The top of a plan with `streams`. `input` makes the shards equal, and is shared out to that
/// many ranks. A real rank runs every world-th of them, and takes a row from each in turn.
NodePtr MakeStreamsNode(NodePtr input, int op, int64_t streams, EqualShardsOptions options);

/// Like WholeEqualShards, for that node.
CursorPtr WholeStreams(int64_t rows_per_rank, int64_t world);

/// Fails unless each of so many ranks can run equally many of the streams.
Status CheckWorldDivides(int64_t streams, int64_t world);

/// The error for a limit of each rank that its `streams` do not divide.
Status UnevenLimit(int64_t rows, int64_t streams);

}  // namespace feedrail::internal
