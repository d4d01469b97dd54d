#pragma once

// For streams that make a block of rows which they pick from several.

#include <cstdint>
#include <vector>

#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

/// Appends a block to `parts`, and each of its rows to `rows`.
void AddTakenPart(Block part, std::vector<Block>& parts, std::vector<RowRef>& rows);

/// Adds the input's next rows in that way, until there are `count` rows or it has ended.
Status TakeRowsUpTo(int64_t count, Input& input, std::vector<Block>& parts,
                    std::vector<RowRef>& rows, Timeline& waits);

/// Copies a rank's picks into `out`, and charges that to the run as batching.
Status GatherShard(const std::vector<Block>& parts, const std::vector<RowRef>& picks,
                   SchemaKeeper& keeper, const Run& run, Block& out);

}  // namespace feedrail::internal
