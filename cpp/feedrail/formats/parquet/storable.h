#pragma once

// Where Arrow's writer would change a value, or write a file that reads back wrong or not at all.

#include <arrow/type_fwd.h>

#include "feedrail/core/nesting.h"

namespace feedrail::internal::pq {

/// The types to state in the footer. Arrow restores a time zone or a tensor only if the stated
/// values are the stored ones, and a dictionary only if its indices count all of a row group's
/// values. pyarrow also casts each of a folder's files to the first one's types.
SchemaPtr StatedSchema(const arrow::Schema& schema);

/// The schema to give Arrow's writer, which mistakes lists of the fixed size 0 for others.
SchemaPtr WritableSchema(const arrow::Schema& schema);

/// The rows in that schema. Fails with a SchemaError, naming the column, for a value that Parquet
/// would not keep.
Result<BatchPtr> MakeWritable(const arrow::RecordBatch& rows, const SchemaPtr& writable);

}  // namespace feedrail::internal::pq
