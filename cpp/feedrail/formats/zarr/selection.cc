#include "feedrail/formats/zarr/selection.h"

#include <algorithm>
#include <cstdlib>

namespace feedrail::internal::zarr {
namespace {

using IndexKind = IndexItem::Kind;

Range ResolveSlice(const IndexItem& slice, int64_t length) {
  const int64_t step = std::clamp(slice.step, -length - 1, length + 1);
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + length;
  const auto place = [&](std::optional<int64_t> bound, int64_t otherwise) {
    return bound ? std::clamp(*bound < 0 ? *bound + length : *bound, low, high) : otherwise;
  };
  const int64_t start = place(slice.start, step > 0 ? low : high);
  const int64_t stop = place(slice.stop, step > 0 ? high : low);
  const int64_t span = step > 0 ? stop - start : start - stop;
  if (span <= 0) return {};
  const int64_t count = (span - 1) / std::abs(step) + 1;
  return {start, count == 1 ? 1 : step, count};
}

}  // namespace

int64_t CountAxes(const std::vector<IndexItem>& index) {
  return std::ranges::count_if(index, [](const IndexItem& item) {
    return item.kind == IndexKind::kSlice || item.kind == IndexKind::kInteger;
  });
}

Result<Selection> Resolve(const std::vector<IndexItem>& index, const Shape& shape) {
  const int64_t unnamed = std::ssize(shape) - CountAxes(index);
  if (unnamed < 0) {
    return Status::Invalid("select names ", CountAxes(index), " axes, but the array has ",
                           shape.size(), ".");
  }
  if (std::ranges::count(index, IndexKind::kEllipsis, &IndexItem::kind) > 1) {
    return Status::Invalid("select can hold only one ellipsis.");
  }
  std::vector<IndexItem> items = index;
  auto rest = std::ranges::find(items, IndexKind::kEllipsis, &IndexItem::kind);
  if (rest != items.end()) rest = items.erase(rest);
  items.insert(rest, unnamed, IndexItem{});

  Selection selection{.row_axis = -1};
  for (const IndexItem& item : items) {
    const int axis = static_cast<int>(selection.axes.size());
    if (item.kind == IndexKind::kNewAxis) {
      if (selection.row_axis < 0) {
        return Status::Invalid("select cannot put a new axis first, where the rows are.");
      }
      selection.row_shape.push_back(1);
    } else if (item.kind == IndexKind::kInteger) {
      const int64_t position = item.start.value_or(0);
      if (position < -shape[axis] || position >= shape[axis]) {
        return Status::Invalid("select's index ", position, " is out of bounds for axis ", axis,
                               ", whose length is ", shape[axis], ".");
      }
      selection.axes.push_back({position < 0 ? position + shape[axis] : position, 1, 1});
    } else {
      if (item.step == 0) return Status::Invalid("a slice in select cannot have a step of 0.");
      selection.axes.push_back(ResolveSlice(item, shape[axis]));
      if (selection.row_axis < 0) {
        selection.row_axis = axis;
      } else {
        selection.row_shape.push_back(selection.axes.back().count);
      }
    }
  }
  if (selection.row_axis < 0) {
    return Status::Invalid(shape.empty() ? "the array has no axes" : "select leaves no axis",
                           ", and rows are taken from the first.");
  }
  return selection;
}

int64_t AxisCut::size() const { return range_.count == 0 ? 0 : Find(range_.count - 1) + 1; }

int64_t AxisCut::Find(int64_t number) const {
  if (std::abs(range_.step) >= length_) return number;
  return std::abs((range_.start + number * range_.step) / length_ - range_.start / length_);
}

AxisCut::Segment AxisCut::operator[](int64_t piece) const {
  const int64_t stride = std::abs(range_.step);
  int64_t first = piece;
  int64_t end = piece + 1;
  if (stride < length_) {
    // How far the range has come when it enters its nth chunk.
    const int64_t offset = range_.start % length_;
    const int64_t behind = range_.step > 0 ? offset : length_ - 1 - offset;
    const auto entering = [&](int64_t n) { return (n * length_ - behind + stride - 1) / stride; };
    first = piece == 0 ? 0 : entering(piece);
    end = std::min(range_.count, entering(piece + 1));
  }
  const int64_t position = range_.start + first * range_.step;
  return {position / length_, first, {position % length_, range_.step, end - first}};
}

}  // namespace feedrail::internal::zarr
