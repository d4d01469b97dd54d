#include "feedrail/core/nesting.h"

#include <arrow/extension_type.h>
#include <arrow/type.h>

#include <algorithm>

namespace feedrail::internal {
namespace {

FieldPtr MapFrom(const std::string& path, const FieldPtr& field, const FieldVisit& visit) {
  const TypePtr& storage = StorageOf(field->type());
  const bool is_struct = storage->id() == arrow::Type::STRUCT;
  arrow::FieldVector children = storage->fields();
  for (FieldPtr& child : children) {
    child = MapFrom(is_struct ? path + "." + child->name() : path, child, visit);
  }
  if (children == storage->fields()) return visit(path, field);
  TypePtr type = WithChildren(storage, children);
  if (storage != field->type()) {
    const auto& extension = static_cast<const arrow::ExtensionType&>(*field->type());
    if (extension.extension_name().starts_with("arrow.")) {
      type = extension.Deserialize(type, extension.Serialize()).ValueOr(type);
    }
  }
  return visit(path, field->WithType(type));
}

}  // namespace

TypePtr StorageOf(const TypePtr& type) {
  if (type->id() != arrow::Type::EXTENSION) return type;
  return static_cast<const arrow::ExtensionType&>(*type).storage_type();
}

TypePtr WithChildren(const TypePtr& type, const arrow::FieldVector& children) {
  switch (type->id()) {
    case arrow::Type::STRUCT:
      return arrow::struct_(children);
    case arrow::Type::LIST:
      return arrow::list(children[0]);
    case arrow::Type::LARGE_LIST:
      return arrow::large_list(children[0]);
    case arrow::Type::LIST_VIEW:
      return arrow::list_view(children[0]);
    case arrow::Type::LARGE_LIST_VIEW:
      return arrow::large_list_view(children[0]);
    case arrow::Type::FIXED_SIZE_LIST:
      return arrow::fixed_size_list(
          children[0], static_cast<const arrow::FixedSizeListType&>(*type).list_size());
    case arrow::Type::MAP:
      return std::make_shared<arrow::MapType>(
          children[0], static_cast<const arrow::MapType&>(*type).keys_sorted());
    default:
      return type;  // Parquet has no other nested type.
  }
}

FieldPtr MapFields(const FieldPtr& column, const FieldVisit& visit) {
  return MapFrom(column->name(), column, visit);
}

SchemaPtr MapFields(const arrow::Schema& schema, const FieldVisit& visit) {
  arrow::FieldVector columns = schema.fields();
  for (FieldPtr& column : columns) column = MapFields(column, visit);
  return arrow::schema(std::move(columns), schema.metadata());
}

bool AnyType(const TypePtr& type, const std::function<bool(const arrow::DataType&)>& test) {
  const arrow::DataType& storage = *StorageOf(type);
  return test(storage) || std::ranges::any_of(storage.fields(), [&](const FieldPtr& child) {
           return AnyType(child->type(), test);
         });
}

FieldPtr WithWideIndices(const std::string& /*path*/, const FieldPtr& field) {
  if (field->type()->id() != arrow::Type::DICTIONARY) return field;
  const auto& type = static_cast<const arrow::DictionaryType&>(*field->type());
  if (type.bit_width() >= 32) return field;
  return field->WithType(arrow::dictionary(arrow::int32(), type.value_type(), type.ordered()));
}

}  // namespace feedrail::internal
