#pragma once

#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

/// The top of a bucketed plan: makes a block of each row that stands for a batch. Its cursors are
/// the input's, and lie between batches.
NodePtr MakeUnbatchNode(NodePtr input, int op);

}  // namespace feedrail::internal
