#pragma once

// Readers of the batches that a user's code makes, one after another.

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "feedrail/core/batches.h"
#include "feedrail/formats/source.h"

namespace feedrail::internal {

/// Gives the next batch, or null at the end. The batch lies in the user's memory, and may change
/// with the next call.
using NextBatch = std::function<Result<BatchPtr>()>;

/// For batches that begin at the split's row 0. Those before `first_row` are passed over. Each is a
/// block, unless it is large enough for several.
std::unique_ptr<SplitReader> ReadReplayedBatches(NextBatch next, int64_t first_row,
                                                 const OrderingPolicy& ordering,
                                                 const ReadContext& context);

/// What the user's code has said of a split.
struct SplitPromise {
  std::string name;             ///< Of the source and the split, for errors.
  std::optional<int64_t> rows;  ///< From row 0 on.
  SchemaPtr schema;             ///< May be null.
};

/// For batches that begin at `first_row`, and so may end in other places each time. The blocks end
/// where the rows' numbers and sizes say.
std::unique_ptr<SplitReader> ReadEnteredBatches(NextBatch next, int64_t first_row,
                                                SplitPromise promise,
                                                const OrderingPolicy& ordering);

}  // namespace feedrail::internal
