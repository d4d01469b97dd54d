#include "feedrail/formats/parquet/tensors.h"

#include <arrow/array.h>
#include <arrow/buffer_builder.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/extension/variable_shape_tensor.h>
#include <arrow/type.h>
#include <arrow/util/bitmap_ops.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/tensors.h"
#include "feedrail/formats/parquet/steering.h"
#include "feedrail/formats/zarr/column.h"
#include "feedrail/formats/zarr/json.h"

namespace feedrail::internal::pq {
namespace {

using arrow::ArrayData;
using Sizes = std::vector<int64_t>;

constexpr int64_t kVaries = -1;
constexpr int64_t kMostTensorAxes = 64;
constexpr const char* kTypeSettingsKey = "ARROW:extension:metadata";

struct ForeignTensor {
  enum class Form : uint8_t {
    kNone,       ///< Read as it is stored.
    kFlat,       ///< A list of all values.
    kWithShape,  ///< A struct of such a list and its shape.
    kNested,     ///< A list for each axis. Only the first may vary.
  };

  Form form = Form::kNone;
  Sizes shape;
  TypePtr values;
  bool is_utf32 = false;  ///< How Ray stores NumPy's strings.

  bool is_fixed() const {
    return form != Form::kWithShape && std::ranges::count(shape, kVaries) == 0;
  }
};

/// Null unless it is a list.
TypePtr ListItemType(const TypePtr& type) {
  const bool is_list =
      type && (type->id() == arrow::Type::LIST || type->id() == arrow::Type::LARGE_LIST);
  return is_list ? type->field(0)->type() : nullptr;
}

/// The product of the sizes that are known, or nothing unless a list's length can be that.
std::optional<int32_t> ElementsOf(std::span<const int64_t> shape) {
  int32_t bound = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bound, std::max<int64_t>(1, size), &bound)) return {};
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bound;
}

/// Ray states a shape or a number of axes, and Hugging Face a shape and a type.
std::optional<Sizes> StatedSizes(const std::string& settings, bool is_nested) {
  if (settings.starts_with('\x80')) return IntegersInPickle(settings);
  if (JsonDepth(settings) > 2) return {};
  zarr::Json stated = zarr::Json::parse(settings, nullptr, /*allow_exceptions=*/false);
  if (is_nested && stated.is_array() && !stated.empty()) stated = zarr::Json(stated[0]);
  if (!stated.is_array()) stated = zarr::Json::array({stated});
  Sizes sizes;
  for (const zarr::Json& size : stated) {
    const std::optional<int64_t> number = zarr::AsInteger(size);
    if (number ? *number < 0 : !is_nested || !size.is_null() || !sizes.empty()) return {};
    sizes.push_back(number.value_or(kVaries));
  }
  return sizes;
}

/// `type` is that of the field, or of its values.
Result<ForeignTensor> DescribeTensor(const arrow::Field& field, const TypePtr& type) {
  using Form = ForeignTensor::Form;
  const std::string_view name = ForeignTypeOf(field);
  if (name.empty() || name.ends_with("pickled_object")) return ForeignTensor();
  const auto malformed = [&] {
    return Status::Invalid("the type ", name, " of '", field.name(), "' is malformed");
  };
  ForeignTensor tensor{name.starts_with("datasets.")     ? Form::kNested
                       : name.ends_with("shaped_tensor") ? Form::kWithShape
                                                         : Form::kFlat};
  const auto sizes = StatedSizes(field.metadata()->Get(kTypeSettingsKey).ValueOr(""),
                                 tensor.form == Form::kNested);
  if (!sizes || std::ssize(*sizes) > kMostTensorAxes) return malformed();
  tensor.shape = *sizes;
  if (tensor.form == Form::kWithShape) {
    const bool fits = type->id() == arrow::Type::STRUCT && type->num_fields() == 2 &&
                      arrow::int64()->Equals(ListItemType(type->field(1)->type()));
    if (!fits || sizes->size() != 1 || sizes->front() < 0 || sizes->front() > kMostTensorAxes) {
      return malformed();
    }
    tensor.shape.assign(sizes->front(), kVaries);
    tensor.values = ListItemType(type->field(0)->type());
  } else {
    if (!ElementsOf(std::span(*sizes).subspan(tensor.is_fixed() ? 0 : 1))) return malformed();
    tensor.values = ListItemType(type);
    for (size_t axis = 1; tensor.form == Form::kNested && axis < sizes->size(); ++axis) {
      tensor.values = ListItemType(tensor.values);
    }
  }
  if (!tensor.values || (tensor.form == Form::kNested && sizes->empty())) return malformed();
  if (arrow::is_primitive(tensor.values->id())) return tensor;
  // Nested lists show their shapes as they are.
  if (tensor.form == Form::kNested || tensor.shape.empty()) return ForeignTensor();
  tensor.is_utf32 =
      tensor.values->id() == arrow::Type::FIXED_SIZE_BINARY && tensor.values->byte_width() % 4 == 0;
  if (tensor.is_utf32) tensor.values = arrow::large_utf8();
  return tensor;
}

Result<TypePtr> ArrowTypeOf(const ForeignTensor& tensor) {
  if (!tensor.is_fixed() && !arrow::is_primitive(tensor.values->id())) {
    return TensorOfAnyRank(tensor.values);
  }
  if (!tensor.is_fixed()) {
    return arrow::extension::VariableShapeTensorType::Make(
        tensor.values, static_cast<int32_t>(tensor.shape.size()));
  }
  if (arrow::is_primitive(tensor.values->id())) {
    return arrow::extension::FixedShapeTensorType::Make(tensor.values, tensor.shape);
  }
  TypePtr type = tensor.values;
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    type = arrow::fixed_size_list(type, static_cast<int32_t>(tensor.shape[axis]));
  }
  return type;
}

/// Where a list or a large list begins among its values, which is where the one before it ends.
int64_t OffsetOf(const ArrayData& lists, int64_t i) {
  return lists.type->id() == arrow::Type::LIST ? lists.GetValues<int32_t>(1)[i]
                                               : lists.GetValues<int64_t>(1)[i];
}

Status WrongShape() { return Status::Invalid("a tensor's values do not fill its stated shape"); }

/// The values of all rows, end to end.
struct FlatRows {
  ArrayPtr values;
  Sizes offsets;  ///< One more than there are rows, from 0.
};

/// Takes apart lists whose inner levels have these lengths.
Result<FlatRows> FlattenRows(ArrayDataPtr lists, std::span<const int64_t> inner) {
  Sizes offsets(lists->length + 1);
  for (int64_t i = 0; i <= lists->length; ++i) offsets[i] = OffsetOf(*lists, i);
  lists = lists->child_data[0];
  for (const int64_t length : inner) {
    for (int64_t i = offsets.front(); i < offsets.back(); ++i) {
      if (OffsetOf(*lists, i + 1) - OffsetOf(*lists, i) != length) return WrongShape();
    }
    for (int64_t& offset : offsets) offset = lists->length > 0 ? OffsetOf(*lists, offset) : 0;
    lists = lists->child_data[0];
  }
  const int64_t first = offsets.front();
  for (int64_t& offset : offsets) offset -= first;
  return FlatRows{arrow::MakeArray(lists)->Slice(first, offsets.back()), std::move(offsets)};
}

Result<BufferPtr> ValidityOfRows(const arrow::Array& rows) {
  if (rows.null_count() == 0) return nullptr;
  return arrow::internal::CopyBitmap(CappedPool(), rows.null_bitmap_data(), rows.offset(),
                                     rows.length());
}

Result<ArrayPtr> FromUtf32(const arrow::FixedSizeBinaryArray& stored) {
  zarr::ArrayMetadata array;
  array.stored.type = {.kind = zarr::DataType::Kind::kUtf32, .size = stored.byte_width()};
  ARROW_ASSIGN_OR_RAISE(const auto column, zarr::ColumnType::Make("", array, {}, false));
  const auto bytes =
      arrow::Buffer::Wrap(stored.raw_values(), stored.length() * stored.byte_width());
  const Result<ArrayPtr> text = column.Finish(bytes, stored.length());
  if (IsDataError(text.status())) return Status::Invalid(text.status().message());
  ARROW_RETURN_NOT_OK(text);
  const auto data = (*text)->data()->Copy();
  ARROW_ASSIGN_OR_RAISE(data->buffers[0], ValidityOfRows(stored));
  data->null_count = stored.null_count();
  return arrow::MakeArray(data);
}

Result<ArrayPtr> FixedTensors(const arrow::Array& rows, FlatRows flat,
                              const ForeignTensor& tensor) {
  const int32_t size = *ElementsOf(tensor.shape);
  for (int64_t row = 0; row < rows.length(); ++row) {
    if (flat.offsets[row + 1] - flat.offsets[row] != (rows.IsValid(row) ? size : 0)) {
      return WrongShape();
    }
  }
  ARROW_ASSIGN_OR_RAISE(const auto validity, ValidityOfRows(rows));
  ArrayDataPtr values = flat.values->data();
  if (validity && size > 0) {
    // A null takes room among tensors, and none among lists.
    const arrow::LargeListArray lists(arrow::large_list(tensor.values), rows.length(),
                                      arrow::Buffer::Wrap(flat.offsets), flat.values, validity);
    arrow::compute::ExecContext context(CappedPool());
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr spread,
                          arrow::compute::Cast(lists, arrow::fixed_size_list(tensor.values, size),
                                               arrow::compute::CastOptions::Safe(), &context));
    values = spread->data()->child_data[0];
  }
  ARROW_ASSIGN_OR_RAISE(const TypePtr type, ArrowTypeOf(tensor));
  for (size_t axis = tensor.shape.size(); type->id() != arrow::Type::EXTENSION && axis-- > 1;) {
    values = ArrayData::Make(
        arrow::fixed_size_list(values->type, static_cast<int32_t>(tensor.shape[axis])),
        rows.length() * *ElementsOf(std::span(tensor.shape).first(axis)), {nullptr}, {values}, 0);
  }
  return arrow::MakeArray(
      ArrayData::Make(type, rows.length(), {validity}, {values}, rows.null_count()));
}

/// `shapes` has the sizes of each row's axes, and zeros for a null.
Result<ArrayPtr> VariableTensors(const arrow::Array& rows, const FlatRows& flat,
                                 const Sizes& shapes, const ForeignTensor& tensor) {
  const size_t rank = tensor.shape.size();
  for (int64_t row = 0; row < rows.length(); ++row) {
    const auto size = ElementsOf(std::span(shapes).subspan(row * rank, rank));
    if (rows.IsValid(row) && size != flat.offsets[row + 1] - flat.offsets[row]) return WrongShape();
  }
  if (flat.offsets.back() > INT32_MAX) return Status::Invalid("a block has 2^31 or more values");
  const auto narrow = [](const Sizes& numbers) -> Result<BufferPtr> {
    arrow::TypedBufferBuilder<int32_t> builder(CappedPool());
    ARROW_RETURN_NOT_OK(builder.Reserve(std::ssize(numbers)));
    for (const int64_t number : numbers) builder.UnsafeAppend(static_cast<int32_t>(number));
    return builder.Finish();
  };
  ARROW_ASSIGN_OR_RAISE(const auto offsets, narrow(flat.offsets));
  ARROW_ASSIGN_OR_RAISE(const auto sizes, narrow(shapes));
  ARROW_ASSIGN_OR_RAISE(const auto validity, ValidityOfRows(rows));
  ARROW_ASSIGN_OR_RAISE(const TypePtr type, ArrowTypeOf(tensor));
  const arrow::FieldVector& parts = StorageOf(type)->fields();
  const int64_t count = rows.length();
  const auto axes = ArrayData::Make(
      parts[1]->type(), count, {nullptr},
      {ArrayData::Make(arrow::int32(), std::ssize(shapes), {nullptr, sizes}, 0)}, 0);
  if (axes->type->id() == arrow::Type::LIST) {
    if (std::ssize(shapes) > INT32_MAX) return Status::Invalid("a block has 2^31 or more axes");
    Sizes starts(count + 1);
    for (int64_t row = 0; row <= count; ++row) starts[row] = row * std::ssize(tensor.shape);
    ARROW_ASSIGN_OR_RAISE(axes->buffers.emplace_back(), narrow(starts));
  }
  return arrow::MakeArray(ArrayData::Make(
      type, count, {validity},
      {ArrayData::Make(parts[0]->type(), count, {nullptr, offsets}, {flat.values->data()}, 0),
       axes},
      rows.null_count()));
}

}  // namespace

std::optional<std::vector<int64_t>> IntegersInPickle(std::string_view pickle) {
  std::vector<int64_t> integers;
  while (!pickle.empty() && pickle != ".") {
    const char code = pickle.front();
    const size_t integer_bytes = code == 'K' ? 1 : code == 'M' ? 2 : code == 'J' ? 4 : 0;
    // The protocol's number, and the length of a frame.
    const size_t bytes = code == '\x80' ? 1 : code == '\x95' ? 8 : integer_bytes;
    constexpr std::string_view kTuplesAndMemo = "()t\x85\x86\x87\x94";
    if (bytes >= pickle.size() || (bytes == 0 && kTuplesAndMemo.find(code) == std::string::npos)) {
      return std::nullopt;
    }
    int32_t integer = 0;
    std::memcpy(&integer, pickle.data() + 1, integer_bytes);
    if (integer < 0) return std::nullopt;
    if (integer_bytes > 0) integers.push_back(integer);
    pickle.remove_prefix(1 + bytes);
  }
  return pickle.empty() ? std::nullopt : std::optional(integers);
}

Result<FieldPtr> WithArrowTensor(const FieldPtr& field) {
  if (ForeignTypeOf(*field).empty()) return field;
  ARROW_ASSIGN_OR_RAISE(const ForeignTensor tensor, DescribeTensor(*field, field->type()));
  TypePtr type = field->type();
  if (tensor.form != ForeignTensor::Form::kNone)
    ARROW_RETURN_NOT_OK(ArrowTypeOf(tensor).Value(&type));
  const auto others = field->metadata()->Copy();
  for (const char* key : {"ARROW:extension:name", kTypeSettingsKey})
    ARROW_UNUSED(others->Delete(key));
  return arrow::field(field->name(), type, field->nullable(),
                      others->size() > 0 ? others : nullptr);
}

Result<ArrayPtr> ToArrowTensors(const ArrayPtr& values, const arrow::Field& field) {
  using Form = ForeignTensor::Form;
  ARROW_ASSIGN_OR_RAISE(const ForeignTensor tensor, DescribeTensor(field, values->type()));
  if (tensor.form == Form::kNone) return values;
  if (values->length() == 0) {
    ARROW_ASSIGN_OR_RAISE(const TypePtr type, ArrowTypeOf(tensor));
    return arrow::MakeArrayOfNull(type, 0, CappedPool());
  }
  const auto* parts = dynamic_cast<const arrow::StructArray*>(values.get());
  const std::span inner = tensor.form == Form::kNested ? std::span(tensor.shape).subspan(1)
                                                       : std::span<const int64_t>();
  ARROW_ASSIGN_OR_RAISE(FlatRows flat,
                        FlattenRows((parts != nullptr ? parts->field(0) : values)->data(), inner));
  if (tensor.is_utf32) {
    ARROW_ASSIGN_OR_RAISE(flat.values,
                          FromUtf32(static_cast<const arrow::FixedSizeBinaryArray&>(*flat.values)));
  }
  if (tensor.is_fixed()) return FixedTensors(*values, std::move(flat), tensor);

  const int64_t rank = std::ssize(tensor.shape);
  Sizes shapes(values->length() * rank);
  const ArrayData& lists = *(parts != nullptr ? parts->field(1) : values)->data();
  for (int64_t row = 0; row < values->length(); ++row) {
    if (values->IsNull(row)) continue;
    const int64_t first = OffsetOf(lists, row);
    const int64_t length = OffsetOf(lists, row + 1) - first;
    if (parts == nullptr) {
      shapes[row * rank] = length;
      std::ranges::copy(inner, shapes.begin() + row * rank + 1);
    } else if (length == rank) {
      std::copy_n(lists.child_data[0]->GetValues<int64_t>(1) + first, rank,
                  shapes.begin() + row * rank);
    } else {
      return WrongShape();
    }
  }
  return VariableTensors(*values, flat, shapes, tensor);
}

}  // namespace feedrail::internal::pq
