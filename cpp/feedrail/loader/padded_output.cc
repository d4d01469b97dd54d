#include "feedrail/loader/padded_output.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <string>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal {
namespace {

/// Padded batches differ in size. In the pool's fine classes, few would get the buffer that the
/// last one has left in the cache. The margin is for the pool's own use.
int64_t RoomForPadded(int64_t bytes) {
  constexpr int64_t kMargin = 256;
  constexpr int64_t kMostCached = int64_t{4} << 20;
  if (bytes > kMostCached) return bytes;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes + kMargin))) - kMargin;
}

}  // namespace

Status PaddedOutput::Allocate() {
  ARROW_ASSIGN_OR_RAISE(pad_, layout_.ChooseFiller());
  ARROW_ASSIGN_OR_RAISE(
      array_.buffer,
      NewBuffer(layout_.uneven_axes() > 0 ? RoomForPadded(layout_.bytes()) : layout_.bytes()));
  array_.data = out_ = array_.buffer->mutable_data();
  copy_ =
      (layout_.padding().is_exact ? ExactCopyRunFor : CopyRunFor)(layout_.source(), layout_.type());
  if (layout_.padding().is_mask) one_ = *Filler::Of(1, layout_.type());
  return {};
}

Status PaddedOutput::PutNull(size_t axis) {
  if (!layout_.holds_nan()) return NullsError();
  const int64_t count =
      axis < layout_.rank() ? layout_.length(axis) * layout_.item_values(axis) : 1;
  Put(*Filler::Of(std::numeric_limits<double>::quiet_NaN(), layout_.type()), count);
  return {};
}

Status PaddedOutput::PutPlainRows(const NestedRows& rows, bool must_fit) {
  constexpr int64_t kCacheLineBytes = 64;
  constexpr int64_t kFetchedAhead = 4096;
  const uint8_t* values = rows.values->GetValues<uint8_t>(1, 0);
  const int64_t source_bits = rows.values->type->bit_width();
  const EntryRange all = rows.ValuesOf(0, rows.rows);
  const int64_t end = (all.first + all.count) * source_bits / 8;
  int64_t fetched = all.first * source_bits / 8;
  // A mask's rows are too short to be worth a fill of their own.
  if (layout_.padding().is_mask) pad_.Fill(out_, rows.rows.count * layout_.length(0));
  for (int64_t row = rows.rows.first; row < rows.rows.first + rows.rows.count; ++row) {
    const EntryRange range = rows.ValuesOf(0, {row, 1});
    const int64_t missing = layout_.length(0) - range.count;
    if (layout_.padding().is_mask) {
      one_.Fill(out_ + (layout_.padding().on_left ? missing * width_ : 0), range.count);
      out_ += layout_.length(0) * width_;
      continue;
    }
    // The values lie in the cache of the core that shuffled them.
    const int64_t needed = (range.first + range.count) * source_bits / 8;
    for (fetched = std::max(fetched, needed - kFetchedAhead);
         fetched < std::min(end, needed + kFetchedAhead); fetched += kCacheLineBytes) {
      __builtin_prefetch(values + fetched);
    }
    if (layout_.padding().on_left) Put(pad_, missing);
    ARROW_RETURN_NOT_OK(Copy(values, range, must_fit));
    if (!layout_.padding().on_left) Put(pad_, missing);
  }
  return {};
}

Status PaddedOutput::NullsError() const {
  const bool is_float = arrow::is_floating(layout_.source());
  return SchemaError("column '", layout_.name(), "' has nulls, which a tensor of ",
                     NumpyNameOf(is_float ? layout_.type() : layout_.source()),
                     " cannot hold. Use fill_null({'", layout_.name(), "': value})",
                     is_float ? "." : ", or cast it to a float type to get NaN.");
}

Status PaddedOutput::Misfit(const uint8_t* values, EntryRange range) const {
  int64_t wide = 0;
  auto* const bytes = reinterpret_cast<uint8_t*>(&wide);
  while (copy_(values, range.first, 1, bytes)) ++range.first;
  if (arrow::is_floating(layout_.source())) {
    CopyRunFor(layout_.source(), arrow::Type::DOUBLE)(values, range.first, 1, bytes);
    return SchemaError("column '", layout_.name(), "' holds ",
                       NumberText(std::bit_cast<double>(wide)), ", which ",
                       NumpyNameOf(layout_.type()), " cannot. Give it a float type in dtypes.");
  }
  CopyRunFor(layout_.source(), arrow::Type::INT64)(values, range.first, 1, bytes);
  return SchemaError(
      "column '", layout_.name(), "' holds ",
      layout_.source() == arrow::Type::UINT64 ? std::to_string(static_cast<uint64_t>(wide))
                                              : std::to_string(wide),
      ", which does not fit ", NumpyNameOf(layout_.type()), ". Give it a wider type in dtypes.");
}

}  // namespace feedrail::internal
