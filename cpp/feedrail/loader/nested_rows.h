#pragma once

#include <arrow/array/data.h>
#include <arrow/util/bit_util.h>

#include <cstdint>
#include <vector>

#include "feedrail/loader/padding.h"

namespace feedrail::internal {

inline const uint8_t* ValidityOrNull(const arrow::ArrayData& data) {
  return data.MayHaveNulls() ? data.buffers[0]->data() : nullptr;
}

struct EntryRange {
  int64_t first = 0;
  int64_t count = 0;
};

/// One axis of a column's rows. Each of its entries is a range of the next one's, or of values.
struct RowAxis {
  const uint8_t* validity = nullptr;
  int64_t offset = 0;
  int64_t size = -1;  ///< If the type fixes it. Otherwise there are offsets.
  const int32_t* offsets = nullptr;
  const int64_t* large_offsets = nullptr;

  bool is_fixed() const { return size >= 0; }

  bool IsNull(int64_t entry) const {
    return validity != nullptr && !arrow::bit_util::GetBit(validity, offset + entry);
  }

  EntryRange Within(EntryRange entries) const {
    if (entries.count == 0) return {};
    const int64_t at = offset + entries.first;
    if (is_fixed()) return {at * size, entries.count * size};
    if (offsets != nullptr) return {offsets[at], offsets[at + entries.count] - offsets[at]};
    return {large_offsets[at], large_offsets[at + entries.count] - large_offsets[at]};
  }
};

/// A part of a column, seen through its lists and tensors.
struct NestedRows {
  EntryRange rows;
  std::vector<RowAxis> axes;
  const arrow::ArrayData* values;

  explicit NestedRows(const ColumnPart& part);

  /// The values under some entries of an axis, counted from the start of their buffer.
  EntryRange ValuesOf(size_t axis, EntryRange entries) const {
    for (; axis < axes.size(); ++axis) entries = axes[axis].Within(entries);
    return {values->offset + entries.first, entries.count};
  }

  bool HasNulls(EntryRange range) const;
};

}  // namespace feedrail::internal
