// How the Shredder takes nested lists for tensors.

#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/extension/variable_shape_tensor.h>

#include <algorithm>

#include "feedrail/formats/json/shredder.h"

namespace feedrail::internal::json {
namespace {

/// The stored shape of a tensor that has the `shown` one. `axes` may be empty.
std::vector<int64_t> StoredShape(const std::vector<int64_t>& shown,
                                 const std::vector<int64_t>& axes) {
  std::vector<int64_t> stored = shown;
  for (size_t axis = 0; axis < axes.size(); ++axis) stored[axes[axis]] = shown[axis];
  return stored;
}

/// Puts the items from `first` on into the order of storage. False if they are no scalars.
bool StoreInOrder(PathValues& items, int64_t first, const std::vector<int64_t>& shown,
                  const std::vector<int64_t>& axes) {
  if (std::ranges::is_sorted(axes) || items.size() == first) return true;
  if (items.shape != PathValues::kScalar) return false;
  const std::vector<int64_t> stored = StoredShape(shown, axes);
  std::vector<int64_t> strides(stored.size(), 1);
  for (size_t axis = stored.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * stored[axis];
  const std::vector<std::string_view> values(items.cells.begin() + first, items.cells.end());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    int64_t place = first;
    for (int64_t axis = std::ssize(shown) - 1, rest = i; axis >= 0; rest /= shown[axis--]) {
      place += rest % shown[axis] * strides[axes[axis]];
    }
    items.cells[place] = values[i];
  }
  return true;
}

}  // namespace

// It is written flat, or nested in its very shape: as NumPy shows it, or else as it is stored.
bool Shredder::TakeTensor(PathValues& tensor) {
  const auto& type =
      static_cast<const arrow::extension::FixedShapeTensorType&>(*tensor.field->type());
  PathValues& items = tensor.children[0];
  const int64_t first = items.size();
  std::vector<int64_t> shape(std::max<size_t>(1, type.ndim()), -1);
  if (!TakeAxis(tensor, items, 0, shape)) return false;
  if (shape.back() < 0 || shape.size() == 1 || items.size() == first) return true;
  const bool fits = StoredShape(shape, type.permutation()) == type.shape()
                        ? StoreInOrder(items, first, shape, type.permutation())
                        : shape == type.shape();
  return fits || RefuseShape(tensor);
}

bool Shredder::TakeVaryingTensor(PathValues& tensor) {
  const auto& type =
      static_cast<const arrow::extension::VariableShapeTensorType&>(*tensor.field->type());
  PathValues& items = tensor.children[0].children[0];
  const int64_t first = items.size();
  std::vector<int64_t> shape(type.ndim(), -1);
  if (shape.empty()) return RefuseShape(tensor);
  if (!TakeAxis(tensor, items, 0, shape)) return false;
  if (items.size() == first) std::ranges::replace(shape, -1, 0);
  if (shape.back() < 0 || !StoreInOrder(items, first, shape, type.permutation())) {
    return RefuseShape(tensor);
  }
  for (const int64_t size : StoredShape(shape, type.permutation())) {
    tensor.children[1].children[0].cells.emplace_back(
        rewritten_.emplace_back(std::to_string(size)));
  }
  tensor.cells.emplace_back("");
  for (PathValues& part : tensor.children) {
    part.cells.emplace_back("");
    part.offsets.push_back(static_cast<int32_t>(part.children[0].size()));
  }
  return true;
}

bool Shredder::TakeAxis(const PathValues& tensor, PathValues& items, size_t axis,
                        std::vector<int64_t>& shape) {
  int64_t lists = 0;
  int64_t values = 0;
  const bool is_last = axis + 1 == shape.size();
  const bool taken = scanner_.TakeArray([&] {
    const bool is_list = *scanner_.position() == '[';
    ++(is_list ? lists : values);
    if (!is_list) return TakeValue(items);
    return is_last ? scanner_.Skip() : TakeAxis(tensor, items, axis + 1, shape);
  });
  if (!taken) return false;
  if (shape[axis] < 0) shape[axis] = lists + values;
  const bool is_flat = axis == 0 && lists == 0;
  return is_flat || ((is_last ? lists : values) == 0 && shape[axis] == lists + values) ||
         RefuseShape(tensor);
}

bool Shredder::RefuseShape(const PathValues& tensor) {
  return Refuse(SchemaError("column ", text::Shown(tensor.path),
                            " holds lists of another shape than ", *tensor.field->type(),
                            ". Declare it as nested lists if that varies."));
}

}  // namespace feedrail::internal::json
