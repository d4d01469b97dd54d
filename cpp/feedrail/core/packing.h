#pragma once

// Rows as bytes for another process, which gets back the same values in the same containers.

#include <cstddef>
#include <vector>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// Only the rows of a slice are packed, not what it was cut from.
Result<BufferPtr> Pack(const arrow::RecordBatch& rows);

/// A view of `packed`, which may be read-only.
Result<BatchPtr> Unpack(const BufferPtr& packed);

/// Like Copy, and with dictionaries of its own too.
Result<BatchPtr> DeepCopy(const BatchPtr& rows);

// A slice of a block with nulls gets that block's containers (see CountNulls), but Arrow's IPC
// forgets that a slice without any ever had a bitmap. These two carry the fact across.
std::vector<size_t> NullableArrays(const arrow::RecordBatch& rows);
Status MakeNullable(const arrow::RecordBatch& rows, const std::vector<size_t>& places);

}  // namespace feedrail::internal
