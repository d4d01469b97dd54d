#pragma once

// Each column of a block has objects of its own. With thousands of columns and few rows, those take
// more time and memory than the values.

#include <arrow/record_batch.h>

#include <cstdint>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// What a batch holds beyond its values, roughly.
inline int64_t OverheadOf(const arrow::RecordBatch& batch) {
  constexpr int64_t kColumnBytes = 1024;
  return kColumnBytes * batch.num_columns();
}

/// What a batch counts for against the memory limit.
inline int64_t FootprintOf(const arrow::RecordBatch& batch) {
  return BytesOf(batch) + OverheadOf(batch);
}

}  // namespace feedrail::internal
