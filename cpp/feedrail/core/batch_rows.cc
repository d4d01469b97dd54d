#include "feedrail/core/batch_rows.h"

#include <arrow/array.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "feedrail/core/gather.h"

namespace feedrail::internal {
namespace {

bool HoldsBatches(const arrow::DataType& type) { return type.id() == arrow::Type::LARGE_LIST; }

/// Where each batch begins among the rows of all, and where the last one ends.
Result<std::vector<int64_t>> BoundsOfBatches(const arrow::RecordBatch& batches) {
  for (const ArrayDataPtr& column : batches.column_data()) {
    if (!HoldsBatches(*column->type)) continue;
    const auto* offsets = column->GetValues<int64_t>(1);
    std::vector<int64_t> bounds(offsets, offsets + batches.num_rows() + 1);
    for (int64_t& bound : bounds) bound -= offsets[0];
    return bounds;
  }
  return Status::Invalid("no column is left of the batches of bucket(). Keep one.");
}

ArrayPtr CutIntoBatches(const TypePtr& type, const ArrayPtr& values, const BufferPtr& bounds) {
  const auto count = bounds->size() / static_cast<int64_t>(sizeof(int64_t)) - 1;
  return std::make_shared<arrow::LargeListArray>(type, count, bounds, values);
}

}  // namespace

SchemaPtr SchemaOfBatches(const arrow::Schema& rows) {
  arrow::FieldVector fields = rows.fields();
  for (FieldPtr& field : fields) {
    field = arrow::field(field->name(), arrow::large_list(field->WithName("item")));
  }
  return arrow::schema(std::move(fields), rows.metadata());
}

SchemaPtr SchemaInsideBatches(const arrow::Schema& batches) {
  arrow::FieldVector fields = batches.fields();
  for (FieldPtr& field : fields) {
    if (HoldsBatches(*field->type())) field = field->type()->field(0)->WithName(field->name());
  }
  return arrow::schema(std::move(fields), batches.metadata());
}

Result<BatchPtr> AsBatches(const arrow::RecordBatch& rows, std::vector<int64_t> bounds) {
  const SchemaPtr schema = SchemaOfBatches(*rows.schema());
  const int64_t count = std::ssize(bounds) - 1;
  const BufferPtr offsets = arrow::Buffer::FromVector(std::move(bounds));
  std::vector<ArrayPtr> columns = rows.columns();
  for (int i = 0; ArrayPtr& column : columns) {
    column = CutIntoBatches(schema->field(i++)->type(), column, offsets);
  }
  return arrow::RecordBatch::Make(schema, count, std::move(columns));
}

Result<BatchPtr> RowsOfBatch(const arrow::RecordBatch& batches, int64_t index) {
  const BatchPtr batch = batches.Slice(index, 1);
  ARROW_ASSIGN_OR_RAISE(const std::vector<int64_t> bounds, BoundsOfBatches(*batch));
  std::vector<ArrayPtr> columns = batch->columns();
  for (ArrayPtr& column : columns) {
    if (HoldsBatches(*column->type())) {
      column = static_cast<const arrow::LargeListArray&>(*column).value_slice(0);
    } else {
      ARROW_ASSIGN_OR_RAISE(const auto value, column->GetScalar(0));
      ARROW_ASSIGN_OR_RAISE(column, arrow::MakeArrayFromScalar(*value, bounds[1]));
    }
  }
  return arrow::RecordBatch::Make(SchemaInsideBatches(*batch->schema()), bounds[1],
                                  std::move(columns));
}

Result<BatchPtr> SplitBatches(const BatchPtr& batches, int64_t count) {
  ARROW_ASSIGN_OR_RAISE(const std::vector<int64_t> whole, BoundsOfBatches(*batches));
  std::vector<int64_t> bounds = whole;
  while (std::ssize(bounds) - 1 < std::min(count, whole.back())) {
    auto largest = bounds.begin();
    for (auto each = bounds.begin(); each + 1 != bounds.end(); ++each) {
      if (each[1] - each[0] > largest[1] - largest[0]) largest = each;
    }
    bounds.insert(largest + 1, (largest[0] + largest[1] + 1) / 2);
  }
  std::vector<RowRef> origins;
  for (const int64_t begin : std::span(bounds).first(bounds.size() - 1)) {
    const auto origin = std::ranges::upper_bound(whole, begin) - whole.begin() - 1;
    origins.push_back({0, static_cast<uint32_t>(origin)});
  }
  const BufferPtr offsets = arrow::Buffer::FromVector(std::move(bounds));
  std::vector<ArrayPtr> columns = batches->columns();
  for (int i = 0; i < batches->num_columns(); ++i) {
    if (HoldsBatches(*columns[i]->type())) {
      const auto& lists = static_cast<const arrow::LargeListArray&>(*columns[i]);
      columns[i] = CutIntoBatches(
          lists.type(), lists.values()->Slice(lists.value_offset(0), whole.back()), offsets);
    } else {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr alone, batches->SelectColumns({i}));
      ARROW_ASSIGN_OR_RAISE(const BatchPtr spread, Gather({alone}, origins));
      columns[i] = spread->column(0);
    }
  }
  return arrow::RecordBatch::Make(batches->schema(), std::ssize(origins), std::move(columns));
}

}  // namespace feedrail::internal
