#include "feedrail/formats/parquet/restoring.h"

#include <arrow/array.h>
#include <arrow/type.h>

#include <algorithm>

#include "feedrail/formats/parquet/int96.h"
#include "feedrail/formats/parquet/steering.h"
#include "feedrail/formats/parquet/tensors.h"

namespace feedrail::internal::pq {
namespace {

/// The type that a child of `stored` is to become, if that can be told; otherwise null.
TypePtr WantedChild(const TypePtr& wanted, const arrow::DataType& stored, int child) {
  if (!wanted) return nullptr;
  const arrow::DataType& storage = *StorageOf(wanted);
  if (stored.id() == arrow::Type::STRUCT && storage.id() == arrow::Type::STRUCT) {
    const FieldPtr field =
        static_cast<const arrow::StructType&>(storage).GetFieldByName(stored.field(child)->name());
    if (field) return field->type();
  }
  return storage.num_fields() == stored.num_fields() ? storage.field(child)->type() : nullptr;
}

std::optional<arrow::TimeUnit::type> UnitFor(const TypePtr& wanted) {
  if (wanted && arrow::is_integer(wanted->id())) return arrow::TimeUnit::NANO;
  if (!wanted || wanted->id() != arrow::Type::TIMESTAMP) return std::nullopt;
  return std::max(static_cast<const arrow::TimestampType&>(*wanted).unit(), arrow::TimeUnit::MICRO);
}

int ListDepth(const arrow::DataType& type) {
  return arrow::is_list(type.id()) ? 1 + ListDepth(*type.field(0)->type()) : 0;
}

/// Whether the lists that a foreign tensor is stored as are wanted, and not the tensor.
bool WantsStoredLists(const TypePtr& wanted, const TypePtr& stored) {
  if (!wanted) return false;
  if (StorageOf(wanted)->Equals(stored)) return true;
  const bool has_encoded_text = AnyType(stored, [](const arrow::DataType& type) {
    return type.id() == arrow::Type::FIXED_SIZE_BINARY;
  });
  return !has_encoded_text && ListDepth(*stored) > 0 && ListDepth(*stored) == ListDepth(*wanted);
}

Result<ArrayDataPtr> RestoreLeaf(const ArrayDataPtr& data, const arrow::DataType& stored,
                                 const TypePtr& wanted, const Calendar& calendar) {
  if (stored.id() == arrow::Type::TIMESTAMP && data->type->id() == arrow::Type::FIXED_SIZE_BINARY) {
    return DecodeInt96(*data, UnitFor(wanted), calendar);
  }
  const auto count = static_cast<size_t>(data->length);
  if (count == 0 || !calendar.Rebases(*data->type)) return data;
  if (data->type->id() == arrow::Type::DATE32) {
    Calendar::RebaseDates({data->GetMutableValues<int32_t>(1), count});
    return data;
  }
  const std::span ticks(data->GetMutableValues<int64_t>(1), count);
  for (int64_t i = 0; data->MayHaveNulls() && i < data->length; ++i) {
    if (data->IsNull(i)) ticks[i] = 0;
  }
  const auto unit = static_cast<const arrow::TimestampType&>(*data->type).unit();
  ARROW_RETURN_NOT_OK(calendar.RebaseTimes(ticks, TicksPerSecond(unit)));
  return data;
}

Result<ArrayDataPtr> RestoreData(const ArrayDataPtr& decoded, const arrow::Field& field,
                                 const TypePtr& wanted, const Calendar& calendar) {
  const TypePtr& stored = StorageOf(field.type());
  if (stored->num_fields() == 0) return RestoreLeaf(decoded, *stored, wanted, calendar);
  ArrayDataPtr data = decoded->Copy();
  const TypePtr layout = StorageOf(data->type);
  arrow::FieldVector children = layout->fields();
  if (std::ssize(children) != stored->num_fields()) return decoded;
  for (int i = 0; i < stored->num_fields(); ++i) {
    ArrayDataPtr& child = data->child_data[i];
    ARROW_ASSIGN_OR_RAISE(
        child, RestoreData(child, *stored->field(i), WantedChild(wanted, *stored, i), calendar));
    children[i] = children[i]->WithType(child->type);
  }
  data->type = WithChildren(layout, children);
  if (data->type->Equals(stored)) data->type = field.type();
  if (ForeignTypeOf(field).empty() || WantsStoredLists(wanted, stored)) return data;
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr tensors, ToArrowTensors(arrow::MakeArray(data), field));
  return tensors->data();
}

}  // namespace

bool NeedsRestoring(const Footer& footer, int field) {
  const TypePtr& type = footer.stored->field(field)->type();
  return std::ranges::count(footer.int96, field, &Int96Column::field) > 0 ||
         !type->Equals(footer.schema->field(field)->type()) ||
         AnyType(type, [&](const arrow::DataType& each) { return footer.calendar.Rebases(each); });
}

Result<ArrayPtr> Restore(const ArrayPtr& decoded, const Footer& footer, int field,
                         const TypePtr& wanted) {
  return RestoreData(decoded->data(), *footer.stored->field(field), wanted, footer.calendar)
      .Map(arrow::MakeArray);
}

}  // namespace feedrail::internal::pq
