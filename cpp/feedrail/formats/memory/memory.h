#pragma once

// Sources that read no file.

#include <cstdint>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/source.h"

namespace feedrail::internal {

/// The int64 column "id", counting from 0.
Result<OpenSource> MakeRange(int64_t rows);

/// The column "data": int64 tensors, each filled with its row's number.
Result<OpenSource> MakeTensorRange(int64_t rows, const std::vector<int64_t>& shape);

/// The tables' rows. With `split_per_table`, each table is a split, and a block unless it is very
/// large. The tables are not copied until they are read, and must not change.
Result<OpenSource> MakeTableSource(const std::vector<std::shared_ptr<arrow::Table>>& tables,
                                   bool split_per_table);

/// Changes with the column names, the row count and the first row.
uint64_t SampleFingerprint(const arrow::RecordBatch& batch);

}  // namespace feedrail::internal
