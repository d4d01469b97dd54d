#include "feedrail/core/cast.h"

#include <arrow/array.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/util.h>
#include <arrow/compute/api_vector.h>
#include <arrow/compute/exec.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast_plain.h"
#include "feedrail/core/common_type.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/json_values.h"
#include "feedrail/core/marks.h"
#include "feedrail/core/nesting.h"
#include "feedrail/core/tensors.h"

namespace feedrail::internal {
namespace {

using arrow::Type;

constexpr std::string_view kNotNullable = "it has nulls, but its field is not nullable.";

ArrayPtr WithoutExtension(const ArrayPtr& array) {
  return array->type_id() == Type::EXTENSION
             ? static_cast<const arrow::ExtensionArray&>(*array).storage()
             : array;
}

/// The same buffers, under a type that differs at most in its fields' names and metadata, or
/// as a list does from a map.
ArrayDataPtr Relabelled(const arrow::ArrayData& data, const TypePtr& type) {
  auto copy = data.Copy();
  copy->type = type;
  for (int i = 0; i < type->num_fields(); ++i) {
    copy->child_data[i] = Relabelled(*data.child_data[i], type->field(i)->type());
  }
  return copy;
}

class Caster {
 public:
  explicit Caster(Casting casting) : casting_(casting) {}

  Result<ArrayPtr> Cast(const ArrayPtr& array, const TypePtr& type) const {
    const TypePtr& from = array->type();
    if (from->Equals(*type, /*check_metadata=*/true)) return array;
    if (from->Equals(*type)) return arrow::MakeArray(Relabelled(*array->data(), type));
    if (from->id() == Type::NA ||
        (casting_ == Casting::kWiden && array->null_count() == array->length())) {
      return arrow::MakeArrayOfNull(type, array->length(), BufferPool());
    }
    if (from->id() == Type::DICTIONARY || type->id() == Type::DICTIONARY) {
      return Dictionaries(array, type);
    }
    if (IsJson(*type) && !IsJson(*from)) return ToJson(array, type);
    if (IsJson(*from) && StorageOf(type)->num_fields() > 0) {
      return Status::Invalid(
          "JSON is not taken apart by a cast. Give the type in the reader's column_types=, or use "
          "map(lambda row: row, schema=...).");
    }
    if (IsTensor(*from) || IsTensor(*type)) return Tensors(array, type);
    if (from->id() == Type::EXTENSION || type->id() == Type::EXTENSION) return Stored(array, type);
    if (from->id() == Type::STRUCT && type->id() == Type::STRUCT) return Structs(array, type);
    if (from->id() == Type::LIST && type->id() == Type::STRUCT) return Places(array, type);
    if (from->id() == Type::MAP && type->id() == Type::MAP) return Maps(*array, type);
    if (from->id() == Type::MAP && IsList(*type)) {
      return Cast(arrow::MakeArray(Relabelled(*array->data(), arrow::list(from->field(0)))), type);
    }
    if (arrow::is_list_view(from->id())) return FromViews(*array, type);
    if (IsList(*from) && arrow::is_list_view(type->id())) return ToViews(array, type);
    if (IsList(*from) && IsList(*type)) {
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr lists, Items(array, WithChildren(from, type->fields())));
      return CastPlain(lists, type, /*integers_may_round=*/false);
    }
    return CastPlain(array, type, casting_ == Casting::kRounding);
  }

 private:
  Result<ArrayPtr> Stored(const ArrayPtr& array, const TypePtr& type) const {
    ARROW_ASSIGN_OR_RAISE(ArrayPtr storage, Cast(WithoutExtension(array), StorageOf(type)));
    return type->id() == Type::EXTENSION ? arrow::ExtensionType::WrapArray(type, storage) : storage;
  }

  Result<ArrayPtr> Dictionaries(const ArrayPtr& array, const TypePtr& type) const {
    arrow::compute::ExecContext context(BufferPool());
    if (type->id() != Type::DICTIONARY) {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(*array);
      // Arrow takes no rows from views.
      ArrayPtr values = coded.dictionary();
      if (arrow::is_binary_view_like(values->type_id())) {
        const bool is_text = values->type_id() == Type::STRING_VIEW;
        ARROW_ASSIGN_OR_RAISE(values,
                              Cast(values, is_text ? arrow::large_utf8() : arrow::large_binary()));
      }
      ARROW_ASSIGN_OR_RAISE(values, arrow::compute::Take(*values, *coded.indices(),
                                                         arrow::compute::TakeOptions(), &context));
      return Cast(values, type);
    }
    const auto& wanted = static_cast<const arrow::DictionaryType&>(*type);
    ArrayPtr encoded = array;
    if (array->type_id() != Type::DICTIONARY) {
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr values, Cast(array, wanted.value_type()));
      ARROW_ASSIGN_OR_RAISE(const arrow::Datum result,
                            arrow::compute::DictionaryEncode(
                                values, arrow::compute::DictionaryEncodeOptions(), &context));
      encoded = result.make_array();
    }
    const auto& coded = static_cast<const arrow::DictionaryArray&>(*encoded);
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr values, Cast(coded.dictionary(), wanted.value_type()));
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr indices, Cast(coded.indices(), wanted.index_type()));
    return std::make_shared<arrow::DictionaryArray>(type, indices, values);
  }

  Result<ArrayPtr> ToJson(const ArrayPtr& array, const TypePtr& type) const {
    const bool is_text =
        arrow::is_string(array->type_id()) || array->type_id() == Type::STRING_VIEW;
    if (is_text && casting_ != Casting::kWiden) return Stored(array, type);
    if (!FitsJson(arrow::Field("", array->type()))) {
      return Status::Invalid("JSON does not hold such values.");
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr texts, ToJsonText(*array));
    return Stored(texts, type);
  }

  Result<ArrayPtr> Tensors(const ArrayPtr& array, const TypePtr& type) const {
    const TensorForm wanted = FormOf(type);
    const TensorForm own = FormOf(array->type());
    // A flat list has no shape to lose, and a vector is stored as one.
    const bool is_flat_list = IsList(*array->type()) && own.rank == 1;
    const bool becomes_flat_list = IsList(*type) && wanted.rank == 1 && own.rank == 1;
    const bool is_flat =
        (is_flat_list && wanted.shape && !IsList(*type)) || (becomes_flat_list && own.shape);
    if (is_flat) {
      return Stored(array, type);
    }
    const TypePtr same_layout = WithValues(array->type(), wanted.values);
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr tensors,
                          same_layout->id() == Type::STRUCT ? Structs(array, same_layout)
                          : IsTensor(*same_layout)          ? Stored(array, same_layout)
                                                            : Cast(array, same_layout));
    return same_layout->Equals(*type) ? tensors : ChangeLayout(tensors, type);
  }

  /// For lists or maps that keep their offsets.
  Result<ArrayPtr> Items(const ArrayPtr& array, const TypePtr& type) const {
    auto data = array->data()->Copy();
    const TypePtr& item_type = type->field(0)->type();
    if (data->length > 0 && IsSlice(*data) && !data->child_data[0]->type->Equals(*item_type)) {
      // The items of other rows are neither to be cast nor to be complained about.
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr own, Copy(array));
      data = own->data();
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr items,
                          Cast(arrow::MakeArray(data->child_data[0]), item_type));
    data->child_data[0] = items->data();
    data->type = type;
    ArrayPtr lists = arrow::MakeArray(data);
    if (!type->field(0)->nullable() && items->null_count() > 0) {
      arrow::compute::ExecContext context(BufferPool());
      ARROW_ASSIGN_OR_RAISE(const arrow::Datum present,
                            arrow::compute::CallFunction("list_flatten", {lists}, &context));
      if (present.null_count() > 0) return Status::Invalid(kNotNullable);
    }
    return lists;
  }

  /// Writers have their own names for the keys and values of a map.
  Result<ArrayPtr> Maps(const arrow::Array& array, const TypePtr& type) const {
    const auto& own = static_cast<const arrow::MapType&>(*array.type());
    const auto& wanted = static_cast<const arrow::MapType&>(*type);
    const auto renamed =
        std::make_shared<arrow::MapType>(own.key_field()->WithName(wanted.key_field()->name()),
                                         own.item_field()->WithName(wanted.item_field()->name()));
    return Items(arrow::MakeArray(Relabelled(*array.data(), renamed)), type);
  }

  /// Arrow's cast takes a view's offsets for those of a list.
  Result<ArrayPtr> FromViews(const arrow::Array& array, const TypePtr& type) const {
    ArrayPtr lists;
    if (array.type_id() == Type::LIST_VIEW) {
      const auto& views = static_cast<const arrow::ListViewArray&>(array);
      ARROW_ASSIGN_OR_RAISE(lists, arrow::ListArray::FromListView(views, BufferPool()));
    } else {
      const auto& views = static_cast<const arrow::LargeListViewArray&>(array);
      ARROW_ASSIGN_OR_RAISE(lists, arrow::LargeListArray::FromListView(views, BufferPool()));
    }
    return Cast(lists, type);
  }

  Result<ArrayPtr> ToViews(const ArrayPtr& array, const TypePtr& type) const {
    const bool is_large = type->id() == Type::LARGE_LIST_VIEW;
    const FieldPtr& item = type->field(0);
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr lists,
                          Cast(array, is_large ? arrow::large_list(item) : arrow::list(item)));
    ArrayPtr views;
    if (is_large) {
      const auto& own = static_cast<const arrow::LargeListArray&>(*lists);
      ARROW_ASSIGN_OR_RAISE(views, arrow::LargeListViewArray::FromList(own, BufferPool()));
    } else {
      const auto& own = static_cast<const arrow::ListArray&>(*lists);
      ARROW_ASSIGN_OR_RAISE(views, arrow::ListViewArray::FromList(own, BufferPool()));
    }
    return arrow::MakeArray(Relabelled(*views->data(), type));
  }

  static bool IsSlice(const arrow::ArrayData& lists) {
    const int64_t items = lists.child_data[0]->length;
    if (lists.offset > 0) return true;
    if (lists.type->id() == Type::FIXED_SIZE_LIST) {
      const auto& type = static_cast<const arrow::FixedSizeListType&>(*lists.type);
      return lists.length * type.list_size() < items;
    }
    return items > (lists.type->id() == Type::LARGE_LIST
                        ? lists.GetValues<int64_t>(1)[lists.length]
                        : lists.GetValues<int32_t>(1)[lists.length]);
  }

  /// A field for each place in the lists.
  Result<ArrayPtr> Places(const ArrayPtr& array, const TypePtr& type) const {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr own, Copy(array));
    const auto& lists = static_cast<const arrow::ListArray&>(*own);
    arrow::compute::ExecContext context(BufferPool());
    arrow::ArrayDataVector members;
    for (int place = 0; place < type->num_fields(); ++place) {
      arrow::Int32Builder indices(BufferPool());
      for (int64_t row = 0; row < lists.length(); ++row) {
        if (lists.IsValid(row) && lists.value_length(row) != type->num_fields()) {
          return Status::Invalid("a row has ", lists.value_length(row), " values.");
        }
        ARROW_RETURN_NOT_OK(lists.IsValid(row) ? indices.Append(lists.value_offset(row) + place)
                                               : indices.AppendNull());
      }
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr picks, indices.Finish());
      ARROW_ASSIGN_OR_RAISE(
          ArrayPtr member,
          arrow::compute::Take(*lists.values(), *picks, arrow::compute::TakeOptions(), &context));
      // Text must not be parsed for a place that holds numbers in other rows.
      const TypePtr& wanted = type->field(place)->type();
      if (member->null_count() < member->length() && casting_ == Casting::kWiden &&
          !CommonField(lists.type()->field(0), type->field(place))) {
        return Status::Invalid("place ", place, " holds ", *member->type(), " and ", *wanted, ".");
      }
      ARROW_ASSIGN_OR_RAISE(member, Cast(member, wanted));
      members.push_back(member->data());
    }
    return arrow::MakeArray(
        arrow::ArrayData::Make(type, lists.length(), {lists.null_bitmap()}, std::move(members)));
  }

  /// Fields are matched by name. One that is new is null.
  Result<ArrayPtr> Structs(const ArrayPtr& array, const TypePtr& type) const {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr own, array->offset() > 0 ? Copy(array) : array);
    const auto& structs = static_cast<const arrow::StructArray&>(*own);
    arrow::ArrayDataVector members;
    int found = 0;
    for (int i = 0; i < type->num_fields(); ++i) {
      const arrow::Field& field = *type->field(i);
      const int index = structs.struct_type()->GetFieldIndex(field.name());
      Result<ArrayPtr> member = arrow::MakeArrayOfNull(field.type(), own->length(), BufferPool());
      if (index >= 0) {
        ++found;
        ARROW_ASSIGN_OR_RAISE(const ArrayPtr values,
                              structs.GetFlattenedField(index, BufferPool()));
        member = CastColumn(*own->type()->field(index), values, field.type(), casting_);
        if (member.ok() && !field.nullable() && (*member)->null_count() > own->null_count()) {
          member = Status::Invalid(kNotNullable);
        }
      } else if (!field.nullable()) {
        member = Status::Invalid("it is missing.");
      }
      ARROW_RETURN_NOT_OK(WithContext(member.status(), "'" + field.name() + "'"));
      members.push_back((*member)->data());
    }
    if (found == 0 && structs.num_fields() > 0) return Status::Invalid("they share no field.");
    return arrow::MakeArray(arrow::ArrayData::Make(type, own->length(), {own->null_bitmap()},
                                                   std::move(members), own->data()->null_count));
  }

  Casting casting_;
};

}  // namespace

Result<ArrayPtr> CastArray(const ArrayPtr& array, const TypePtr& type, Casting casting) {
  return Caster(casting).Cast(array, type);
}

Result<ArrayPtr> CastColumn(const arrow::Field& field, const ArrayPtr& array, const TypePtr& type,
                            Casting casting) {
  if (!IsMarkedArray(field) || !IsList(*array->type()) || !IsTensor(*type)) {
    return CastArray(array, type, casting);
  }
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr lists,
                        CastArray(array, WithValues(array->type(), FormOf(type).values), casting));
  return ChangeLayout(lists, type);
}

Result<BatchPtr> Conform(const BatchPtr& batch, const SchemaPtr& schema, Casting casting) {
  if (batch->schema() == schema || batch->schema()->Equals(*schema, /*check_metadata=*/true)) {
    return batch;
  }
  arrow::ArrayVector columns;
  for (const auto& field : schema->fields()) {
    ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(*batch->schema(), field->name()));
    const arrow::Field& own = *batch->schema()->field(index);
    auto column = CastColumn(own, batch->column(index), field->type(), casting);
    if (column.ok() && !field->nullable() && own.nullable() && (*column)->null_count() > 0) {
      column = Status::Invalid(kNotNullable);
    }
    if (!column.ok()) {
      return SchemaError("column '", field->name(), "' is ", *own.type(), " and cannot become ",
                         *field->type(), ": ", column.status().message());
    }
    columns.push_back(*std::move(column));
  }
  return arrow::RecordBatch::Make(schema, batch->num_rows(), std::move(columns));
}

}  // namespace feedrail::internal
