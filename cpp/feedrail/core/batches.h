#pragma once

// Small facts about record batches, and ways to make their schemas agree.

#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/core/status.h"

namespace feedrail::internal {

using BatchPtr = std::shared_ptr<arrow::RecordBatch>;
using SchemaPtr = std::shared_ptr<arrow::Schema>;
using ArrayPtr = std::shared_ptr<arrow::Array>;
using ArrayDataPtr = std::shared_ptr<arrow::ArrayData>;
using BufferPtr = std::shared_ptr<arrow::Buffer>;
using FieldPtr = std::shared_ptr<arrow::Field>;
using TypePtr = std::shared_ptr<arrow::DataType>;

/// Rows with no columns.
BatchPtr BareRows(int64_t count);

/// Columns with no rows.
Result<BatchPtr> EmptyBatch(const SchemaPtr& schema);

/// The size of the rows' values and offsets. It depends on the rows alone, not on the buffers that
/// they are a slice of, so decisions based on it are reproducible.
int64_t BytesOf(const arrow::RecordBatch& batch);

/// The size of every row, if the schema fixes it. `schema` may be null.
std::optional<int64_t> FixedRowBytes(const SchemaPtr& schema);

/// Counts the nulls wherever that is still open. Afterwards, ArrayData::MayHaveNulls tells for
/// each slice whether the whole batch had any, and a column's container can follow that.
void CountNulls(const arrow::RecordBatch& batch);

/// The position of a column, or a SchemaError that lists those that exist.
Result<int> FindColumn(const arrow::Schema& schema, const std::string& name);

/// The schema that holds the rows of both: `first`'s columns with their types widened. Fails with
/// SchemaError if the names differ or a column has no common type.
Result<SchemaPtr> CommonSchema(const SchemaPtr& first, const SchemaPtr& second);

/// Gives all the batches one schema and the same dictionaries.
Status Unify(std::vector<BatchPtr>& batches);

/// Holds a stream's blocks to one schema, which widens when a later block needs it.
class SchemaKeeper {
 public:
  explicit SchemaKeeper(SchemaPtr known = nullptr) : schema_(std::move(known)) {}

  Result<BatchPtr> Admit(const BatchPtr& batch);

  /// The schema from now on, for rows that are cast later.
  Result<SchemaPtr> Widen(const SchemaPtr& schema);

 private:
  SchemaPtr schema_;
};

}  // namespace feedrail::internal
