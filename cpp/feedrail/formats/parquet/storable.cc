#include "feedrail/formats/parquet/storable.h"

#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal::pq {
namespace {

TypePtr StatedType(const TypePtr& type) {
  switch (type->id()) {
    case arrow::Type::DICTIONARY: {
      const TypePtr& values = static_cast<const arrow::DictionaryType&>(*type).value_type();
      return arrow::is_base_binary_like(values->id()) ? type : StatedType(values);
    }
    case arrow::Type::TIMESTAMP: {
      const auto& time = static_cast<const arrow::TimestampType&>(*type);
      return arrow::timestamp(std::max(time.unit(), arrow::TimeUnit::MILLI), time.timezone());
    }
    case arrow::Type::TIME32:
      return arrow::time32(arrow::TimeUnit::MILLI);
    case arrow::Type::DATE64:
      return arrow::date32();
    default:
      return type;
  }
}

/// Parquet stores these in less room than Arrow, or in a finer unit, which not all values fit.
bool IsStoredSmaller(const arrow::DataType& type) {
  const auto* time = dynamic_cast<const arrow::TimestampType*>(&type);
  return type.id() == arrow::Type::DATE64 || type.id() == arrow::Type::TIME32 ||
         arrow::is_decimal(type.id()) ||
         (time != nullptr && time->unit() == arrow::TimeUnit::SECOND);
}

bool NeedsCheck(const arrow::DataType& type) {
  if (type.id() == arrow::Type::DICTIONARY) {
    return IsStoredSmaller(*static_cast<const arrow::DictionaryType&>(type).value_type());
  }
  return IsStoredSmaller(type) ||
         std::ranges::any_of(type.fields(), [](const FieldPtr& part) { return !part->nullable(); });
}

Result<ArrayPtr> CastTo(const arrow::Array& values, const TypePtr& type) {
  arrow::compute::ExecContext context(BufferPool());
  return arrow::compute::Cast(values, type, arrow::compute::CastOptions::Safe(), &context);
}

Status CheckSmaller(const arrow::Array& values) {
  ARROW_RETURN_NOT_OK(values.ValidateFull());
  if (values.type_id() == arrow::Type::TIMESTAMP)
    return CastTo(values, StatedType(values.type())).status();
  if (values.type_id() != arrow::Type::DATE64) return {};
  for (const std::optional<int64_t> millis : static_cast<const arrow::Date64Array&>(values)) {
    const int64_t day = millis.value_or(0) / 86'400'000;
    if (!std::in_range<int32_t>(day)) return Status::Invalid("day ", day, " is out of range");
  }
  return {};
}

Result<ArrayPtr> ValuesInLists(const arrow::Array& lists) {
  switch (lists.type_id()) {
    case arrow::Type::LIST:
    case arrow::Type::MAP:
      return static_cast<const arrow::ListArray&>(lists).Flatten(BufferPool());
    case arrow::Type::LARGE_LIST:
      return static_cast<const arrow::LargeListArray&>(lists).Flatten(BufferPool());
    case arrow::Type::FIXED_SIZE_LIST:
      return static_cast<const arrow::FixedSizeListArray&>(lists).Flatten(BufferPool());
    case arrow::Type::LIST_VIEW:
      return static_cast<const arrow::ListViewArray&>(lists).Flatten(BufferPool());
    case arrow::Type::LARGE_LIST_VIEW:
      return static_cast<const arrow::LargeListViewArray&>(lists).Flatten(BufferPool());
    default:
      return Status::Invalid("Parquet has no ", *lists.type());
  }
}

/// `absent` of the values are null only because their struct is.
Status CheckValues(ArrayPtr values, const arrow::Field& field, int64_t absent) {
  if (!field.nullable() && values->null_count() > absent) {
    return Status::Invalid("'", field.name(), "' is declared not to be null, but is");
  }
  if (!AnyType(values->type(), NeedsCheck)) return {};
  if (values->type_id() == arrow::Type::EXTENSION) {
    values = static_cast<const arrow::ExtensionArray&>(*values).storage();
  }
  const TypePtr type = values->type();
  if (type->id() == arrow::Type::DICTIONARY) {
    return CheckSmaller(*static_cast<const arrow::DictionaryArray&>(*values).dictionary());
  }
  if (type->num_fields() == 0) return CheckSmaller(*values);
  if (type->id() == arrow::Type::STRUCT) {
    ARROW_ASSIGN_OR_RAISE(const arrow::ArrayVector parts,
                          static_cast<const arrow::StructArray&>(*values).Flatten(BufferPool()));
    for (int i = 0; i < type->num_fields(); ++i) {
      ARROW_RETURN_NOT_OK(CheckValues(parts[i], *type->field(i), values->null_count()));
    }
    return {};
  }
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr items, ValuesInLists(*values));
  return CheckValues(items, *type->field(0), 0);
}

}  // namespace

SchemaPtr StatedSchema(const arrow::Schema& schema) {
  return MapFields(schema, [](const std::string& path, const FieldPtr& field) {
    const TypePtr type = StatedType(field->type());
    return WithWideIndices(path, type->Equals(field->type()) ? field : field->WithType(type));
  });
}

SchemaPtr WritableSchema(const arrow::Schema& schema) {
  return MapFields(schema, [](const std::string& /*path*/, const FieldPtr& field) {
    const auto* list =
        dynamic_cast<const arrow::FixedSizeListType*>(StorageOf(field->type()).get());
    const bool is_empty = list != nullptr && list->list_size() == 0;
    return is_empty ? field->WithType(arrow::list(list->value_field())) : field;
  });
}

Result<BatchPtr> MakeWritable(const arrow::RecordBatch& rows, const SchemaPtr& writable) {
  if (rows.num_columns() == 0 && rows.num_rows() > 0) {
    return SchemaError("Parquet cannot hold rows that have no columns. Keep at least one.");
  }
  arrow::ArrayVector columns = rows.columns();
  for (int c = 0; c < rows.num_columns(); ++c) {
    const arrow::Field& field = *rows.schema()->field(c);
    const Status status = CheckValues(columns[c], field, 0);
    if (status.IsInvalid()) {
      return SchemaError("Parquet would change a value of column '", field.name(),
                         "': ", status.message(),
                         ". Give the column a type that holds its values.");
    }
    ARROW_RETURN_NOT_OK(status);
    if (const TypePtr& type = writable->field(c)->type(); !type->Equals(field.type())) {
      ARROW_ASSIGN_OR_RAISE(columns[c], CastTo(*columns[c], type));
    }
  }
  return arrow::RecordBatch::Make(writable, rows.num_rows(), std::move(columns));
}

}  // namespace feedrail::internal::pq
