#include "feedrail/loader/padded_layout.h"

#include <optional>
#include <string>

namespace feedrail::internal {

Status PaddedLayout::LayOut(int64_t rows, bool widens) {
  if (axes_.empty() && padding_.widens_fixed) {
    return SchemaError("column '", name_, "' holds no lists, so it has no length to pad or mask. ",
                       "Leave it out of pad_to, pad_to_multiple_of and mask_columns.");
  }
  shape_.reserve(axes_.size() + 1);
  shape_ = {rows};
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    int64_t length = axes_[axis].longest;
    if (axis == 0 && widens) {
      ARROW_ASSIGN_OR_RAISE(length, Widened(length));
    }
    shape_.push_back(length);
    if (axes_[axis].shortest < length) uneven_axes_ = std::max(uneven_axes_, axis + 1);
  }
  const int64_t width = WidthOfNumber(type_);
  bytes_ = width;
  for (size_t axis = axes_.size() + 1; axis-- > 0;) {
    if (axis > 0) axes_[axis - 1].item_values = bytes_ / width;
    if (__builtin_mul_overflow(bytes_, shape_[axis], &bytes_)) return TooLarge();
  }
  return {};
}

Result<int64_t> PaddedLayout::Widened(int64_t longest) const {
  if (padding_.to > 0 && longest > padding_.to) {
    return SchemaError("column '", name_, "' has a row of length ", longest, ", but pad_to is ",
                       padding_.to, ". Raise pad_to, or cut the rows in a map_batches.");
  }
  int64_t length = std::max(longest, padding_.to);
  if (__builtin_add_overflow(length, padding_.multiple - 1, &length)) return TooLarge();
  return length / padding_.multiple * padding_.multiple;
}

Status PaddedLayout::TooLarge() const {
  return Status::OutOfMemory("column '", name_, "' is too large to hold once it is padded.");
}

Result<Filler> PaddedLayout::ChooseFiller() const {
  size_t axis = 0;
  while (axis < axes_.size() && axes_[axis].shortest >= length(axis)) ++axis;
  if (!pads_nulls_ && axis == axes_.size()) return Filler();
  if (!padding_.value) {
    const std::string what = pads_nulls_ ? "null rows"
                                         : "rows of different lengths (" +
                                               std::to_string(axes_[axis].shortest) + " to " +
                                               std::to_string(axes_[axis].longest) + ")";
    return SchemaError("column '", name_, "' has ", what, ", which make no tensor. Pass ",
                       "pad_value= to pad them, ragged='offsets' or a collate_fn.");
  }
  const std::optional<Filler> filler = Filler::Of(*padding_.value, type());
  if (!filler) {
    return Status::Invalid("pad_value ", NumberText(*padding_.value), " does not fit column '",
                           name_, "', which is ", NumpyNameOf(type()), ". Give that column ",
                           "another pad_value in a dict, or a wider type with cast or dtypes.");
  }
  return *filler;
}

}  // namespace feedrail::internal
