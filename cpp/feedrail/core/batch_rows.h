#pragma once

// From `bucket` on, a row stands for a batch: each column is a large list of the batch's values. So
// whatever counts, deals or resumes rows does that for whole batches, and needs to know of none. A
// column of another type, which `shard` may add, holds one value for all the rows of a batch.

#include <span>
#include <vector>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

SchemaPtr SchemaOfBatches(const arrow::Schema& rows);
SchemaPtr SchemaInsideBatches(const arrow::Schema& batches);

/// A row for each stretch between two of the `bounds`, without a copy.
Result<BatchPtr> AsBatches(const arrow::RecordBatch& rows, std::vector<int64_t> bounds);

/// The rows of one batch, without a copy.
Result<BatchPtr> RowsOfBatch(const arrow::RecordBatch& batches, int64_t index);

/// Halves the largest batches until there are `count`, or each has one row.
Result<BatchPtr> SplitBatches(const BatchPtr& batches, int64_t count);

}  // namespace feedrail::internal
