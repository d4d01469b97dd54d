#include "bindings/padding.h"

#include <arrow/array.h>
#include <nanobind/ndarray.h>

#include "bindings/module.h"

namespace feedrail::internal {
namespace {

using ContiguousArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

/// A long double holds every integer of 64 bits.
long double PadValueFrom(nb::handle value) {
  if (int64_t number = 0; nb::try_cast(value, number, false)) return number;
  if (uint64_t number = 0; nb::try_cast(value, number, false)) return number;
  return nb::cast<double>(value);
}

ColumnPadding ColumnPaddingFrom(nb::handle given) {
  using Ragged = ColumnPadding::Ragged;
  const auto is_set = [&](const char* name) { return nb::cast<bool>(given.attr(name)); };
  ColumnPadding column{.padding = {.to = nb::cast<int64_t>(given.attr("to")),
                                   .multiple = nb::cast<int64_t>(given.attr("multiple")),
                                   .widens_fixed = is_set("widens_fixed"),
                                   .on_left = is_set("on_left"),
                                   .is_mask = is_set("is_mask"),
                                   .is_exact = is_set("is_exact")},
                       .ragged = is_set("stacks") ? Ragged::kStacked : Ragged::kKept,
                       .casts_fixed = is_set("casts_fixed"),
                       .is_named = is_set("is_named"),
                       .mask = nb::cast<std::string>(given.attr("mask"))};
  if (is_set("as_offsets")) column.ragged = Ragged::kOffsets;
  if (const nb::object value = given.attr("value"); !value.is_none()) {
    column.padding.value = PadValueFrom(value);
  }
  if (const nb::object type = given.attr("kind"); !type.is_none()) {
    column.padding.type = nb::cast<TypePtr>(type)->id();
  }
  return column;
}

nb::object PaddedToNumpy(const PaddedColumn& array) {
  if (!array.offsets) return ToNumpy(array.values);
  return nb::make_tuple(ToNumpy(array.values), ToNumpy(*array.offsets));
}

template <typename Work>
auto UnwrapWithoutGil(const Work& work) {
  return Unwrap([&] {
    const NoGil unlocked;
    return work();
  }());
}

nb::object PadArrowColumn(const std::string& name, const ArrayPtr& column, nb::handle given) {
  const ColumnPadding asked = ColumnPaddingFrom(given);
  const ColumnPart all{column->data().get(), 0, column->length()};
  return PaddedToNumpy(UnwrapWithoutGil([&] { return asked.Apply(name, {&all, 1}); }));
}

nb::object PadNumpyRows(const std::string& name,
                        const std::vector<std::optional<ContiguousArray>>& given_rows,
                        const TypePtr& type, size_t rank, nb::handle given) {
  Padding padding = ColumnPaddingFrom(given).padding;
  padding.type = padding.type.value_or(type->id());
  // NumPy's bools are bytes, and Arrow's bits.
  const NumberType stored = type->id() == arrow::Type::BOOL ? arrow::Type::UINT8 : type->id();
  std::vector<std::optional<ArrayRow>> rows(given_rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    if (const std::optional<ContiguousArray>& row = given_rows[i]) {
      rows[i] = {static_cast<const uint8_t*>(row->data()),
                 {row->shape_ptr(), row->shape_ptr() + row->ndim()}};
    }
  }
  return ToNumpy(UnwrapWithoutGil([&] { return PadArrays(name, rows, stored, rank, padding); }));
}

}  // namespace

std::shared_ptr<Padder> MakePadder(nb::handle paddings) {
  if (paddings.is_none()) return nullptr;
  PadderOptions options{.common = ColumnPaddingFrom(paddings.attr("common"))};
  for (const auto [name, given] : nb::cast<nb::dict>(paddings.attr("named"))) {
    options.named[nb::cast<std::string>(name)] = ColumnPaddingFrom(given);
  }
  return std::make_shared<Padder>(std::move(options));
}

nb::object FormatPadded(NumpyFormatter& numpy, const BatchRows& rows,
                        const Padder::Outline& outline, const std::vector<PaddedColumn>& arrays) {
  nb::object batch = numpy.Format(rows.block, rows.offset, rows.rows, outline.replaces);
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Padder::Output& output = outline.outputs[i];
    batch[ToStr(output.name)] =
        output.is_ours ? PaddedToNumpy(arrays[i])
                       : numpy.AsArrow(*rows.block, output.column, rows.offset, rows.rows);
  }
  return batch;
}

void BindPadding(nb::module_& m) {
  m.def("can_pad", [](const TypePtr& type) { return CanPad(*type); });
  m.def("pad_column", PadArrowColumn, "name"_a, "column"_a, "padding"_a,
        nb::sig("def pad_column(name: str, column: pyarrow.Array, padding: object) -> typing.Any"),
        "For a type that `can_pad`. It may give a writable view.");
  m.def("pad_rows", PadNumpyRows, "name"_a, "rows"_a, "type"_a, "rank"_a, "padding"_a,
        nb::sig("def pad_rows(name: str, rows: list[typing.Any], type: pyarrow.DataType, "
                "rank: int, padding: object) -> typing.Any"),
        "Each row is None or a contiguous array of that type.");
}

}  // namespace feedrail::internal
