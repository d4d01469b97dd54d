#include "feedrail/loader/nested_rows.h"

#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/util/bitmap_ops.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/tensors.h"

namespace feedrail::internal {
namespace {

const arrow::extension::FixedShapeTensorType* FixedTensorOrNull(const arrow::DataType& type) {
  if (type.id() != arrow::Type::EXTENSION) return nullptr;
  return dynamic_cast<const arrow::extension::FixedShapeTensorType*>(&type);
}

}  // namespace

bool CanPad(const arrow::DataType& type) {
  if (const auto* tensor = FixedTensorOrNull(type)) {
    return !tensor->shape().empty() && std::ranges::is_sorted(tensor->permutation()) &&
           CanPad(*tensor->value_type());
  }
  if (IsList(type)) return CanPad(*type.field(0)->type());
  return type.id() == arrow::Type::BOOL || arrow::is_numeric(type.id());
}

NestedRows::NestedRows(const ColumnPart& part) : rows{part.first, part.count}, values(part.data) {
  for (; !values->child_data.empty(); values = values->child_data[0].get()) {
    RowAxis axis{.validity = ValidityOrNull(*values), .offset = values->offset};
    if (const auto* tensor = FixedTensorOrNull(*values->type)) {
      for (const int64_t size : tensor->shape()) {
        axis.size = size;
        axes.push_back(std::exchange(axis, {}));
      }
      continue;
    }
    if (values->type->id() == arrow::Type::LIST) {
      axis.offsets = values->GetValues<int32_t>(1, 0);
    } else if (values->type->id() == arrow::Type::LARGE_LIST) {
      axis.large_offsets = values->GetValues<int64_t>(1, 0);
    } else {
      axis.size = static_cast<const arrow::FixedSizeListType&>(*values->type).list_size();
    }
    axes.push_back(axis);
  }
}

bool NestedRows::HasNulls(EntryRange range) const {
  const uint8_t* validity = ValidityOrNull(*values);
  return validity != nullptr &&
         arrow::internal::CountSetBits(validity, range.first, range.count) < range.count;
}

}  // namespace feedrail::internal
