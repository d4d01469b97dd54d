#include "feedrail/core/batches.h"

#include <arrow/array.h>
#include <arrow/array/util.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "feedrail/core/cast.h"
#include "feedrail/core/common_type.h"
#include "feedrail/core/dictionaries.h"
#include "feedrail/core/strings.h"

namespace feedrail::internal {
namespace {

using arrow::ArrayData;
using arrow::Type;

int64_t BytesOfRange(const ArrayData& data, int64_t start, int64_t length);

template <typename Offset>
int64_t VariableBytes(const ArrayData& data, int64_t start, int64_t length) {
  const auto* offsets = data.GetValues<Offset>(1) + start;
  const int64_t values = offsets[length] - offsets[0];
  return length * static_cast<int64_t>(sizeof(Offset)) +
         (data.child_data.empty() ? values : BytesOfRange(*data.child_data[0], offsets[0], values));
}

int64_t BytesOfRange(const ArrayData& data, int64_t start, int64_t length) {
  if (length == 0) return 0;
  const arrow::DataType* type = data.type.get();
  if (type->id() == Type::EXTENSION) {
    type = static_cast<const arrow::ExtensionType*>(type)->storage_type().get();
  }
  int64_t bytes = 0;
  switch (type->id()) {
    case Type::STRING:
    case Type::BINARY:
    case Type::LIST:
    case Type::MAP:
      return VariableBytes<int32_t>(data, start, length);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
    case Type::LARGE_LIST:
      return VariableBytes<int64_t>(data, start, length);
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      for (int64_t i = start; i < start + length; ++i) {
        const auto& view = data.GetValues<arrow::BinaryViewType::c_type>(1)[i];
        bytes += 16 + (data.IsNull(i) || view.is_inline() ? 0 : view.size());
      }
      return bytes;
    case Type::FIXED_SIZE_LIST: {
      const int64_t size = static_cast<const arrow::FixedSizeListType*>(type)->list_size();
      return BytesOfRange(*data.child_data[0], (data.offset + start) * size, length * size);
    }
    case Type::STRUCT:
      for (const auto& child : data.child_data)
        bytes += BytesOfRange(*child, data.offset + start, length);
      return bytes;
    default:
      if (type->bit_width() > 0) return (length * type->bit_width() + 7) / 8;
      for (const auto& child : data.child_data) bytes += BytesOfRange(*child, 0, child->length);
      return bytes / data.length * length;
  }
}

void CountNullsWithin(const ArrayData& data) {
  data.GetNullCount();
  for (const auto& child : data.child_data) CountNullsWithin(*child);
}

std::optional<int64_t> FixedBitsOf(const arrow::DataType& type) {
  if (type.id() == arrow::Type::EXTENSION) {
    return FixedBitsOf(*static_cast<const arrow::ExtensionType&>(type).storage_type());
  }
  if (type.id() == arrow::Type::FIXED_SIZE_LIST) {
    const auto& list = static_cast<const arrow::FixedSizeListType&>(type);
    const std::optional<int64_t> bits = FixedBitsOf(*list.value_type());
    return bits ? std::optional(*bits * list.list_size()) : std::nullopt;
  }
  const bool is_fixed = type.bit_width() > 0 && type.id() != arrow::Type::DICTIONARY;
  return is_fixed ? std::optional<int64_t>(type.bit_width()) : std::nullopt;
}

}  // namespace

BatchPtr BareRows(int64_t count) {
  static const SchemaPtr no_columns = arrow::schema(arrow::FieldVector{});
  return arrow::RecordBatch::Make(no_columns, count, arrow::ArrayVector{});
}

Result<BatchPtr> EmptyBatch(const SchemaPtr& schema) {
  arrow::ArrayVector columns;
  for (const auto& field : schema->fields()) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), arrow::MakeArrayOfNull(field->type(), 0));
  }
  return arrow::RecordBatch::Make(schema, 0, std::move(columns));
}

int64_t BytesOf(const arrow::RecordBatch& batch) {
  int64_t bytes = 0;
  for (const auto& column : batch.column_data()) bytes += BytesOfRange(*column, 0, column->length);
  return bytes;
}

std::optional<int64_t> FixedRowBytes(const SchemaPtr& schema) {
  if (!schema) return std::nullopt;
  int64_t bytes = 0;
  for (const FieldPtr& field : schema->fields()) {
    const std::optional<int64_t> bits = FixedBitsOf(*field->type());
    if (!bits) return std::nullopt;
    bytes += (*bits + 7) / 8;
  }
  return bytes;
}

void CountNulls(const arrow::RecordBatch& batch) {
  for (const auto& column : batch.column_data()) CountNullsWithin(*column);
}

Result<int> FindColumn(const arrow::Schema& schema, const std::string& name) {
  const int index = schema.GetFieldIndex(name);
  if (index >= 0) return index;
  if (schema.GetAllFieldIndices(name).size() > 1) {
    return SchemaError("several columns are called '", name, "'.");
  }
  return SchemaError("there is no column '", name, "'. The columns are [",
                     Quoted(schema.field_names()), "].");
}

Result<SchemaPtr> CommonSchema(const SchemaPtr& first, const SchemaPtr& second) {
  if (first == second || first->Equals(*second, /*check_metadata=*/true)) return first;
  arrow::FieldVector fields;
  for (const auto& field : first->fields()) {
    const auto other = second->GetFieldByName(field->name());
    if (!other) break;
    if (PixelsDiffer(*field, *other)) {
      return SchemaError("column '", field->name(),
                         "' holds images of modes that do not mix, such ",
                         "as palette indices or CMYK beside others. Decode all with one mode=.");
    }
    if (!fields.emplace_back(CommonField(field, other))) {
      return SchemaError("column '", field->name(), "' is ",
                         ShownBeside(*field->type(), *other->type()), " in some rows and ",
                         ShownBeside(*other->type(), *field->type()), " in others.");
    }
  }
  if (std::ssize(fields) != first->num_fields() || std::ssize(fields) != second->num_fields()) {
    return SchemaError("some rows have the columns [", Quoted(first->field_names()),
                       "] and others [", Quoted(second->field_names()), "].");
  }
  if (fields == first->fields()) return first;
  SchemaPtr common = arrow::schema(std::move(fields), first->metadata());
  return common->Equals(*first, /*check_metadata=*/true) ? first : common;
}

Status Unify(std::vector<BatchPtr>& batches) {
  if (batches.size() < 2) return {};
  SchemaPtr schema = batches[0]->schema();
  for (const BatchPtr& batch : batches) {
    ARROW_ASSIGN_OR_RAISE(schema, CommonSchema(schema, batch->schema()));
  }
  for (BatchPtr& batch : batches) {
    ARROW_ASSIGN_OR_RAISE(batch, Conform(batch, schema));
  }
  for (int c = 0; c < schema->num_fields(); ++c) {
    ARROW_RETURN_NOT_OK(UnifyDictionaries(batches, c));
  }
  return {};
}

Result<BatchPtr> SchemaKeeper::Admit(const BatchPtr& batch) {
  if (batch->num_rows() == 0) return batch;
  ARROW_RETURN_NOT_OK(Widen(batch->schema()));
  return Conform(batch, schema_);
}

Result<SchemaPtr> SchemaKeeper::Widen(const SchemaPtr& schema) {
  ARROW_ASSIGN_OR_RAISE(schema_, CommonSchema(schema_ ? schema_ : schema, schema));
  return schema_;
}

}  // namespace feedrail::internal
