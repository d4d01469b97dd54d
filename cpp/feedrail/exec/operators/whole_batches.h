#pragma once

#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

/// Cuts and joins blocks so that each but the last holds whole batches, for a function that must
/// follow it directly. A block ends after every `cell_rows` rows, a multiple of `batch_size`. `op`
/// is the function's.
NodePtr MakeWholeBatchesNode(NodePtr input, int op, int64_t batch_size, int64_t cell_rows);

}  // namespace feedrail::internal
