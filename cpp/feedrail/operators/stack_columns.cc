#include "feedrail/operators/stack_columns.h"

#include <arrow/array.h>
#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/interleave.h"

namespace feedrail::internal {
namespace {

/// Nulls become the NaN of a float as wide as `Word`.
template <typename Word>
void MarkNulls(const arrow::ArrayVector& columns, Word nan, uint8_t* bytes) {
  auto* out = reinterpret_cast<Word*>(bytes);
  const int64_t width = std::ssize(columns);
  for (int64_t c = 0; c < width; ++c) {
    const arrow::Array& column = *columns[c];
    if (column.null_count() == 0) continue;
    const uint8_t* validity = column.null_bitmap_data();
    for (int64_t row = 0; row < column.length(); ++row) {
      Word& value = out[row * width + c];
      value = arrow::bit_util::GetBit(validity, column.offset() + row) ? value : nan;
    }
  }
}

class StackOperator final : public NativeOperator {
 public:
  explicit StackOperator(StackOptions options)
      : NativeOperator(
            "stack_columns",
            Join(options.columns) + " -> " + options.name + ": " + options.type->ToString(),
            CountEffect::kKeeps),
        columns_(std::move(options.columns)),
        stacked_(columns_.begin(), columns_.end()),
        type_(std::move(options.type)),
        field_(arrow::field(std::move(options.name),
                            arrow::extension::fixed_shape_tensor(type_, {std::ssize(columns_)}))) {}

  std::optional<Names> NeededColumns(const Names& wanted) const override {
    Names inputs = wanted;
    inputs.erase(field_->name());
    inputs.insert(columns_.begin(), columns_.end());
    return inputs;
  }

  OperatorPtr Narrowed(const Names& /*wanted*/) const override { return nullptr; }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output == field_->name() ? std::nullopt : std::optional(output);
  }

 private:
  Result<ArrayPtr> Prepare(const arrow::RecordBatch& input, const std::string& name) const {
    ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(*input.schema(), name));
    const ArrayPtr column = input.column(index);
    const arrow::Type::type id = column->type_id();
    if (!arrow::is_numeric(id) && !arrow::is_decimal(id) && id != arrow::Type::BOOL &&
        id != arrow::Type::NA) {
      return SchemaError("column '", name, "' is ", *column->type(), ", not a number.");
    }
    if (column->null_count() > 0 && !arrow::is_floating(type_->id())) {
      return DataError("column '", name, "' has nulls, which ", *type_,
                       " cannot hold. Use fill_null first, or a float dtype.");
    }
    auto cast = CastArray(column, type_, Casting::kRounding);
    if (!cast.ok()) return DataError("column '", name, "': ", cast.status().message());
    return cast;
  }

  Result<BatchPtr> Transform(const BatchPtr& input) const override {
    arrow::ArrayVector parts;
    for (const std::string& name : columns_) {
      ARROW_ASSIGN_OR_RAISE(ArrayPtr part, Prepare(*input, name));
      parts.push_back(std::move(part));
    }
    const int64_t rows = input->num_rows();
    const int64_t count = rows * std::ssize(parts);
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer,
                          arrow::AllocateBuffer(count * type_->byte_width(), BufferPool()));
    const int width = type_->byte_width();
    std::vector<const uint8_t*> starts;
    starts.reserve(parts.size());
    for (const ArrayPtr& part : parts) {
      starts.push_back(part->data()->GetValues<uint8_t>(1, part->offset() * width));
    }
    Interleave(starts, width, rows, buffer->mutable_data());
    if (width == 2) MarkNulls<uint16_t>(parts, 0x7E00, buffer->mutable_data());
    if (width == 4) MarkNulls<uint32_t>(parts, 0x7FC00000, buffer->mutable_data());
    if (width == 8) MarkNulls<uint64_t>(parts, 0x7FF8000000000000, buffer->mutable_data());
    arrow::FieldVector fields;
    arrow::ArrayDataVector columns;
    for (int c = 0; c < input->num_columns(); ++c) {
      if (stacked_.contains(input->column_name(c))) continue;
      if (input->column_name(c) == field_->name()) {
        return SchemaError("there is already a column '", field_->name(), "'.");
      }
      fields.push_back(input->schema()->field(c));
      columns.push_back(input->column_data(c));
    }
    fields.push_back(field_);
    const auto values = arrow::ArrayData::Make(type_, count, {nullptr, std::move(buffer)}, 0);
    columns.push_back(arrow::ArrayData::Make(field_->type(), rows, {nullptr}, {values}, 0));
    return arrow::RecordBatch::Make(arrow::schema(std::move(fields), input->schema()->metadata()),
                                    rows, std::move(columns));
  }

  std::vector<std::string> columns_;
  Names stacked_;
  TypePtr type_;
  std::shared_ptr<arrow::Field> field_;
};

}  // namespace

void Visit(Fields& field, StackOptions& x) {
  field("columns", x.columns);
  field("name", x.name);
  field("dtype", x.type);
  if (!x.type) field.Require(Status::Invalid("stack_columns needs a type, not a null pointer."));
  if (x.columns.empty()) field.Require(Status::Invalid("stack_columns needs at least one column."));
  if (x.type && !arrow::is_numeric(x.type->id())) {
    field.Require(Status::Invalid("stack_columns needs a numeric dtype, not ", *x.type, "."));
  }
}

FEEDRAIL_REGISTER(StepType, kStackStep, StepType::Of<StackOperator, StackOptions>("stack_columns"));

OperatorPtr MakeStack(StackOptions options) {
  return std::make_shared<StackOperator>(std::move(options));
}

}  // namespace feedrail::internal
