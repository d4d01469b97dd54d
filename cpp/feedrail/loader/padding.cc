#include "feedrail/loader/padding.h"

#include <arrow/array/data.h>
#include <arrow/buffer.h>
#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/bitmap_ops.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <functional>
#include <limits>
#include <string_view>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/tensors.h"

namespace feedrail::internal {
namespace {

const arrow::extension::FixedShapeTensorType* FixedTensorOrNull(const arrow::DataType& type) {
  if (type.id() != arrow::Type::EXTENSION) return nullptr;
  return dynamic_cast<const arrow::extension::FixedShapeTensorType*>(&type);
}

const uint8_t* ValidityOrNull(const arrow::ArrayData& data) {
  return data.MayHaveNulls() ? data.buffers[0]->data() : nullptr;
}

std::string PadValueText(long double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), static_cast<double>(value)).ptr};
}

/// Padded batches differ in size. In the pool's fine classes, few would get the buffer that the
/// last one has left in the cache. The margin is for the pool's own use.
int64_t RoomForPadded(int64_t bytes) {
  constexpr int64_t kMargin = 256;
  constexpr int64_t kMostCached = int64_t{4} << 20;
  if (bytes > kMostCached) return bytes;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes + kMargin))) - kMargin;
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

  explicit NestedRows(const ColumnPart& part) : rows{part.first, part.count}, values(part.data) {
    for (; !values->child_data.empty(); values = values->child_data[0].get()) {
      RowAxis axis{.validity = ValidityOrNull(*values), .offset = values->offset};
      if (const auto* tensor = FixedTensorOrNull(*values->type)) {
        for (const int64_t size : tensor->shape()) {
          axis.size = size;
          axes.push_back(std::exchange(axis, {}));
        }
        continue;
      }
      if (values->type->id() == arrow::Type::LIST) {
        axis.offsets = values->GetValues<int32_t>(1, 0);
      } else if (values->type->id() == arrow::Type::LARGE_LIST) {
        axis.large_offsets = values->GetValues<int64_t>(1, 0);
      } else {
        axis.size = static_cast<const arrow::FixedSizeListType&>(*values->type).list_size();
      }
      axes.push_back(axis);
    }
  }

  /// The values under some entries of an axis, counted from the start of their buffer.
  EntryRange ValuesOf(size_t axis, EntryRange entries) const {
    for (; axis < axes.size(); ++axis) entries = axes[axis].Within(entries);
    return {values->offset + entries.first, entries.count};
  }

  bool HasNulls(EntryRange range) const {
    const uint8_t* validity = ValidityOrNull(*values);
    return validity != nullptr &&
           arrow::internal::CountSetBits(validity, range.first, range.count) < range.count;
  }
};

/// The array that is being made. It is told the rows' lengths, then laid out, then written in
/// order.
class PaddedOutput {
 public:
  PaddedOutput(std::string_view name, const Padding& padding, NumberType source, size_t rank)
      : name_(name),
        padding_(padding),
        source_(source),
        array_{.type = padding.type.value_or(source)},
        width_(WidthOfNumber(array_.type)),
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
  Status LayOut(int64_t rows, bool widens) {
    if (axes_.empty() && padding_.widens_fixed) {
      return SchemaError("column '", name_,
                         "' holds no lists, so it has no length to pad or mask. ",
                         "Leave it out of pad_to, pad_to_multiple_of and mask_columns.");
    }
    array_.shape.reserve(axes_.size() + 1);
    array_.shape = {rows};
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      int64_t length = axes_[axis].longest;
      if (axis == 0 && widens) {
        ARROW_ASSIGN_OR_RAISE(length, Widened(length));
      }
      array_.shape.push_back(length);
      if (axes_[axis].shortest < length) uneven_axes_ = std::max(uneven_axes_, axis + 1);
    }
    bytes_ = width_;
    for (size_t axis = axes_.size() + 1; axis-- > 0;) {
      if (axis > 0) axes_[axis - 1].item_values = bytes_ / width_;
      if (__builtin_mul_overflow(bytes_, array_.shape[axis], &bytes_)) return TooLarge();
    }
    return {};
  }

  /// From this axis on, no entry is null or short.
  size_t uneven_axes() const { return uneven_axes_; }
  int64_t length(size_t axis) const { return array_.shape[axis + 1]; }
  int64_t bytes() const { return bytes_; }
  NumberType type() const { return array_.type; }
  bool holds_nan() const { return arrow::is_floating(source_) && arrow::is_floating(type()); }

  bool CanView() const {
    return uneven_axes_ == 0 && bytes_ > 0 && !padding_.is_mask && source_ == type() &&
           source_ != arrow::Type::BOOL;
  }

  NdArray View(BufferPtr buffer, int64_t first) && {
    array_.data = buffer->data() + first * width_;
    array_.buffer = std::move(buffer);
    return std::move(array_);
  }

  Status Allocate() {
    ARROW_RETURN_NOT_OK(ChooseFiller());
    ARROW_ASSIGN_OR_RAISE(array_.buffer,
                          NewBuffer(uneven_axes_ > 0 ? RoomForPadded(bytes_) : bytes_));
    array_.data = out_ = array_.buffer->mutable_data();
    copy_ = CopyRunFor(source_, type());
    if (padding_.is_mask) one_ = *Filler::Of(1, type());
    return {};
  }

  /// Writes an entry of `count` items along an axis, which `write` puts out, and its padding.
  template <typename Write>
  Status Entry(size_t axis, int64_t count, const Write& write) {
    const int64_t missing = (length(axis) - count) * axes_[axis].item_values;
    if (padding_.on_left) Put(pad_, missing);
    ARROW_RETURN_NOT_OK(write());
    if (!padding_.on_left) Put(pad_, missing);
    return {};
  }

  void Pad(size_t axis) { Put(pad_, length(axis) * axes_[axis].item_values); }

  /// Writes NaN for a null entry of an axis, or past the last axis for a null value.
  Status PutNull(size_t axis) {
    if (!holds_nan()) return NullsError();
    const int64_t count = axis < axes_.size() ? length(axis) * axes_[axis].item_values : 1;
    Put(*Filler::Of(std::numeric_limits<double>::quiet_NaN(), type()), count);
    return {};
  }

  Status Copy(const uint8_t* values, EntryRange range, bool must_fit) {
    if (padding_.is_mask) {
      Put(one_, range.count);
    } else if (range.count > 0) {
      if (!copy_(values, range.first, range.count, out_) && must_fit) return Misfit(values, range);
      out_ += range.count * width_;
    }
    return {};
  }

  /// Writes rows of one axis and without nulls, as those of tokens are, with less work for each.
  Status PutPlainRows(const NestedRows& rows, bool must_fit) {
    constexpr int64_t kCacheLineBytes = 64;
    constexpr int64_t kFetchedAhead = 4096;
    const uint8_t* values = rows.values->GetValues<uint8_t>(1, 0);
    const int64_t source_bits = rows.values->type->bit_width();
    const EntryRange all = rows.ValuesOf(0, rows.rows);
    const int64_t end = (all.first + all.count) * source_bits / 8;
    int64_t fetched = all.first * source_bits / 8;
    // A mask's rows are too short to be worth a fill of their own.
    if (padding_.is_mask) pad_.Fill(out_, rows.rows.count * length(0));
    for (int64_t row = rows.rows.first; row < rows.rows.first + rows.rows.count; ++row) {
      const EntryRange range = rows.ValuesOf(0, {row, 1});
      const int64_t missing = length(0) - range.count;
      if (padding_.is_mask) {
        one_.Fill(out_ + (padding_.on_left ? missing * width_ : 0), range.count);
        out_ += length(0) * width_;
        continue;
      }
      // The values lie in the cache of the core that shuffled them.
      const int64_t needed = (range.first + range.count) * source_bits / 8;
      for (fetched = std::max(fetched, needed - kFetchedAhead);
           fetched < std::min(end, needed + kFetchedAhead); fetched += kCacheLineBytes) {
        __builtin_prefetch(values + fetched);
      }
      if (padding_.on_left) Put(pad_, missing);
      ARROW_RETURN_NOT_OK(Copy(values, range, must_fit));
      if (!padding_.on_left) Put(pad_, missing);
    }
    return {};
  }

  NdArray Finish() && { return std::move(array_); }

 private:
  struct Lengths {
    int64_t shortest = std::numeric_limits<int64_t>::max();
    int64_t longest = 0;
    int64_t item_values = 1;
  };

  Result<int64_t> Widened(int64_t longest) const {
    if (padding_.to > 0 && longest > padding_.to) {
      return SchemaError("column '", name_, "' has a row of length ", longest, ", but pad_to is ",
                         padding_.to, ". Raise pad_to, or cut the rows in a map_batches.");
    }
    int64_t length = std::max(longest, padding_.to);
    if (__builtin_add_overflow(length, padding_.multiple - 1, &length)) return TooLarge();
    return length / padding_.multiple * padding_.multiple;
  }

  Status TooLarge() const {
    return Status::OutOfMemory("column '", name_, "' is too large to hold once it is padded.");
  }

  Status ChooseFiller() {
    size_t axis = 0;
    while (axis < axes_.size() && axes_[axis].shortest >= length(axis)) ++axis;
    if (!pads_nulls_ && axis == axes_.size()) return {};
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
      return Status::Invalid("pad_value ", PadValueText(*padding_.value), " does not fit column '",
                             name_, "', which is ", NumpyNameOf(type()), ". Give that column ",
                             "another pad_value in a dict, or a wider type with cast or dtypes.");
    }
    pad_ = *filler;
    return {};
  }

  Status NullsError() const {
    const bool is_float = arrow::is_floating(source_);
    return SchemaError("column '", name_, "' has nulls, which a tensor of ",
                       NumpyNameOf(is_float ? type() : source_), " cannot hold. Use fill_null({'",
                       name_, "': value})",
                       is_float ? "." : ", or cast it to a float type to get NaN.");
  }

  Status Misfit(const uint8_t* values, EntryRange range) const {
    int64_t wide = 0;
    auto* const bytes = reinterpret_cast<uint8_t*>(&wide);
    while (copy_(values, range.first, 1, bytes)) ++range.first;
    CopyRunFor(source_, arrow::Type::INT64)(values, range.first, 1, bytes);
    return SchemaError("column '", name_, "' holds ",
                       source_ == arrow::Type::UINT64 ? std::to_string(static_cast<uint64_t>(wide))
                                                      : std::to_string(wide),
                       ", which does not fit ", NumpyNameOf(type()),
                       ". Give it a wider type in dtypes.");
  }

  void Put(const Filler& filler, int64_t count) {
    if (count == 0) return;
    filler.Fill(out_, count);
    out_ += count * width_;
  }

  std::string_view name_;
  const Padding& padding_;
  NumberType source_;
  NdArray array_;
  int64_t width_;
  std::vector<Lengths> axes_;
  size_t uneven_axes_ = 0;
  bool pads_nulls_ = false;
  int64_t bytes_ = 0;
  uint8_t* out_ = nullptr;
  CopyRun copy_ = nullptr;
  Filler pad_;
  Filler one_;
};

/// Takes one part of a column through a PaddedOutput.
class NestedRowsWriter {
 public:
  NestedRowsWriter(const ColumnPart& part, const Padding& padding, bool is_in_list)
      : rows_(part), padding_(padding), must_fit_(is_in_list || !rows_.axes.empty()) {
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (!rows_.axes[axis].is_fixed()) varying_axes_ = axis + 1;
      if (!rows_.axes[axis].is_fixed() || rows_.axes[axis].validity) measured_axes_ = axis + 1;
    }
  }

  const NestedRows& rows() const { return rows_; }
  size_t rank() const { return rows_.axes.size(); }

  void Measure(PaddedOutput& out) const {
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (rows_.axes[axis].is_fixed()) out.NoteLength(axis, rows_.axes[axis].size);
    }
    if (measured_axes_ > 0) Measure(0, rows_.rows, out);
  }

  Status Write(PaddedOutput& out) const {
    const bool is_plain = rank() == 1 && out.uneven_axes() == 1 &&
                          rows_.axes[0].validity == nullptr &&
                          !rows_.HasNulls(rows_.ValuesOf(0, rows_.rows));
    return is_plain ? out.PutPlainRows(rows_, must_fit_) : Write(0, rows_.rows, out);
  }

 private:
  /// Whether a null entry of this axis is padding. Otherwise its values are null.
  bool PadsNull(size_t axis, const PaddedOutput& out) const {
    if (axis < varying_axes_ || padding_.is_mask) return true;
    return !out.holds_nan() && padding_.value && (varying_axes_ > 0 || padding_.widens_fixed);
  }

  void Measure(size_t axis, EntryRange entries, PaddedOutput& out) const {
    const RowAxis& along = rows_.axes[axis];
    for (int64_t entry = entries.first; entry < entries.first + entries.count; ++entry) {
      if (along.IsNull(entry)) {
        out.NoteNull(axis, PadsNull(axis, out));
        continue;
      }
      const EntryRange items = along.Within({entry, 1});
      out.NoteLength(axis, items.count);
      if (axis + 1 < measured_axes_) Measure(axis + 1, items, out);
    }
  }

  Status Write(size_t axis, EntryRange entries, PaddedOutput& out) const {
    if (axis >= out.uneven_axes()) return WriteValues(rows_.ValuesOf(axis, entries), out);
    const RowAxis& along = rows_.axes[axis];
    for (int64_t entry = entries.first; entry < entries.first + entries.count; ++entry) {
      if (!along.IsNull(entry)) {
        const EntryRange items = along.Within({entry, 1});
        ARROW_RETURN_NOT_OK(
            out.Entry(axis, items.count, [&] { return Write(axis + 1, items, out); }));
      } else if (PadsNull(axis, out)) {
        out.Pad(axis);
      } else {
        ARROW_RETURN_NOT_OK(out.PutNull(axis));
      }
    }
    return {};
  }

  Status WriteValues(EntryRange range, PaddedOutput& out) const {
    const uint8_t* values = rows_.values->GetValues<uint8_t>(1, 0);
    if (padding_.is_mask || !rows_.HasNulls(range)) return out.Copy(values, range, must_fit_);
    const uint8_t* validity = ValidityOrNull(*rows_.values);
    for (int64_t at = range.first; at < range.first + range.count; ++at) {
      ARROW_RETURN_NOT_OK(arrow::bit_util::GetBit(validity, at)
                              ? out.Copy(values, {at, 1}, must_fit_)
                              : out.PutNull(rank()));
    }
    return {};
  }

  NestedRows rows_;
  const Padding& padding_;
  bool must_fit_;
  size_t varying_axes_ = 0;   ///< Up to the last whose length the type leaves open.
  size_t measured_axes_ = 0;  ///< Up to the last that is such, or may have nulls.
};

/// Makes one array of the parts of a column.
class PartsPadder {
 public:
  PartsPadder(std::string_view name, std::span<const ColumnPart> parts, const Padding& padding,
              bool is_in_list = false)
      : writers_(WritersOf(parts, padding, is_in_list)),
        out_(name, padding, first().values->type->id(), first().axes.size()) {
    int64_t rows = 0;
    for (const NestedRowsWriter& writer : writers_) {
      writer.Measure(out_);
      rows += writer.rows().rows.count;
    }
    const bool is_ragged = !first().axes.empty() && !first().axes[0].is_fixed();
    layout_ = out_.LayOut(rows, padding.widens_fixed || is_ragged);
  }

  int64_t bytes() const { return !layout_.ok() || IsView() ? 0 : out_.bytes(); }

  Result<NdArray> Run() && {
    ARROW_RETURN_NOT_OK(layout_);
    if (IsView()) return std::move(out_).View(first().values->buffers[1], all_values().first);
    ARROW_RETURN_NOT_OK(out_.Allocate());
    for (const NestedRowsWriter& writer : writers_) ARROW_RETURN_NOT_OK(writer.Write(out_));
    return std::move(out_).Finish();
  }

 private:
  static std::vector<NestedRowsWriter> WritersOf(std::span<const ColumnPart> parts,
                                                 const Padding& padding, bool is_in_list) {
    std::vector<NestedRowsWriter> writers;
    writers.reserve(parts.size());
    for (const ColumnPart& part : parts) writers.emplace_back(part, padding, is_in_list);
    return writers;
  }

  const NestedRows& first() const { return writers_[0].rows(); }
  EntryRange all_values() const { return first().ValuesOf(0, first().rows); }

  bool IsView() const {
    return writers_.size() == 1 && out_.CanView() && !first().HasNulls(all_values());
  }

  std::vector<NestedRowsWriter> writers_;
  PaddedOutput out_;
  Status layout_;
};

/// Writes the `entry`th sub-array along an axis of a row.
Status WriteArrayRow(const ArrayRow& row, size_t axis, int64_t entry, PaddedOutput& out) {
  const auto copy = [&](size_t from, EntryRange range) {
    for (; from < row.shape.size(); ++from) {
      range = {range.first * row.shape[from], range.count * row.shape[from]};
    }
    return out.Copy(row.data, range, !row.shape.empty());
  };
  if (axis >= out.uneven_axes()) return copy(axis, {entry, 1});
  const int64_t count = row.shape[axis];
  return out.Entry(axis, count, [&]() -> Status {
    if (axis + 1 >= out.uneven_axes()) return copy(axis + 1, {entry * count, count});
    for (int64_t item = entry * count; item < (entry + 1) * count; ++item) {
      ARROW_RETURN_NOT_OK(WriteArrayRow(row, axis + 1, item, out));
    }
    return {};
  });
}

}  // namespace

bool CanPad(const arrow::DataType& type) {
  if (const auto* tensor = FixedTensorOrNull(type)) {
    return !tensor->shape().empty() && std::ranges::is_sorted(tensor->permutation()) &&
           CanPad(*tensor->value_type());
  }
  if (IsList(type)) return CanPad(*type.field(0)->type());
  return type.id() == arrow::Type::BOOL || arrow::is_numeric(type.id());
}

Result<NdArray> PadColumn(const std::string& name, std::span<const ColumnPart> parts,
                          const Padding& padding) {
  return PartsPadder(name, parts, padding).Run();
}

int64_t PaddedBytes(std::span<const ColumnPart> parts, const Padding& padding) {
  return PartsPadder("", parts, padding).bytes();
}

Result<FlatLists> FlattenColumn(const std::string& name, std::span<const ColumnPart> parts,
                                std::optional<NumberType> type) {
  int64_t rows = 0;
  for (const ColumnPart& part : parts) rows += part.count;
  ARROW_ASSIGN_OR_RAISE(const BufferPtr buffer, NewBuffer((rows + 1) * sizeof(int64_t)));
  auto* offsets = buffer->mutable_data_as<int64_t>();
  *offsets = 0;
  std::vector<ColumnPart> runs;
  for (const ColumnPart& part : parts) {
    const NestedRows lists(part);
    if (!std::all_of(lists.axes.begin() + 1, lists.axes.end(), std::mem_fn(&RowAxis::is_fixed))) {
      return SchemaError("column '", name, "' has lists within lists, which one array of offsets ",
                         "cannot describe. Pad it with pad_value={'", name, "': value}.");
    }
    const arrow::ArrayData* items = part.data->child_data[0].get();
    for (int64_t row = part.first; row < part.first + part.count; ++row, ++offsets) {
      const auto [first, count] =
          lists.axes[0].IsNull(row) ? EntryRange() : lists.axes[0].Within({row, 1});
      offsets[1] = offsets[0] + count;
      if (count == 0) continue;
      if (runs.empty() || runs.back().data != items ||
          runs.back().first + runs.back().count != first) {
        runs.push_back({items, first, 0});
      }
      runs.back().count += count;
    }
  }
  if (runs.empty()) runs.push_back({parts[0].data->child_data[0].get(), 0, 0});
  const Padding cast{.type = type};
  ARROW_ASSIGN_OR_RAISE(NdArray values, PartsPadder(name, runs, cast, true).Run());
  return FlatLists{std::move(values), {arrow::Type::INT64, {rows + 1}, buffer, buffer->data()}};
}

Result<NdArray> PadArrays(const std::string& name, std::span<const std::optional<ArrayRow>> rows,
                          NumberType type, size_t rank, const Padding& padding) {
  PaddedOutput out(name, padding, type, rank);
  for (const std::optional<ArrayRow>& row : rows) {
    if (row ? row->shape.size() != rank : rank == 0) {
      return SchemaError("column '", name, "' has rows with different numbers of axes, which make ",
                         "no tensor. Give them equally many, or pass a collate_fn.");
    }
    if (!row) out.NoteNull(0, true);
    for (size_t axis = 0; row && axis < rank; ++axis) out.NoteLength(axis, row->shape[axis]);
  }
  ARROW_RETURN_NOT_OK(out.LayOut(std::ssize(rows), true));
  ARROW_RETURN_NOT_OK(out.Allocate());
  for (const std::optional<ArrayRow>& row : rows) {
    if (row) {
      ARROW_RETURN_NOT_OK(WriteArrayRow(*row, 0, 0, out));
    } else {
      out.Pad(0);
    }
  }
  return std::move(out).Finish();
}

}  // namespace feedrail::internal
