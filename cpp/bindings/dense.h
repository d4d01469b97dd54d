#pragma once

// Where the values and the nulls of a column lie, for showing it as one N-D array.

#include <arrow/array/data.h>
#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/util/bit_util.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace feedrail::internal {

inline bool IsValid(const arrow::ArrayData& data, int64_t row) {
  return !data.MayHaveNulls() ||
         arrow::bit_util::GetBit(data.buffers[0]->data(), data.offset + row);
}

/// A column seen through its fixed-size lists and tensors, as one run of values.
struct Dense {
  struct Level {
    const arrow::ArrayData* data;
    int64_t first;   ///< Its entry at which row 0 begins.
    int64_t length;  ///< Its entries for each row.
  };

  std::vector<Level> levels;  ///< From the column down to the values.
  std::vector<intptr_t> row_shape;
  std::vector<intptr_t> axes;  ///< For a tensor that is stored in another order than it is seen in.

  explicit Dense(const arrow::ArrayData& column) {
    levels.push_back({&column, 0, 1});
    while (true) {
      const auto [data, first, length] = levels.back();
      const arrow::DataType* type = data->type.get();
      const auto* tensor = dynamic_cast<const arrow::extension::FixedShapeTensorType*>(type);
      if (tensor != nullptr) type = tensor->storage_type().get();
      if (type->id() != arrow::Type::FIXED_SIZE_LIST) return;
      const int64_t size = static_cast<const arrow::FixedSizeListType*>(type)->list_size();
      if (tensor != nullptr && row_shape.empty() && !tensor->permutation().empty()) {
        axes = {0};
        for (const int64_t axis : tensor->permutation()) axes.push_back(axis + 1);
      }
      if (tensor != nullptr) {
        row_shape.insert(row_shape.end(), tensor->shape().begin(), tensor->shape().end());
      } else {
        row_shape.push_back(size);
      }
      levels.push_back({data->child_data[0].get(), (data->offset + first) * size, length * size});
    }
  }

  const Level& values() const { return levels.back(); }

  bool MayHaveNulls() const {
    return std::ranges::any_of(levels,
                               [](const Level& level) { return level.data->MayHaveNulls(); });
  }

  /// Where row 0 lies, if the values have a fixed width.
  const uint8_t* Address() const {
    const arrow::ArrayData& data = *values().data;
    if (!data.buffers[1]) return nullptr;
    return data.buffers[1]->data() + (data.offset + values().first) * (data.type->bit_width() / 8);
  }

  /// Calls `mark(first, count)` for each run of values that are null or lie under a null.
  template <typename Mark>
  void ForEachNull(int64_t start, int64_t rows, const Mark& mark) const {
    for (const auto& [data, first, length] : levels) {
      if (!data->MayHaveNulls() || length == 0) continue;
      const int64_t each = values().length / length;
      for (int64_t i = 0; i < rows * length; ++i) {
        if (!IsValid(*data, first + start * length + i)) mark(i * each, each);
      }
    }
  }
};

}  // namespace feedrail::internal
