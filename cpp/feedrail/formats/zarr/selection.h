#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "feedrail/core/status.h"

namespace feedrail::internal::zarr {

using Shape = std::vector<int64_t>;

/// One entry of a NumPy basic index.
struct IndexItem {
  enum class Kind : uint8_t { kSlice, kInteger, kNewAxis, kEllipsis };
  Kind kind = Kind::kSlice;
  std::optional<int64_t> start;  ///< Also the integer.
  std::optional<int64_t> stop;
  int64_t step = 1;
};

/// The positions `start + i * step` on one axis, for i in [0, count).
struct Range {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;

  Range Part(int64_t first, int64_t length) const { return {start + first * step, step, length}; }
  bool operator==(const Range&) const = default;
};

/// An index, applied to a shape.
struct Selection {
  std::vector<Range> axes;  ///< One for each axis of the array.
  int row_axis = 0;         ///< The first that the index keeps. Those before it have one position.
  Shape row_shape;          ///< The result's shape without its first axis.

  const Range& rows() const { return axes[row_axis]; }
};

/// How many axes an index takes.
int64_t CountAxes(const std::vector<IndexItem>& index);

/// Applies an index as NumPy does. Fails with Invalid where NumPy would, and if no axis of the
/// array comes first in the result.
Result<Selection> Resolve(const std::vector<IndexItem>& index, const Shape& shape);

/// A range, cut where it passes from one chunk to the next. Pieces are never empty, and come in
/// the range's order.
class AxisCut {
 public:
  struct Segment {
    int64_t chunk = 0;
    int64_t first = 0;  ///< The number of its first position within the whole range.
    Range within;       ///< Its positions, relative to the chunk.
  };

  AxisCut(Range range, int64_t chunk_length) : range_(range), length_(chunk_length) {}

  int64_t size() const;
  Segment operator[](int64_t piece) const;
  /// The piece that holds the range's `number`th position.
  int64_t Find(int64_t number) const;

 private:
  Range range_;
  int64_t length_;
};

}  // namespace feedrail::internal::zarr
