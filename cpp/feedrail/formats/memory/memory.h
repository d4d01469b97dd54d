#pragma once

// Sources that read no file. `num_splits` is the user's override_num_blocks, or 0.

#include <cstdint>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/source.h"

namespace feedrail::internal {

/// The int64 column "id", counting from 0.
Result<SourcePtr> MakeRange(int64_t rows, int64_t num_splits, const OrderingPolicy& ordering);

/// The column "data": int64 tensors, each filled with its row's number.
Result<SourcePtr> MakeTensorRange(int64_t rows, const std::vector<int64_t>& shape,
                                  int64_t num_splits, const OrderingPolicy& ordering);

/// The tables' rows. With `split_per_table`, each table is a split, and a block unless it is very
/// large. The tables are not copied until they are read, and must not change.
Result<SourcePtr> MakeTableSource(const std::vector<std::shared_ptr<arrow::Table>>& tables,
                                  bool split_per_table, int64_t num_splits,
                                  const OrderingPolicy& ordering);

/// Changes with the column names, the row count and the first row.
uint64_t SampleFingerprint(const arrow::RecordBatch& batch);

}  // namespace feedrail::internal
