#pragma once

#include <arrow/array/data.h>

#include <cstdint>
#include <optional>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// A column of any kind of list, or of tensors with one axis, as stretches of one array of items.
/// It refers to the column and does not keep it alive.
class ListColumn {
 public:
  /// Nothing for another type. A column of nulls alone counts as lists of nulls.
  static std::optional<ListColumn> Of(const arrow::ArrayData& column);
  static TypePtr ItemType(const TypePtr& type);  ///< Null for another type.

  bool IsNull(int64_t row) const { return column_->IsNull(row); }

  /// Where a row's items begin. They end where those of the next row begin.
  int64_t Start(int64_t row) const {
    if (small_ != nullptr) return small_[row];
    return large_ != nullptr ? large_[row] : (column_->offset + row) * size_;
  }

  int64_t Length(int64_t row) const { return IsNull(row) ? 0 : Start(row + 1) - Start(row); }

  /// Null for a column of nulls alone.
  const arrow::ArrayData* items() const {
    return column_->child_data.empty() ? nullptr : column_->child_data[0].get();
  }

 private:
  explicit ListColumn(const arrow::ArrayData& column) : column_(&column) {}

  const arrow::ArrayData* column_;
  const int32_t* small_ = nullptr;
  const int64_t* large_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace feedrail::internal
