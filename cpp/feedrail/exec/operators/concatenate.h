#pragma once

#include <memory>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/operators/packer.h"

namespace feedrail::internal {

/// pack(strategy="concat"): lays the documents end to end and cuts them into rows, wherever the
/// input's blocks end. A block ends after every `block_rows` rows.
NodePtr MakeConcatNode(NodePtr input, int op, std::shared_ptr<const Packer> packer,
                       int64_t block_rows);

}  // namespace feedrail::internal
