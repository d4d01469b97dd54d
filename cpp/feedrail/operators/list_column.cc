#include "feedrail/operators/list_column.h"

#include <arrow/extension_type.h>
#include <arrow/type.h>

#include "feedrail/core/tensors.h"

namespace feedrail::internal {
namespace {

const arrow::DataType& LayoutOfLists(const TypePtr& type) {
  const bool has_one_axis = type->id() == arrow::Type::EXTENSION && FormOf(type).rank == 1;
  return has_one_axis ? *static_cast<const arrow::ExtensionType&>(*type).storage_type() : *type;
}

}  // namespace

TypePtr ListColumn::ItemType(const TypePtr& type) {
  if (type->id() == arrow::Type::NA) return type;
  const arrow::DataType& layout = LayoutOfLists(type);
  return IsList(layout) ? layout.field(0)->type() : nullptr;
}

std::optional<ListColumn> ListColumn::Of(const arrow::ArrayData& column) {
  if (!ItemType(column.type)) return std::nullopt;
  ListColumn lists(column);
  const arrow::DataType& layout = LayoutOfLists(column.type);
  if (layout.id() == arrow::Type::LIST) lists.small_ = column.GetValues<int32_t>(1);
  if (layout.id() == arrow::Type::LARGE_LIST) lists.large_ = column.GetValues<int64_t>(1);
  if (layout.id() == arrow::Type::FIXED_SIZE_LIST) {
    lists.size_ = static_cast<const arrow::FixedSizeListType&>(layout).list_size();
  }
  return lists;
}

}  // namespace feedrail::internal
