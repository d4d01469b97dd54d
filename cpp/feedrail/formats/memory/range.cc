#include <arrow/array.h>
#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <limits>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/memory/memory.h"
#include "feedrail/formats/memory/row_source.h"

namespace feedrail::internal {
namespace {

/// Each row holds its own number `width` times.
class RangeStore final : public RowStore {
 public:
  RangeStore(SchemaPtr schema, int64_t width) : schema_(std::move(schema)), width_(width) {}

  Result<BatchPtr> Take(RowList rows, const std::vector<int>& columns,
                        const ReadContext& /*context*/) const override {
    return Make(std::ssize(rows), columns, [rows](int64_t i) { return rows[i]; });
  }

  Result<BatchPtr> Read(int64_t first, int64_t count, const std::vector<int>& columns,
                        const ReadContext& /*context*/) const override {
    return Make(count, columns, [first](int64_t i) { return first + i; });
  }

  int64_t Bytes(int64_t /*first*/, int64_t count) const override { return count * width_ * 8; }

 private:
  template <typename Number>
  Result<BatchPtr> Make(int64_t count, const std::vector<int>& columns, Number number) const {
    if (columns.empty()) return BareRows(count);
    ARROW_ASSIGN_OR_RAISE(auto buffer, NewBuffer(Bytes(0, count)));
    auto* values = buffer->mutable_data_as<int64_t>();
    if (width_ == 1) {
      for (int64_t i = 0; i < count; ++i) values[i] = number(i);
    } else {
      for (int64_t i = 0; i < count; ++i) std::fill_n(values + i * width_, width_, number(i));
    }
    auto data = arrow::ArrayData::Make(arrow::int64(), count * width_, {nullptr, buffer}, 0);
    if (const TypePtr& type = schema_->field(0)->type(); type->id() != arrow::Type::INT64) {
      data = arrow::ArrayData::Make(type, count, {nullptr}, {data}, 0);
    }
    return arrow::RecordBatch::Make(schema_, count, arrow::ArrayDataVector{data});
  }

  SchemaPtr schema_;
  int64_t width_;
};

Result<OpenSource> MakeRangeSource(const FieldPtr& field, int64_t width, int64_t rows) {
  if (rows > std::numeric_limits<int64_t>::max() / 16 / width) {
    return Status::Invalid("a range of ", rows, " rows is too large.");
  }
  const SchemaPtr schema = arrow::schema({field});
  return MakeRowSource(std::make_shared<RangeStore>(schema, width),
                       {schema, rows, HashText(field->name(), width)});
}

}  // namespace

Result<OpenSource> MakeRange(int64_t rows) {
  return MakeRangeSource(arrow::field("id", arrow::int64()), 1, rows);
}

Result<OpenSource> MakeTensorRange(int64_t rows, const std::vector<int64_t>& shape) {
  int64_t width = 1;
  for (const int64_t extent : shape) {
    if (extent < 1 || extent > std::numeric_limits<int32_t>::max() / width) {
      return Status::Invalid("a shape's sizes must be positive, and their product below 2^31.");
    }
    width *= extent;
  }
  const TypePtr type =
      shape.empty() ? arrow::int64() : arrow::extension::fixed_shape_tensor(arrow::int64(), shape);
  return MakeRangeSource(arrow::field("data", type), width, rows);
}

}  // namespace feedrail::internal
