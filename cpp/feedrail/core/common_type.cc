#include "feedrail/core/common_type.h"

#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/extension/json.h>
#include <arrow/extension/variable_shape_tensor.h>
#include <arrow/type.h>

#include <algorithm>

#include "feedrail/core/json_values.h"
#include "feedrail/core/nesting.h"
#include "feedrail/core/tensors.h"

namespace feedrail::internal {
namespace {

using arrow::Type;

bool HasMark(const arrow::Field& field, std::string_view key) {
  return !MarkOf(field, key).empty();
}

bool HoldsOnlyNulls(const arrow::Field& field) {
  return field.type()->id() == Type::NA || MarkOf(field, kTentativeMark) == "nulls";
}

/// A dictionary or a view stands for its plain values.
TypePtr PlainType(const TypePtr& type) {
  if (type->id() == Type::DICTIONARY) {
    return PlainType(static_cast<const arrow::DictionaryType&>(*type).value_type());
  }
  if (type->id() == Type::STRING_VIEW) return arrow::large_utf8();
  return type->id() == Type::BINARY_VIEW ? arrow::large_binary() : type;
}

class TypeMerger {
 public:
  /// With `is_inferred`, dicts whose keys or kinds differ become JSON.
  explicit TypeMerger(bool is_inferred) : is_inferred_(is_inferred) {}

  FieldPtr Fields(const FieldPtr& first, const FieldPtr& second) const {
    if (first->Equals(*second, /*check_metadata=*/true)) return first;
    if (HoldsOnlyNulls(*first) || HoldsOnlyNulls(*second)) {
      const bool second_decides = HoldsOnlyNulls(*first) && second->type()->id() != Type::NA;
      const FieldPtr field = (second_decides ? second : first)->WithName(first->name());
      return WithMark(field->WithNullable(true), kOptionalMark,
                      Either(*first, *second, kOptionalMark));
    }
    if (PixelsDiffer(*first, *second)) return nullptr;
    const bool are_tensors = IsTensor(*first->type()) || IsTensor(*second->type()) ||
                             IsMarkedArray(*first) || IsMarkedArray(*second);
    const TypePtr type = are_tensors ? Tensors(*first, *second) : Types(*first, *second);
    if (!type) return nullptr;
    FieldPtr field = first->WithType(type)->WithNullable(first->nullable() || second->nullable());
    for (const auto key : {kValueMark, kInferredMark, kOptionalMark, kPixelsMark}) {
      field = WithMark(field, key, Either(*first, *second, key));
    }
    for (const auto key : {kDtypeMark, kTentativeMark}) {
      if (MarkOf(*first, key) != MarkOf(*second, key)) field = WithMark(field, key, "");
    }
    // Rows of a fixed shape came stacked, and still do where they agree.
    const bool was_stacked = FormOf(first->type()).shape && FormOf(second->type()).shape;
    if (are_tensors && !FormOf(type).shape && (was_stacked || !FormOf(type).rank)) {
      field = WithMark(field, kValueMark, "array");
    }
    return field;
  }

 private:
  static std::string Either(const arrow::Field& first, const arrow::Field& second,
                            std::string_view key) {
    const bool second_decides = key == kOptionalMark && MarkOf(second, key) == "false";
    return MarkOf(HasMark(first, key) && !second_decides ? first : second, key);
  }

  TypePtr Values(const TypePtr& first, const TypePtr& second) const {
    const FieldPtr field = Fields(arrow::field("", first), arrow::field("", second));
    return field ? field->type() : nullptr;
  }

  TypePtr Tensors(const arrow::Field& first, const arrow::Field& second) const {
    const TensorForm one = FormOf(first.type());
    const TensorForm other = FormOf(second.type());
    const TypePtr values = HasMark(first, kTentativeMark)    ? other.values
                           : HasMark(second, kTentativeMark) ? one.values
                                                             : Values(one.values, other.values);
    if (!values) return nullptr;
    TypePtr same_layout = WithValues(first.type(), values);
    if (same_layout->Equals(WithValues(second.type(), values))) return same_layout;
    const bool is_plain_value =
        (one.rank == 0 && !IsMarkedArray(first)) || (other.rank == 0 && !IsMarkedArray(second));
    if (is_plain_value || values->num_fields() > 0) return nullptr;
    if (!one.rank || one.rank != other.rank) return TensorOfAnyRank(values);
    if (one.shape && one.shape == other.shape) {
      return arrow::extension::fixed_shape_tensor(values, *one.shape);
    }
    if (one.rank == 1) return arrow::list(values);
    // Arrow's tensors of varying shape hold values of a fixed width.
    return arrow::is_fixed_width(*values)
               ? arrow::extension::variable_shape_tensor(values, *one.rank)
               : TensorOfAnyRank(values);
  }

  TypePtr Types(const arrow::Field& first, const arrow::Field& second) const {
    const TypePtr& one = first.type();
    const TypePtr& other = second.type();
    if (one->Equals(*other, /*check_metadata=*/true)) return one;
    if (IsJson(*one) || IsJson(*other)) return JsonIfBothFit(first, second);
    if (IsList(*one) && IsList(*other)) return Lists(one, other);
    if (one->id() == Type::STRUCT && other->id() == Type::STRUCT) return Structs(first, second);
    if (one->id() == Type::MAP && other->id() == Type::MAP) return Maps(*one, *other);
    if (HasMark(first, kValueMark) && one->id() == Type::STRUCT && IsList(*other)) {
      return Tuples(*one, other->field(0));
    }
    if (HasMark(second, kValueMark) && other->id() == Type::STRUCT && IsList(*one)) {
      return Tuples(*other, one->field(0));
    }
    const bool are_dictionaries = one->id() == Type::DICTIONARY && other->id() == Type::DICTIONARY;
    if (const TypePtr values =
            are_dictionaries ? Values(PlainType(one), PlainType(other)) : nullptr) {
      const auto& coded = static_cast<const arrow::DictionaryType&>(*one);
      const auto& twin = static_cast<const arrow::DictionaryType&>(*other);
      return arrow::dictionary(ByArrow(coded.index_type(), twin.index_type()), values,
                               coded.ordered() && twin.ordered());
    }
    if (PlainType(one) != one || PlainType(other) != other) {
      return Values(PlainType(one), PlainType(other));
    }
    return Plain(one, other);
  }

  static TypePtr JsonIfBothFit(const arrow::Field& first, const arrow::Field& second) {
    return FitsJson(first) && FitsJson(second) ? arrow::extension::json() : nullptr;
  }

  TypePtr Lists(const TypePtr& first, const TypePtr& second) const {
    const FieldPtr items = Fields(first->field(0), second->field(0));
    if (!items) return nullptr;
    TypePtr same_kind = WithChildren(first, {items});
    if (same_kind->Equals(WithChildren(second, {items}))) return same_kind;
    const bool is_large = first->id() == Type::LARGE_LIST || second->id() == Type::LARGE_LIST;
    return is_large ? arrow::large_list(items) : arrow::list(items);
  }

  TypePtr Maps(const arrow::DataType& first, const arrow::DataType& second) const {
    const auto& one = static_cast<const arrow::MapType&>(first);
    const auto& other = static_cast<const arrow::MapType&>(second);
    const FieldPtr keys = Fields(one.key_field(), other.key_field());
    const FieldPtr items = Fields(one.item_field(), other.item_field());
    if (!keys || !items) return nullptr;
    return std::make_shared<arrow::MapType>(keys, items, one.keys_sorted() && other.keys_sorted());
  }

  /// Tuples such as `(name, None)` look like lists, until others show what their places hold.
  TypePtr Tuples(const arrow::DataType& places, const FieldPtr& item) const {
    arrow::FieldVector fields = places.fields();
    for (FieldPtr& field : fields) {
      if (FieldPtr common = Fields(field, item)) field = std::move(common);
    }
    return arrow::struct_(fields);
  }

  TypePtr Structs(const arrow::Field& first, const arrow::Field& second) const {
    const auto& one = static_cast<const arrow::StructType&>(*first.type());
    const auto& other = static_cast<const arrow::StructType&>(*second.type());
    const auto lacks = [](const arrow::StructType& type) {
      return [&](const FieldPtr& field) { return type.GetFieldIndex(field->name()) < 0; };
    };
    const bool keys_differ = std::ranges::any_of(one.fields(), lacks(other)) ||
                             std::ranges::any_of(other.fields(), lacks(one));
    if (HasMark(first, kValueMark) != HasMark(second, kValueMark)) return nullptr;
    if (keys_differ && HasMark(first, kValueMark)) return nullptr;
    if (keys_differ && is_inferred_) {
      if (TypePtr json = JsonIfBothFit(first, second)) return json;
    }
    const auto sometimes = [&](const FieldPtr& field) {
      const FieldPtr nullable = field->WithNullable(true);
      const bool is_open = is_inferred_ && !HasMark(*field, kOptionalMark);
      return is_open ? WithMark(nullable, kOptionalMark, "true") : nullable;
    };
    arrow::FieldVector fields;
    for (const FieldPtr& field : one.fields()) {
      const FieldPtr twin = other.GetFieldByName(field->name());
      FieldPtr common = twin ? Fields(field, twin) : sometimes(field);
      if (!common && is_inferred_ && JsonIfBothFit(*field, *twin)) {
        common = WithMark(field->WithType(arrow::extension::json()), kOptionalMark,
                          Either(*field, *twin, kOptionalMark));
      }
      if (!common) return nullptr;
      fields.push_back(std::move(common));
    }
    for (const FieldPtr& field : other.fields()) {
      if (lacks(one)(field)) fields.push_back(sometimes(field));
    }
    return arrow::struct_(fields);
  }

  TypePtr Plain(const TypePtr& first, const TypePtr& second) const {
    const auto are = [&](const auto& one, const auto& other) {
      return (one(first->id()) && other(second->id())) || (one(second->id()) && other(first->id()));
    };
    const auto is = [](bool (*test)(Type::type)) { return test; };
    const auto is_bytes = [](Type::type id) {
      return arrow::is_binary(id) || id == Type::FIXED_SIZE_BINARY;
    };
    if (are(is(arrow::is_string), is_bytes) || are(is(arrow::is_decimal), is(arrow::is_floating))) {
      return nullptr;
    }
    if (are(is(arrow::is_decimal), is(arrow::is_integer))) {
      const bool is_first = arrow::is_decimal(first->id());
      const int bits = (is_first ? second : first)->bit_width();
      return ByArrow(is_first ? first : second, arrow::decimal128((5 * bits + 15) / 16, 0));
    }
    // Python's integers are unsigned only where int64 does not hold them.
    if (is_inferred_ &&
        are([](Type::type id) { return id == Type::UINT64; }, is(arrow::is_signed_integer))) {
      return arrow::uint64();
    }
    if (first->id() == Type::TIMESTAMP && second->id() == Type::TIMESTAMP) {
      const auto& one = static_cast<const arrow::TimestampType&>(*first);
      const auto& other = static_cast<const arrow::TimestampType&>(*second);
      if (one.timezone().empty() != other.timezone().empty()) return nullptr;
      return arrow::timestamp(std::max(one.unit(), other.unit()),
                              one.timezone() == other.timezone() ? one.timezone() : "UTC");
    }
    return ByArrow(first, second);
  }

  static TypePtr ByArrow(const TypePtr& first, const TypePtr& second) {
    const auto merged = arrow::field("", first)->MergeWith(
        arrow::field("", second), arrow::Field::MergeOptions::Permissive());
    return merged.ok() ? (*merged)->type() : nullptr;
  }

  bool is_inferred_;
};

}  // namespace

bool PixelsDiffer(const arrow::Field& first, const arrow::Field& second) {
  return HasMark(first, kPixelsMark) && HasMark(second, kPixelsMark) &&
         MarkOf(first, kPixelsMark) != MarkOf(second, kPixelsMark);
}

std::string ShownBeside(const arrow::DataType& type, const arrow::DataType& other) {
  if (type.id() != Type::EXTENSION || type.ToString() != other.ToString()) return type.ToString();
  return type.ToString() + " " + static_cast<const arrow::ExtensionType&>(type).Serialize();
}

FieldPtr CommonField(const FieldPtr& first, const FieldPtr& second) {
  return TypeMerger(HasMark(*first, kInferredMark) || HasMark(*second, kInferredMark))
      .Fields(first, second);
}

}  // namespace feedrail::internal
