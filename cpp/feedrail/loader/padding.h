#pragma once

// Makes one N-D array of a column's rows. Padding and casting are one pass into its buffer.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/loader/number_runs.h"

namespace feedrail::internal {

struct Padding {
  std::optional<long double> value;  ///< Without it, rows that need padding are an error.
  /// These two are for a row's first axis. Every other is as long as the batch needs.
  int64_t to = 0;
  int64_t multiple = 1;
  bool widens_fixed = false;  ///< Whether they also apply where the type fixes that axis.
  bool on_left = false;
  std::optional<NumberType> type;  ///< To cast to.
  bool is_mask = false;            ///< Writes a one in place of each value.
  bool is_exact = false;           ///< Whether a cast to integers must change no value at all.
};

/// In row-major order. It is a view of the rows if they are laid out so already.
struct NdArray {
  NumberType type = arrow::Type::NA;
  std::vector<int64_t> shape;
  BufferPtr buffer;
  const uint8_t* data = nullptr;
};

/// Rows [first, first + count) of an array.
struct ColumnPart {
  const arrow::ArrayData* data = nullptr;
  int64_t first = 0;
  int64_t count = 0;
};

/// Whether it holds numbers, in any lists and in fixed-shape tensors that are not permuted.
bool CanPad(const arrow::DataType& type);

/// There is at least one part, and all have one type that CanPad. A null list is all padding. A
/// null float is NaN, as are those of a null fixed-size list. A null integer or bool is an error,
/// as is an integer in a list that does not fit its new type.
Result<NdArray> PadColumn(const std::string& name, std::span<const ColumnPart> parts,
                          const Padding& padding);

/// The size of the buffer that PadColumn would fill: 0 for a view, and where it would fail.
int64_t PaddedBytes(std::span<const ColumnPart> parts, const Padding& padding);

/// As PadColumn, for parts that are the items of lists and need no padding.
Result<NdArray> JoinItems(const std::string& name, std::span<const ColumnPart> parts,
                          std::optional<NumberType> type);

/// A row in row-major order.
struct ArrayRow {
  const uint8_t* data = nullptr;
  std::vector<int64_t> shape;
};

/// The same as PadColumn for rows of `type` with `rank` axes each. Nothing stands for a null.
Result<NdArray> PadArrays(const std::string& name, std::span<const std::optional<ArrayRow>> rows,
                          NumberType type, size_t rank, const Padding& padding);

}  // namespace feedrail::internal
