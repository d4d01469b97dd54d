#include "bindings/to_numpy.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <arrow/array.h>
#include <arrow/extension/fixed_shape_tensor.h>
#include <arrow/extension/variable_shape_tensor.h>
#include <arrow/record_batch.h>
#include <arrow/util/bit_util.h>
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <limits>
#include <span>

#include "bindings/dense.h"
#include "bindings/module.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/marks.h"
#include "feedrail/core/tensors.h"
#include "feedrail/loader/padding.h"

namespace feedrail::internal {
namespace {

using arrow::ArrayData;
using arrow::Type;
using Shape = std::vector<npy_intp>;

PyArrayObject* AsArray(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

/// The dtype whose memory layout the type shares; empty if there is none.
std::string DtypeName(const arrow::DataType& type) {
  constexpr std::array kUnits = {"[s]", "[ms]", "[us]", "[ns]"};
  const std::string width = std::to_string(type.bit_width() / 8);
  if (arrow::is_signed_integer(type.id())) return "i" + width;
  if (arrow::is_unsigned_integer(type.id())) return "u" + width;
  if (arrow::is_floating(type.id())) return "f" + width;
  if (type.id() == Type::DATE64) return "M8[ms]";
  if (type.id() == Type::TIMESTAMP) {
    return std::string("M8") + kUnits.at(static_cast<const arrow::TimestampType&>(type).unit());
  }
  if (type.id() == Type::DURATION) {
    return std::string("m8") + kUnits.at(static_cast<const arrow::DurationType&>(type).unit());
  }
  return "";
}

nb::object Dtype(const std::string& name) {
  PyArray_Descr* dtype = nullptr;
  PyArray_DescrConverter(nb::str(name.c_str()).ptr(), &dtype);
  return Checked(reinterpret_cast<PyObject*>(dtype));
}

/// Null if no dtype shares the type's memory layout.
nb::object DtypeOf(const TypePtr& type, const NumpyOptions& options) {
  const std::string name = DtypeName(*type);
  if (name.empty()) return {};
  const auto* timestamp = dynamic_cast<const arrow::TimestampType*>(type.get());
  const bool hides = type->id() == Type::DATE64 || (timestamp && !timestamp->timezone().empty());
  if (!options.names_types || !hides) return Dtype(name);
  nb::dict metadata;
  metadata["arrow"] = type;
  return nb::module_::import_("numpy").attr("dtype")(name, "metadata"_a = metadata);
}

/// A view of `data`, which `owner` keeps alive, or without them a new array.
nb::object MakeArray(nb::handle dtype, std::span<const npy_intp> shape,
                     const uint8_t* data = nullptr, nb::handle owner = {}) {
  nb::object array = Checked(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtype.inc_ref().ptr()),
      static_cast<int>(shape.size()), shape.data(), nullptr, const_cast<uint8_t*>(data),
      data != nullptr ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (data != nullptr) PyArray_SetBaseObject(AsArray(array), owner.inc_ref().ptr());
  return array;
}

/// One column's array keeps only that column's memory alive.
nb::object OwnerOf(const std::shared_ptr<arrow::Buffer>& buffer) {
  return nb::capsule(new std::shared_ptr<arrow::Buffer>(buffer), [](void* held) noexcept {
    delete static_cast<std::shared_ptr<arrow::Buffer>*>(held);
  });
}

/// Whether integers that may be masked include one that float64 would round.
bool HasHugeIntegers(const ArrayData& data, bool under_nulls = false) {
  const Type::type id = data.type->id();
  const bool may_be_masked = under_nulls || data.MayHaveNulls();
  if (id == Type::INT64 || id == Type::UINT64) {
    constexpr int64_t kExact = int64_t{1} << 53;
    const int64_t least = id == Type::INT64 ? -kExact : 0;
    for (int64_t i = 0; may_be_masked && i < data.length; ++i) {
      const int64_t value = data.GetValues<int64_t>(1)[i];
      if ((value < least || value > kExact) && IsValid(data, i)) return true;
    }
    return false;
  }
  if (data.dictionary) return HasHugeIntegers(*data.dictionary, may_be_masked);
  const bool masks_its_values = may_be_masked && Dense(data).levels.size() > 1;
  return std::ranges::any_of(data.child_data, [&](const auto& child) {
    return HasHugeIntegers(*child, masks_its_values);
  });
}

/// How one column of one block is shown, so that all of its batches are alike.
struct Showing {
  NumpyOptions options;
  bool has_huge_integers = false;
};

nb::object Convert(const FieldPtr& field, const ArrayData& data, int64_t start, int64_t rows,
                   const Showing& how);

/// An object array with None for each null and `make(i)` for the others.
template <typename Make>
nb::object Objects(const ArrayData& data, int64_t start, int64_t rows, const Make& make) {
  nb::object array = MakeArray(Dtype("O"), Shape{rows});
  auto** items = static_cast<PyObject**>(PyArray_DATA(AsArray(array)));
  for (int64_t i = 0; i < rows; ++i) {
    nb::object item =
        data.type->id() != Type::NA && IsValid(data, start + i) ? make(i) : nb::none();
    Py_XSETREF(items[i], item.release().ptr());
  }
  return array;
}

/// glibc returns a freed batch of long strings to the kernel, and faulting it in again for the next
/// takes longer than copying. It keeps twice as much as the largest allocation that it has seen
/// freed, up to 32 MiB, so this shows it one.
void KeepFreedStrings(int64_t bytes) {
  static int64_t shown = int64_t{1} << 19;  // Guarded by the GIL.
  bytes = std::min(2 * bytes, int64_t{31} << 20);
  if (bytes <= shown) return;
  void* volatile allocation = std::malloc(shown = bytes);
  std::free(allocation);
}

template <typename Array>
nb::object Strings(const ArrayData& data, int64_t start, int64_t rows, bool is_text) {
  const ArrayPtr array = arrow::MakeArray(data.Copy());
  if constexpr (requires(const Array& strings) { strings.value_offset(0); }) {
    const auto& strings = static_cast<const Array&>(*array);
    if (rows > 0)
      KeepFreedStrings(strings.value_offset(start + rows) - strings.value_offset(start));
  }
  return Objects(data, start, rows, [&](int64_t i) {
    const std::string_view text = static_cast<const Array&>(*array).GetView(start + i);
    return Checked(is_text ? PyUnicode_DecodeUTF8(text.data(), std::ssize(text), nullptr)
                           : PyBytes_FromStringAndSize(text.data(), std::ssize(text)));
  });
}

/// With `stacks`, rows of one length make one array.
template <typename Offset>
nb::object Lists(const ArrayData& data, int64_t start, int64_t rows, const Showing& how,
                 bool stacks) {
  if (rows == 0) return MakeArray(Dtype("O"), Shape{0});
  const Offset* offsets = data.GetValues<Offset>(1) + start;
  const nb::object values =
      Convert(WithMark(data.type->field(0), kValueMark, ""), *data.child_data[0], offsets[0],
              offsets[rows] - offsets[0], how);
  const int64_t length = offsets[1] - offsets[0];
  for (int64_t i = 0; stacks && i < rows; ++i) {
    stacks = offsets[i + 1] - offsets[i] == length && IsValid(data, start + i);
  }
  if (stacks) return values.attr("reshape")(rows, length);
  return Objects(data, start, rows, [&](int64_t i) {
    return Checked(
        PySequence_GetSlice(values.ptr(), offsets[i] - offsets[0], offsets[i + 1] - offsets[0]));
  });
}

/// For tensors that each have their shape beside them. With `stacks`, those of one shape make one
/// array.
nb::object RaggedTensors(const ArrayData& data, int64_t start, int64_t rows, const Showing& how,
                         bool stacks) {
  const auto part = [&](int index, const Showing& showing) {
    const ArrayData& child = *data.child_data[index];
    return Convert(arrow::field("", child.type), child, data.offset + start, rows, showing);
  };
  const nb::object values = part(0, how);
  const nb::object sizes = part(1, {{.plain_masks = true}});
  const auto* type =
      dynamic_cast<const arrow::extension::VariableShapeTensorType*>(data.type.get());
  const nb::object shapes = type != nullptr ? sizes.attr("tolist")() : sizes;
  nb::object tensors = Objects(data, start, rows, [&](int64_t i) -> nb::object {
    nb::object tensor = values[nb::int_(i)].attr("reshape")(shapes[nb::int_(i)]);
    return type == nullptr || type->permutation().empty()
               ? tensor
               : tensor.attr("transpose")(type->permutation());
  });
  if (!stacks) return tensors;
  return nb::module_::import_("feedrail._conversion.formats").attr("stacked_if_alike")(tensors);
}

/// A tuple of tensors is no array itself.
bool HoldsSeparateTensors(const arrow::Field& field) {
  if (!IsList(*field.type()) || IsMarkedArray(field) || MarkOf(field, kValueMark).empty()) {
    return false;
  }
  const arrow::Field& item = *field.type()->field(0);
  return IsTensor(*item.type()) || IsMarkedArray(item);
}

nb::object ConvertToObjects(const FieldPtr& field, const ArrayData& data, int64_t start,
                            int64_t rows, const Showing& how) {
  const Type::type id = data.type->id();
  switch (id) {
    case Type::STRING:
    case Type::BINARY:
      return Strings<arrow::BinaryArray>(data, start, rows, id == Type::STRING);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return Strings<arrow::LargeBinaryArray>(data, start, rows, id == Type::LARGE_STRING);
    default:
      break;
  }
  const bool stacks = IsMarkedArray(*field);
  if (IsTensor(*data.type)) return RaggedTensors(data, start, rows, how, stacks);
  if (IsList(*data.type) && !HoldsSeparateTensors(*field)) {
    return id == Type::LIST ? Lists<int32_t>(data, start, rows, how, stacks)
                            : Lists<int64_t>(data, start, rows, how, stacks);
  }
  const nb::object items = nb::module_::import_("feedrail._conversion.formats")
                               .attr("to_python")(field, arrow::MakeArray(data.Slice(start, rows)));
  return Objects(data, start, rows, [&](int64_t i) -> nb::object { return items[i]; });
}

/// The values of the rows, as they are under the nulls; nothing if they are no numbers.
nb::object Numbers(const Dense& dense, int64_t start, const Shape& shape, const Showing& how) {
  const auto& [data, first, length] = dense.values();
  const int64_t begin = first + start * length;
  const int64_t count = shape[0] * length;
  if (data->type->id() == Type::BOOL) {
    nb::object array = MakeArray(Dtype("?"), shape);
    auto* out = static_cast<bool*>(PyArray_DATA(AsArray(array)));
    for (int64_t i = 0; i < count; ++i) {
      out[i] = arrow::bit_util::GetBit(data->buffers[1]->data(), data->offset + begin + i);
    }
    return array;
  }
  if (data->type->id() == Type::DATE32) {
    nb::object array = MakeArray(Dtype("M8[D]"), shape);
    std::copy_n(data->GetValues<int32_t>(1) + begin, count,
                static_cast<int64_t*>(PyArray_DATA(AsArray(array))));
    return array;
  }
  const nb::object dtype = DtypeOf(data->type, how.options);
  if (!dtype.is_valid()) return {};
  if (count == 0) return MakeArray(dtype, shape);
  return MakeArray(dtype, shape, dense.Address() + start * length * (data->type->bit_width() / 8),
                   OwnerOf(data->buffers[1]));
}

/// NaN, NaT or a mask for the nulls of an array of numbers. The NaN has a payload, by which
/// python/feedrail/_conversion/masked.py knows it again.
nb::object ShowNulls(nb::object array, const Dense& dense, int64_t start, const Shape& shape,
                     const Showing& how) {
  const auto fill = [&]<typename T>(nb::handle target, T value) {
    auto* out = static_cast<T*>(PyArray_DATA(AsArray(target)));
    dense.ForEachNull(start, shape[0], [&](int64_t first, int64_t count) {
      std::fill_n(out + first, count, value);
    });
  };
  const Type::type id = dense.values().data->type->id();
  if (id == Type::DOUBLE) {
    fill(array, uint64_t{0x7FFD540000000000});
  } else if (id == Type::FLOAT) {
    fill(array, uint32_t{0x7FEAA000});
  } else if (id == Type::HALF_FLOAT) {
    fill(array, uint16_t{0x7F55});
  } else if (id != Type::BOOL && !arrow::is_integer(id)) {
    fill(array, std::numeric_limits<int64_t>::min());
  } else {
    const nb::object mask = MakeArray(Dtype("?"), shape);
    PyArray_FILLWBYTE(AsArray(mask), 0);
    fill(mask, true);
    // Whatever a reader left under the nulls would make batches differ from run to run.
    const int64_t width = PyArray_ITEMSIZE(AsArray(array));
    dense.ForEachNull(start, shape[0], [&](int64_t first, int64_t count) {
      std::fill_n(PyArray_BYTES(AsArray(array)) + first * width, count * width, 0);
    });
    array = nb::module_::import_("numpy.ma").attr("MaskedArray")(array, mask);
    if (how.options.plain_masks) return array;
    return nb::module_::import_("feedrail._conversion.masked")
        .attr("shown")(array, how.has_huge_integers);
  }
  return array;
}

nb::object Convert(const FieldPtr& field, const ArrayData& data, int64_t start, int64_t rows,
                   const Showing& how) {
  if (data.type->id() == Type::DICTIONARY) {
    const TypePtr& type = static_cast<const arrow::DictionaryType&>(*data.type).value_type();
    const ArrayPtr decoded = Unwrap(CastArray(arrow::MakeArray(data.Slice(start, rows)), type));
    return Convert(field->WithType(type), *decoded->data(), 0, rows, how);
  }
  const Dense dense(data);
  Shape shape = {rows};
  shape.insert(shape.end(), dense.row_shape.begin(), dense.row_shape.end());
  nb::object array = Numbers(dense, start, shape, how);
  if (array.is_valid()) {
    if (dense.MayHaveNulls()) array = ShowNulls(std::move(array), dense, start, shape, how);
  } else if (dense.levels.size() == 1) {
    return ConvertToObjects(field, data, start, rows, how);
  } else {
    const auto& [values, first, length] = dense.values();
    array = Convert(arrow::field("", values->type), *values, first + start * length, rows * length,
                    how);
    dense.ForEachNull(start, rows, [&](int64_t at, int64_t count) {
      array[nb::slice(at, at + count)] = nb::none();
    });
    array = array.attr("reshape")(shape);
  }
  return dense.axes.size() == shape.size() ? array.attr("transpose")(dense.axes) : array;
}

int NumpyTypeOf(NumberType type) {
  if (type == Type::BOOL) return NPY_BOOL;
  constexpr std::array kSigned = {NPY_INT8, NPY_INT16, NPY_INT32, NPY_INT64};
  constexpr std::array kUnsigned = {NPY_UINT8, NPY_UINT16, NPY_UINT32, NPY_UINT64};
  constexpr std::array kFloats = {NPY_NOTYPE, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64};
  const auto& family = arrow::is_floating(type)         ? kFloats
                       : arrow::is_signed_integer(type) ? kSigned
                                                        : kUnsigned;
  return family.at(std::countr_zero(static_cast<uint64_t>(WidthOfNumber(type))));
}

/// Whether it holds small floats, or a function's dicts or tuples.
bool HasMarksForTorch(const FieldPtr& field) {
  const bool is_container = !MarkOf(*field, kInferredMark).empty() ||
                            (!MarkOf(*field, kValueMark).empty() && !IsMarkedArray(*field));
  return !MarkOf(*field, kDtypeMark).empty() || (is_container && field->type()->num_fields() > 0) ||
         (IsList(*field->type()) && HasMarksForTorch(field->type()->field(0)));
}

}  // namespace

bool NeedsNoObjects(const arrow::Field& field) {
  const arrow::DataType* type = field.type().get();
  if (const auto* tensor = dynamic_cast<const arrow::extension::FixedShapeTensorType*>(type)) {
    type = tensor->storage_type().get();
  }
  while (type->id() == Type::FIXED_SIZE_LIST) type = type->field(0)->type().get();
  return type->id() == Type::BOOL || type->id() == Type::DATE32 || !DtypeName(*type).empty();
}

nb::object ToNumpy(const NdArray& array) {
  const nb::object dtype =
      Checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(NumpyTypeOf(array.type))));
  return MakeArray(dtype, array.shape, array.data, OwnerOf(array.buffer));
}

/// What all blocks of one schema have in common.
struct NumpyFormatter::Columns {
  struct Column {
    nb::object name;
    bool keeps_field = false;
    // These are set for a column whose batches can be plain views.
    nb::object dtype;
    Shape row_shape;
    int64_t row_bytes = 0;
  };

  SchemaPtr schema;
  std::vector<Column> list;
  nb::dict keys;  ///< Copying it is faster than growing a dict.

  Columns(const arrow::RecordBatch& rows, const NumpyOptions& options) : schema(rows.schema()) {
    for (int c = 0; c < rows.num_columns(); ++c) {
      Column& column = list.emplace_back(Column{.name = ToStr(rows.column_name(c))});
      keys[column.name] = nb::none();
      const Dense dense(*rows.column_data()[c]);
      const TypePtr& type = dense.values().data->type;
      column.keeps_field = options.keeps_arrow && HasMarksForTorch(schema->field(c));
      if (column.keeps_field || !dense.axes.empty() || dense.row_shape.size() >= kMostAxes)
        continue;
      column.dtype = DtypeOf(type, options);
      column.row_shape = dense.row_shape;
      column.row_bytes = dense.values().length * (type->bit_width() / 8);
    }
  }

  static constexpr size_t kMostAxes = 8;
};

/// Where one block's values lie.
struct NumpyFormatter::Layout {
  struct View {
    const uint8_t* address = nullptr;  ///< Null if the column's batches are no plain views.
    nb::object owner;
    bool has_huge_integers = false;
  };

  std::weak_ptr<arrow::RecordBatch> block;
  std::shared_ptr<const Columns> columns;
  std::vector<View> views;

  Layout(const BatchPtr& rows, const Layout* last, const NumpyOptions& options)
      : block(rows),
        columns(last != nullptr && last->columns->schema == rows->schema()
                    ? last->columns
                    : std::make_shared<const Columns>(*rows, options)) {
    views.reserve(columns->list.size());
    for (const auto& data : rows->column_data()) {
      const Columns::Column& column = columns->list[views.size()];
      View& view = views.emplace_back(column.dtype.is_valid() ? ViewOf(*data, column) : View());
      view.has_huge_integers =
          view.address == nullptr && !options.plain_masks && HasHugeIntegers(*data);
    }
  }

  static View ViewOf(const ArrayData& data, const Columns::Column& column) {
    if (data.child_data.empty()) {
      if (data.MayHaveNulls() || !data.buffers[1]) return {};
      return {data.buffers[1]->data() + data.offset * column.row_bytes, OwnerOf(data.buffers[1])};
    }
    const Dense dense(data);
    if (dense.MayHaveNulls() || dense.Address() == nullptr) return {};
    return {dense.Address(), OwnerOf(dense.values().data->buffers[1])};
  }
};

nb::object NumpyFormatter::AsArrow(const arrow::RecordBatch& block, int column, int64_t offset,
                                   int64_t rows) const {
  if (options_.keeps_arrow && HasMarksForTorch(block.schema()->field(column))) {
    return nb::cast(Unwrap(block.SelectColumns({column}))->Slice(offset, rows));
  }
  return nb::cast(block.column(column)->Slice(offset, rows));
}

nb::object NumpyFormatter::Format(const BatchPtr& block, int64_t offset, int64_t rows,
                                  const std::vector<bool>& left_out) {
  // Converting objects may let another thread in, which replaces the member.
  std::shared_ptr<const Layout> layout = layout_;
  if (!layout || layout->block.lock() != block) {
    const auto drop = [](const Layout* dropped) {
      const Gil gil;
      if (gil.Check().ok()) delete dropped;
    };
    layout = std::shared_ptr<const Layout>(new Layout(block, layout.get(), options_), drop);
    layout_ = layout;
  }
  nb::object batch = Checked(PyDict_Copy(layout->columns->keys.ptr()));
  for (int c = 0; c < block->num_columns(); ++c) {
    if (!left_out.empty() && left_out[c]) continue;
    const Columns::Column& column = layout->columns->list[c];
    nb::object array;
    if (const Layout::View& view = layout->views[c]; view.address != nullptr) {
      std::array<npy_intp, Columns::kMostAxes> shape{rows};
      std::ranges::copy(column.row_shape, shape.begin() + 1);
      array = MakeArray(column.dtype, std::span(shape).first(column.row_shape.size() + 1),
                        view.address + offset * column.row_bytes, view.owner);
    } else if (column.keeps_field ||
               (options_.keeps_arrow && !NeedsNoObjects(*block->schema()->field(c)))) {
      array = AsArrow(*block, c, offset, rows);
    } else {
      array = Convert(block->schema()->field(c), *block->column_data(c), offset, rows,
                      {options_, view.has_huge_integers});
    }
    if (PyDict_SetItem(batch.ptr(), column.name.ptr(), array.ptr()) != 0) throw nb::python_error();
  }
  return batch;
}

void BindArrays(nb::module_& m) {
  if (PyArray_ImportNumPyAPI() != 0) throw nb::python_error();
  m.def(
      "to_numpy",
      [](const BatchPtr& batch, bool plain_masks, bool names_types) {
        return NumpyFormatter({.plain_masks = plain_masks, .names_types = names_types})
            .Format(batch, 0, batch->num_rows());
      },
      "batch"_a, "plain_masks"_a = false, "names_types"_a = false,
      nb::sig("def to_numpy(batch: pyarrow.RecordBatch, plain_masks: bool = False, "
              "names_types: bool = False) -> dict[str, typing.Any]"),
      "Writes to the batch's memory, which must be the caller's own.");
}

}  // namespace feedrail::internal
