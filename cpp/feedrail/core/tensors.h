#pragma once

// A column of tensors has the narrowest of these layouts that holds its shapes:
//
//   one shape   arrow.fixed_shape_tensor
//   one axis    a list, whose field is marked "array"
//   one rank    arrow.variable_shape_tensor
//   any rank    struct<data: list, shape: list<int32>>, whose `shape` is marked "shape"

#include <optional>
#include <vector>

#include "feedrail/core/batches.h"

namespace arrow::extension {
class VariableShapeTensorType;
}

namespace feedrail::internal {

/// Whether it is one of the layouts above, apart from the list.
bool IsTensor(const arrow::DataType& type);

/// Null for any other type.
const arrow::extension::VariableShapeTensorType* AsVariableTensor(const arrow::DataType& type);

/// Whether it is a list, a large list or a fixed-size list.
bool IsList(const arrow::DataType& type);

TypePtr TensorOfAnyRank(const TypePtr& values);

/// What a type says about its rows as tensors. Nested lists have an axis each, and a plain value
/// has none.
struct TensorForm {
  TypePtr values;
  std::optional<int> rank;
  std::optional<std::vector<int64_t>> shape;  ///< As it is seen, not as it is stored.
};

TensorForm FormOf(const TypePtr& type);

/// The same layout with values of another type.
TypePtr WithValues(const TypePtr& type, const TypePtr& values);

/// The same tensors in the layout of `type`, which has the same type of values. Fails where that
/// would change a row's shape.
Result<ArrayPtr> ChangeLayout(const ArrayPtr& array, const TypePtr& type);

}  // namespace feedrail::internal
