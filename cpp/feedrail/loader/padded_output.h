#pragma once

#include <arrow/buffer.h>

#include <cstdint>
#include <utility>

#include "feedrail/loader/nested_rows.h"
#include "feedrail/loader/padded_layout.h"

namespace feedrail::internal {

/// An array that is being written, in order. It refers to its layout.
class PaddedOutput {
 public:
  explicit PaddedOutput(const PaddedLayout& layout)
      : layout_(layout),
        array_{layout.type(), layout.shape()},
        width_(WidthOfNumber(layout.type())) {}

  const PaddedLayout& layout() const { return layout_; }

  /// In place of all the rest, if the layout allows: the values from `first` on, as they lie.
  NdArray View(BufferPtr buffer, int64_t first) && {
    array_.data = buffer->data() + first * width_;
    array_.buffer = std::move(buffer);
    return std::move(array_);
  }

  Status Allocate();

  /// Writes an entry of `count` items along an axis, which `write` puts out, and its padding.
  template <typename Write>
  Status Entry(size_t axis, int64_t count, const Write& write) {
    const int64_t missing = (layout_.length(axis) - count) * layout_.item_values(axis);
    if (layout_.padding().on_left) Put(pad_, missing);
    ARROW_RETURN_NOT_OK(write());
    if (!layout_.padding().on_left) Put(pad_, missing);
    return {};
  }

  void Pad(size_t axis) { Put(pad_, layout_.length(axis) * layout_.item_values(axis)); }

  /// Writes NaN for a null entry of an axis, or past the last axis for a null value.
  Status PutNull(size_t axis);

  Status Copy(const uint8_t* values, EntryRange range, bool must_fit) {
    if (layout_.padding().is_mask) {
      Put(one_, range.count);
    } else if (range.count > 0) {
      if (!copy_(values, range.first, range.count, out_) && must_fit) return Misfit(values, range);
      out_ += range.count * width_;
    }
    return {};
  }

  /// Writes rows of one axis and without nulls, as those of tokens are, with less work for each.
  Status PutPlainRows(const NestedRows& rows, bool must_fit);

  NdArray Finish() && { return std::move(array_); }

 private:
  Status NullsError() const;
  Status Misfit(const uint8_t* values, EntryRange range) const;

  void Put(const Filler& filler, int64_t count) {
    if (count == 0) return;
    filler.Fill(out_, count);
    out_ += count * width_;
  }

  const PaddedLayout& layout_;
  NdArray array_;
  int64_t width_;
  uint8_t* out_ = nullptr;
  CopyRun copy_ = nullptr;
  Filler pad_;
  Filler one_;
};

}  // namespace feedrail::internal
