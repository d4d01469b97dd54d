#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "feedrail/loader/padding.h"

namespace feedrail::internal {

/// The shape and the type of a padded array. It is told the rows' lengths, and then laid out.
/// It refers to the name and the padding.
class PaddedLayout {
 public:
  PaddedLayout(std::string_view name, const Padding& padding, NumberType source, size_t rank)
      : name_(name),
        padding_(padding),
        source_(source),
        type_(padding.type.value_or(source)),
        axes_(rank) {}

  void NoteLength(size_t axis, int64_t length) {
    axes_[axis].shortest = std::min(axes_[axis].shortest, length);
    axes_[axis].longest = std::max(axes_[axis].longest, length);
  }

  void NoteNull(size_t axis, bool is_padded) {
    pads_nulls_ |= is_padded;
    uneven_axes_ = std::max(uneven_axes_, axis + 1);
  }

  /// Settles the shape. `widens` tells whether the padding's lengths apply to the first axis.
  Status LayOut(int64_t rows, bool widens);

  std::string_view name() const { return name_; }
  const Padding& padding() const { return padding_; }
  NumberType source() const { return source_; }
  NumberType type() const { return type_; }
  size_t rank() const { return axes_.size(); }
  bool holds_nan() const { return arrow::is_floating(source_) && arrow::is_floating(type_); }

  // The rest is for one that is laid out.

  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t length(size_t axis) const { return shape_[axis + 1]; }
  /// The values in each item along an axis.
  int64_t item_values(size_t axis) const { return axes_[axis].item_values; }
  int64_t bytes() const { return bytes_; }
  /// From this axis on, no entry is null or short.
  size_t uneven_axes() const { return uneven_axes_; }

  bool CanView() const {
    return uneven_axes_ == 0 && bytes_ > 0 && !padding_.is_mask && source_ == type() &&
           source_ != arrow::Type::BOOL;
  }

  /// What pads. Fails if there is something to pad, and no value for it that fits.
  Result<Filler> ChooseFiller() const;

 private:
  struct Lengths {
    int64_t shortest = std::numeric_limits<int64_t>::max();
    int64_t longest = 0;
    int64_t item_values = 1;
  };

  Result<int64_t> Widened(int64_t longest) const;
  Status TooLarge() const;

  std::string_view name_;
  const Padding& padding_;
  NumberType source_;
  NumberType type_;
  std::vector<Lengths> axes_;
  std::vector<int64_t> shape_;
  size_t uneven_axes_ = 0;
  bool pads_nulls_ = false;
  int64_t bytes_ = 0;
};

}  // namespace feedrail::internal
