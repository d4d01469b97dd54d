#pragma once

#include "feedrail/loader/checkpoint.h"

namespace feedrail::internal {

/// Like Node::Advance, by running the node and dropping its rows.
Result<Advanced> RunPast(const Node& node, const CursorPtr& cursor, int64_t rows,
                         const StreamContext& context);

/// What seeking to batch `sought` of an epoch that has fewer fails with.
Status SeekPastEnd(int64_t sought, int64_t batches);

/// Moves the start of an epoch on by batches of `batch_rows` rows, or by blocks for 0. It goes by
/// arithmetic where counts tell, and else runs the plan up to there.
Status SeekBatch(Checkpoint& start, int64_t batches, int64_t batch_rows, bool drop_last,
                 const Executable& plan, const StreamContext& context);

}  // namespace feedrail::internal
