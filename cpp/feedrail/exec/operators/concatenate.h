#pragma once

#include <memory>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/operators/packer.h"

namespace feedrail::internal {

/// pack(strategy="concat"): lays the documents end to end and cuts them into rows, wherever the
/// input's blocks end. A block ends at each multiple of `block_rows`, and sooner if the input
/// trickles.
NodePtr MakeConcatNode(NodePtr input, int op, std::shared_ptr<const Packer> packer,
                       int64_t block_rows);

}  // namespace feedrail::internal
