#include "feedrail/core/tensors.h"

#include <arrow/array.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/buffer.h>
#include <arrow/compute/api_vector.h>
#include <arrow/compute/exec.h>
#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/extension/variable_shape_tensor.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/int_util_overflow.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/marks.h"
#include "feedrail/core/nesting.h"
#include "feedrail/core/strings.h"

namespace feedrail::internal {
namespace {

using arrow::Type;
using arrow::extension::FixedShapeTensorType;
using arrow::extension::VariableShapeTensorType;
using Axes = std::vector<int64_t>;

const FixedShapeTensorType* AsFixedTensor(const arrow::DataType& type) {
  return dynamic_cast<const FixedShapeTensorType*>(&type);
}

bool HasAnyRank(const arrow::DataType& type) {
  return type.id() == Type::STRUCT && type.num_fields() == 2 &&
         MarkOf(*type.field(1), kValueMark) == "shape" && IsList(*type.field(0)->type()) &&
         type.field(1)->type()->Equals(arrow::list(arrow::int32()));
}

/// Axis `i` as it is seen is the stored axis `order[i]`. Empty if they are the same.
Axes AxisOrder(const arrow::DataType& type) {
  Axes order;
  if (const auto* fixed = AsFixedTensor(type)) order = fixed->permutation();
  if (const auto* variable = AsVariableTensor(type)) order = variable->permutation();
  return std::ranges::is_sorted(order) ? Axes() : order;
}

Axes Permuted(const Axes& axes, const Axes& order) {
  Axes permuted = axes;
  for (size_t i = 0; i < order.size(); ++i) permuted[i] = axes[order[i]];
  return permuted;
}

/// Negative if the sizes make no count.
int64_t ValuesIn(const Axes& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || arrow::internal::MultiplyWithOverflow(count, size, &count)) return -1;
  }
  return count;
}

std::string ShapeText(const Axes& shape) {
  return "(" + Listed(shape, [](int64_t size) { return std::to_string(size); }) + ")";
}

/// Tensors apart from their layout. A row's values lie one after the other, last axis first.
struct LooseTensors {
  struct Row {
    bool is_valid = false;
    int64_t first = 0;
    Axes shape;
  };

  ArrayPtr values;
  std::vector<Row> rows;
};

Result<ArrayPtr> TakeValues(const ArrayPtr& values, arrow::Int64Builder& indices) {
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr picks, indices.Finish());
  arrow::compute::ExecContext context(BufferPool());
  return arrow::compute::Take(*values, *picks, arrow::compute::TakeOptions::Defaults(), &context);
}

/// Makes the stored axis `order[i]` of each row its axis `i`.
Status TransposeRows(LooseTensors& tensors, const Axes& order) {
  if (order.empty()) return {};
  arrow::Int64Builder indices(BufferPool());
  for (auto& [is_valid, first, shape] : tensors.rows) {
    if (!is_valid) continue;
    Axes strides(shape.size());
    std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                        std::multiplies());
    strides = Permuted(strides, order);
    shape = Permuted(shape, order);
    const int64_t start = std::exchange(first, indices.length());
    for (int64_t i = 0, count = ValuesIn(shape); i < count; ++i) {
      int64_t at = start;
      int64_t rest = i;
      for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
        at += rest % shape[axis] * strides[axis];
      }
      ARROW_RETURN_NOT_OK(indices.Append(at));
    }
  }
  return TakeValues(tensors.values, indices).Value(&tensors.values);
}

/// Where a row of any kind of list lies among its items.
std::pair<int64_t, int64_t> ItemsOfRow(const arrow::Array& lists, int64_t row) {
  const auto of = [&]<typename Lists>() -> std::pair<int64_t, int64_t> {
    const auto& typed = static_cast<const Lists&>(lists);
    return {typed.value_offset(row), typed.value_length(row)};
  };
  if (lists.type_id() == Type::LIST) return of.operator()<arrow::ListArray>();
  if (lists.type_id() == Type::LARGE_LIST) return of.operator()<arrow::LargeListArray>();
  return of.operator()<arrow::FixedSizeListArray>();
}

ArrayPtr AllItems(const arrow::Array& lists) {
  return arrow::MakeArray(lists.data()->child_data[0]);
}

Result<LooseTensors> Loosen(const ArrayPtr& array);

Result<LooseTensors> LoosenLists(const arrow::Array& lists) {
  const ArrayPtr items = AllItems(lists);
  const bool nests = IsList(*items->type()) || IsTensor(*items->type());
  LooseTensors inner{.values = items};
  if (nests) {
    ARROW_ASSIGN_OR_RAISE(inner, Loosen(items));
  }
  const TensorForm form = FormOf(items->type());
  LooseTensors tensors{inner.values, std::vector<LooseTensors::Row>(lists.length())};
  for (int64_t i = 0; i < lists.length(); ++i) {
    if (lists.IsNull(i)) continue;
    const auto [first, count] = ItemsOfRow(lists, i);
    LooseTensors::Row row{true, nests ? 0 : first,
                          form.shape.value_or(Axes(form.rank.value_or(0)))};
    for (int64_t item = 0; nests && item < count; ++item) {
      const LooseTensors::Row& next = inner.rows[first + item];
      if (item == 0) row = next;
      if (!next.is_valid || next.shape != row.shape) {
        return Status::Invalid("a row's lists differ in length or are null, so it is no tensor.");
      }
    }
    row.shape.insert(row.shape.begin(), count);
    tensors.rows[i] = std::move(row);
  }
  return tensors;
}

/// For the layouts that store each row's shape beside its values.
Result<LooseTensors> LoosenShaped(const arrow::StructArray& pairs) {
  const ArrayPtr& data = pairs.field(0);
  const ArrayPtr& shapes = pairs.field(1);
  const auto* sizes = shapes->data()->child_data[0]->GetValues<int32_t>(1);
  LooseTensors tensors{AllItems(*data), std::vector<LooseTensors::Row>(pairs.length())};
  for (int64_t i = 0; i < pairs.length(); ++i) {
    if (pairs.IsNull(i)) continue;
    const auto [first, count] = ItemsOfRow(*data, i);
    const auto [axis, rank] = ItemsOfRow(*shapes, i);
    tensors.rows[i] = {true, first, Axes(sizes + axis, sizes + axis + rank)};
    if (ValuesIn(tensors.rows[i].shape) != count) {
      return Status::Invalid("a tensor of shape ", ShapeText(tensors.rows[i].shape), " has ", count,
                             " values.");
    }
  }
  return tensors;
}

Result<LooseTensors> Loosen(const ArrayPtr& array) {
  const arrow::DataType& type = *array->type();
  if (IsList(type)) return LoosenLists(*array);
  if (HasAnyRank(type)) return LoosenShaped(static_cast<const arrow::StructArray&>(*array));
  LooseTensors tensors{.values = array};
  if (!IsTensor(type)) {
    for (int64_t i = 0; i < array->length(); ++i) tensors.rows.push_back({array->IsValid(i), i});
    return tensors;
  }
  const arrow::Array& storage = *static_cast<const arrow::ExtensionArray&>(*array).storage();
  if (const auto* fixed = AsFixedTensor(type)) {
    tensors.values = AllItems(storage);
    for (int64_t i = 0; i < storage.length(); ++i) {
      tensors.rows.push_back({storage.IsValid(i), ItemsOfRow(storage, i).first, fixed->shape()});
    }
  } else {
    ARROW_ASSIGN_OR_RAISE(tensors, LoosenShaped(static_cast<const arrow::StructArray&>(storage)));
  }
  ARROW_RETURN_NOT_OK(TransposeRows(tensors, AxisOrder(type)));
  return tensors;
}

/// Lays tensors out as a type asks.
class TensorLayout {
 public:
  explicit TensorLayout(LooseTensors tensors) : tensors_(std::move(tensors)) {}

  Result<ArrayPtr> As(const TypePtr& type) {
    const TensorForm form = FormOf(type);
    for (const auto& [is_valid, first, shape] : tensors_.rows) {
      if (!is_valid) continue;
      if (form.shape ? shape != *form.shape : form.rank && std::ssize(shape) != *form.rank) {
        return Status::Invalid("a row has the shape ", ShapeText(shape),
                               ". Reshape or transpose it in a function.");
      }
    }
    if (IsList(*type)) return AsLists(type);
    if (HasAnyRank(*type)) return AsShaped(type);
    if (!IsTensor(*type)) return Values(1);
    const Axes order = AxisOrder(*type);
    Axes inverse(order.size());
    for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
    ARROW_RETURN_NOT_OK(TransposeRows(tensors_, inverse));
    const TypePtr& storage_type = static_cast<const arrow::ExtensionType&>(*type).storage_type();
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr storage,
                          form.shape ? AsFlatLists(storage_type) : AsShaped(storage_type));
    return arrow::ExtensionType::WrapArray(type, storage);
  }

 private:
  static int64_t FixedSize(const arrow::DataType& list) {
    return list.id() == Type::FIXED_SIZE_LIST
               ? static_cast<const arrow::FixedSizeListType&>(list).list_size()
               : 0;
  }

  /// The rows' values end to end, with `padding` nulls for each null row.
  Result<ArrayPtr> Values(int64_t padding) const {
    std::optional<int64_t> start;
    int64_t count = 0;
    bool is_one_run = true;
    for (const auto& [is_valid, first, shape] : tensors_.rows) {
      const int64_t length = is_valid ? ValuesIn(shape) : padding;
      if (length == 0) continue;
      if (!start) start = first;
      is_one_run = is_one_run && is_valid && first == *start + count;
      count += length;
    }
    if (is_one_run) return tensors_.values->Slice(start.value_or(0), count);
    arrow::Int64Builder indices(BufferPool());
    for (const auto& [is_valid, first, shape] : tensors_.rows) {
      if (!is_valid) ARROW_RETURN_NOT_OK(indices.AppendNulls(padding));
      for (int64_t i = 0, length = is_valid ? ValuesIn(shape) : 0; i < length; ++i) {
        ARROW_RETURN_NOT_OK(indices.Append(first + i));
      }
    }
    return TakeValues(tensors_.values, indices);
  }

  Result<BufferPtr> Validity() const {
    const auto& rows = tensors_.rows;
    if (std::ranges::all_of(rows, &LooseTensors::Row::is_valid)) return nullptr;
    ARROW_ASSIGN_OR_RAISE(auto bits, arrow::AllocateEmptyBitmap(std::ssize(rows), BufferPool()));
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      arrow::bit_util::SetBitTo(bits->mutable_data(), i, rows[i].is_valid);
    }
    return bits;
  }

  /// Lists over `items`, of which each row that is not null has `length(shape)`.
  template <typename Length>
  Result<ArrayPtr> Group(const TypePtr& type, const ArrayPtr& items, const Length& length) const {
    ARROW_ASSIGN_OR_RAISE(auto validity, Validity());
    arrow::BufferVector buffers = {std::move(validity)};
    std::vector<int64_t> ends = {0};
    for (const auto& [is_valid, first, shape] : tensors_.rows) {
      ends.push_back(ends.back() + (is_valid ? length(shape) : 0));
    }
    if (type->id() == Type::LARGE_LIST) {
      buffers.push_back(arrow::Buffer::FromVector(std::move(ends)));
    } else if (type->id() == Type::LIST) {
      if (ends.back() > std::numeric_limits<int32_t>::max()) {
        return Status::CapacityError("the tensors have over 2^31 values. Take fewer at a time.");
      }
      buffers.push_back(arrow::Buffer::FromVector(std::vector<int32_t>(ends.begin(), ends.end())));
    }
    return arrow::MakeArray(arrow::ArrayData::Make(type, std::ssize(tensors_.rows),
                                                   std::move(buffers), {items->data()}));
  }

  Result<ArrayPtr> AsFlatLists(const TypePtr& type) const {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr values, Values(FixedSize(*type)));
    return Group(type, values, ValuesIn);
  }

  Result<ArrayPtr> AsLists(const TypePtr& type) const {
    const bool is_fixed = type->id() == Type::FIXED_SIZE_LIST;
    for (const auto& [is_valid, first, shape] : tensors_.rows) {
      if (is_valid && (shape.empty() || (is_fixed && shape[0] != FixedSize(*type)))) {
        return Status::Invalid("a row or a part of one has the shape ", ShapeText(shape), ".");
      }
    }
    const TypePtr& item_type = type->field(0)->type();
    if (!IsList(*item_type) && !IsTensor(*item_type)) return AsFlatLists(type);
    LooseTensors inner{.values = tensors_.values};
    for (const auto& [is_valid, first, shape] : tensors_.rows) {
      if (!is_valid) {
        inner.rows.resize(inner.rows.size() + FixedSize(*type));
        continue;
      }
      const Axes rest(shape.begin() + 1, shape.end());
      for (int64_t i = 0; i < shape[0]; ++i) {
        inner.rows.push_back({true, first + i * ValuesIn(rest), rest});
      }
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr items, TensorLayout(std::move(inner)).As(item_type));
    return Group(type, items, [](const Axes& shape) { return shape[0]; });
  }

  Result<ArrayPtr> AsShaped(const TypePtr& type) const {
    const TypePtr& shape_type = type->field(1)->type();
    std::vector<int32_t> sizes;
    for (const auto& [is_valid, first, shape] : tensors_.rows) {
      if (is_valid) sizes.insert(sizes.end(), shape.begin(), shape.end());
      if (!is_valid) sizes.resize(sizes.size() + FixedSize(*shape_type));
    }
    const int64_t count = std::ssize(sizes);
    const ArrayPtr all_sizes =
        std::make_shared<arrow::Int32Array>(count, arrow::Buffer::FromVector(std::move(sizes)));
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr data, AsFlatLists(type->field(0)->type()));
    ARROW_ASSIGN_OR_RAISE(
        const ArrayPtr shapes,
        Group(shape_type, all_sizes, [](const Axes& shape) { return std::ssize(shape); }));
    return arrow::MakeArray(arrow::ArrayData::Make(type, data->length(), {data->null_bitmap()},
                                                   {data->data(), shapes->data()}));
  }

  LooseTensors tensors_;
};

}  // namespace

const VariableShapeTensorType* AsVariableTensor(const arrow::DataType& type) {
  return dynamic_cast<const VariableShapeTensorType*>(&type);
}

bool IsTensor(const arrow::DataType& type) {
  if (type.id() != Type::EXTENSION) return HasAnyRank(type);
  return AsFixedTensor(type) != nullptr || AsVariableTensor(type) != nullptr;
}

bool IsList(const arrow::DataType& type) {
  return type.id() == Type::LIST || type.id() == Type::LARGE_LIST ||
         type.id() == Type::FIXED_SIZE_LIST;
}

TypePtr TensorOfAnyRank(const TypePtr& values) {
  return arrow::struct_(
      {arrow::field("data", arrow::list(values)),
       WithMark(arrow::field("shape", arrow::list(arrow::int32())), kValueMark, "shape")});
}

TensorForm FormOf(const TypePtr& type) {
  if (const auto* fixed = AsFixedTensor(*type)) {
    return {fixed->value_type(), static_cast<int>(fixed->ndim()),
            Permuted(fixed->shape(), fixed->permutation())};
  }
  if (const auto* variable = AsVariableTensor(*type)) {
    return {variable->value_type(), variable->ndim()};
  }
  if (HasAnyRank(*type)) return {type->field(0)->type()->field(0)->type()};
  if (!IsList(*type)) return {type, 0, Axes()};
  TensorForm form = FormOf(type->field(0)->type());
  if (form.rank) ++*form.rank;
  if (form.shape && type->id() == Type::FIXED_SIZE_LIST) {
    form.shape->insert(form.shape->begin(),
                       static_cast<const arrow::FixedSizeListType&>(*type).list_size());
  } else {
    form.shape.reset();
  }
  return form;
}

TypePtr WithValues(const TypePtr& type, const TypePtr& values) {
  if (const auto* fixed = AsFixedTensor(*type)) {
    return arrow::extension::fixed_shape_tensor(values, fixed->shape(), fixed->permutation(),
                                                fixed->dim_names());
  }
  if (const auto* variable = AsVariableTensor(*type)) {
    return arrow::extension::variable_shape_tensor(values, variable->ndim(),
                                                   variable->permutation(), variable->dim_names(),
                                                   variable->uniform_shape());
  }
  if (HasAnyRank(*type)) return TensorOfAnyRank(values);
  if (!IsList(*type)) return values;
  return WithChildren(type, {type->field(0)->WithType(WithValues(type->field(0)->type(), values))});
}

Result<ArrayPtr> ChangeLayout(const ArrayPtr& array, const TypePtr& type) {
  ARROW_ASSIGN_OR_RAISE(LooseTensors tensors, Loosen(array));
  return TensorLayout(std::move(tensors)).As(type);
}

}  // namespace feedrail::internal
