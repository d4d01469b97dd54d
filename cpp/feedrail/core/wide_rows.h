#pragma once

// Each column of a block has objects of its own. With thousands of columns and few rows, those take
// more time and memory than the values. Sizes of blocks are part of the ordering (see
// kOrderingVersion), so a source counts all its columns, whichever are selected.

#include <arrow/record_batch.h>

#include <algorithm>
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

/// What a block of so many columns aims for, where one of a few aims for `usual`. Were blocks all
/// of one size, ten times the columns would be a hundred times the arrays.
inline int64_t BlockBytesOfWidth(int64_t columns, int64_t usual) {
  constexpr int64_t kColumnBytes = int64_t{1} << 10;
  constexpr int64_t kMostBytes = int64_t{64} << 20;
  return std::max(usual, std::min(columns * kColumnBytes, kMostBytes));
}

/// The fewest rows in such a block, for a format that cuts by the `row_bytes` that it stores.
inline int64_t FewestRowsOfWidth(int64_t columns, int64_t row_bytes) {
  constexpr int64_t kManyColumns = 500;
  constexpr int64_t kRows = 64;
  constexpr int64_t kMostBytes = int64_t{16} << 20;
  return columns < kManyColumns ? 0 : std::min(kRows, kMostBytes / std::max<int64_t>(1, row_bytes));
}

}  // namespace feedrail::internal
