#include "feedrail/loader/padding.h"

#include <arrow/array/data.h>
#include <arrow/util/bit_util.h>

#include <string_view>
#include <utility>

#include "feedrail/loader/nested_rows.h"
#include "feedrail/loader/padded_layout.h"
#include "feedrail/loader/padded_output.h"

namespace feedrail::internal {
namespace {

/// Takes one part of a column through a PaddedLayout, and then a PaddedOutput.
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

  void Measure(PaddedLayout& layout) const {
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (rows_.axes[axis].is_fixed()) layout.NoteLength(axis, rows_.axes[axis].size);
    }
    if (measured_axes_ > 0) Measure(0, rows_.rows, layout);
  }

  Status Write(PaddedOutput& out) const {
    const bool is_plain = rank() == 1 && out.layout().uneven_axes() == 1 &&
                          rows_.axes[0].validity == nullptr &&
                          !rows_.HasNulls(rows_.ValuesOf(0, rows_.rows));
    return is_plain ? out.PutPlainRows(rows_, must_fit_) : Write(0, rows_.rows, out);
  }

 private:
  /// Whether a null entry of this axis is padding. Otherwise its values are null.
  bool PadsNull(size_t axis, const PaddedLayout& layout) const {
    if (axis < varying_axes_ || padding_.is_mask) return true;
    return !layout.holds_nan() && padding_.value && (varying_axes_ > 0 || padding_.widens_fixed);
  }

  void Measure(size_t axis, EntryRange entries, PaddedLayout& layout) const {
    const RowAxis& along = rows_.axes[axis];
    for (int64_t entry = entries.first; entry < entries.first + entries.count; ++entry) {
      if (along.IsNull(entry)) {
        layout.NoteNull(axis, PadsNull(axis, layout));
        continue;
      }
      const EntryRange items = along.Within({entry, 1});
      layout.NoteLength(axis, items.count);
      if (axis + 1 < measured_axes_) Measure(axis + 1, items, layout);
    }
  }

  Status Write(size_t axis, EntryRange entries, PaddedOutput& out) const {
    if (axis >= out.layout().uneven_axes()) return WriteValues(rows_.ValuesOf(axis, entries), out);
    const RowAxis& along = rows_.axes[axis];
    for (int64_t entry = entries.first; entry < entries.first + entries.count; ++entry) {
      if (!along.IsNull(entry)) {
        const EntryRange items = along.Within({entry, 1});
        ARROW_RETURN_NOT_OK(
            out.Entry(axis, items.count, [&] { return Write(axis + 1, items, out); }));
      } else if (PadsNull(axis, out.layout())) {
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
        layout_(name, padding, first().values->type->id(), first().axes.size()) {
    int64_t rows = 0;
    for (const NestedRowsWriter& writer : writers_) {
      writer.Measure(layout_);
      rows += writer.rows().rows.count;
    }
    const bool is_ragged = !first().axes.empty() && !first().axes[0].is_fixed();
    status_ = layout_.LayOut(rows, padding.widens_fixed || is_ragged);
  }

  int64_t bytes() const { return !status_.ok() || IsView() ? 0 : layout_.bytes(); }

  Result<NdArray> Run() const {
    ARROW_RETURN_NOT_OK(status_);
    PaddedOutput out(layout_);
    if (IsView()) return std::move(out).View(first().values->buffers[1], all_values().first);
    ARROW_RETURN_NOT_OK(out.Allocate());
    for (const NestedRowsWriter& writer : writers_) ARROW_RETURN_NOT_OK(writer.Write(out));
    return std::move(out).Finish();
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
    return writers_.size() == 1 && layout_.CanView() && !first().HasNulls(all_values());
  }

  std::vector<NestedRowsWriter> writers_;
  PaddedLayout layout_;
  Status status_;
};

/// Writes the `entry`th sub-array along an axis of a row.
Status WriteArrayRow(const ArrayRow& row, size_t axis, int64_t entry, PaddedOutput& out) {
  const auto copy = [&](size_t from, EntryRange range) {
    for (; from < row.shape.size(); ++from) {
      range = {range.first * row.shape[from], range.count * row.shape[from]};
    }
    return out.Copy(row.data, range, !row.shape.empty());
  };
  if (axis >= out.layout().uneven_axes()) return copy(axis, {entry, 1});
  const int64_t count = row.shape[axis];
  return out.Entry(axis, count, [&]() -> Status {
    if (axis + 1 >= out.layout().uneven_axes()) return copy(axis + 1, {entry * count, count});
    for (int64_t item = entry * count; item < (entry + 1) * count; ++item) {
      ARROW_RETURN_NOT_OK(WriteArrayRow(row, axis + 1, item, out));
    }
    return {};
  });
}

}  // namespace

Result<NdArray> PadColumn(const std::string& name, std::span<const ColumnPart> parts,
                          const Padding& padding) {
  return PartsPadder(name, parts, padding).Run();
}

int64_t PaddedBytes(std::span<const ColumnPart> parts, const Padding& padding) {
  return PartsPadder("", parts, padding).bytes();
}

Result<NdArray> JoinItems(const std::string& name, std::span<const ColumnPart> parts,
                          std::optional<NumberType> type) {
  const Padding cast{.type = type};
  return PartsPadder(name, parts, cast, true).Run();
}

Result<NdArray> PadArrays(const std::string& name, std::span<const std::optional<ArrayRow>> rows,
                          NumberType type, size_t rank, const Padding& padding) {
  PaddedLayout layout(name, padding, type, rank);
  for (const std::optional<ArrayRow>& row : rows) {
    if (row ? row->shape.size() != rank : rank == 0) {
      return SchemaError("column '", name, "' has rows with different numbers of axes, which make ",
                         "no tensor. Give them equally many, or pass a collate_fn.");
    }
    if (!row) layout.NoteNull(0, true);
    for (size_t axis = 0; row && axis < rank; ++axis) layout.NoteLength(axis, row->shape[axis]);
  }
  ARROW_RETURN_NOT_OK(layout.LayOut(std::ssize(rows), true));
  PaddedOutput out(layout);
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
