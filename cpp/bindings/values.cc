// What the conversion of Python values needs of the engine: its casts and widening, and fast walks
// through Python's containers.

#include <arrow/array.h>
#include <arrow/extension/variable_shape_tensor.h>
#include <arrow/record_batch.h>
#include <nanobind/stl/pair.h>

#include <bit>

#include "bindings/module.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/common_type.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/tensors.h"
#include "feedrail/operators/stack_columns.h"

namespace feedrail::internal {
namespace {

/// Turns a value that contains itself into a RecursionError.
struct NestingGuard {
  NestingGuard() {
    if (Py_EnterRecursiveCall(" in a value") != 0) throw nb::python_error();
  }
  ~NestingGuard() { Py_LeaveRecursiveCall(); }
  NestingGuard(const NestingGuard&) = delete;
  NestingGuard& operator=(const NestingGuard&) = delete;
};

bool IsPlainValue(nb::handle value) {
  PyObject* object = value.ptr();
  return PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyUnicode_CheckExact(object) ||
         PyBytes_CheckExact(object) || PyBool_Check(object) || value.is_none();
}

nb::object Snapshot(nb::handle value, nb::handle other) {
  if (IsPlainValue(value)) return nb::borrow(value);
  const NestingGuard guard;
  if (PyDict_CheckExact(value.ptr())) {
    nb::object copy = Checked(PyDict_Copy(value.ptr()));
    for (const auto [key, item] : nb::borrow<nb::dict>(copy)) {
      if (!IsPlainValue(item)) copy[key] = Snapshot(item, other);
    }
    return copy;
  }
  const bool is_tuple = PyTuple_CheckExact(value.ptr());
  if (!is_tuple && !PyList_CheckExact(value.ptr())) return other(value);
  nb::object copy = Checked(PySequence_List(value.ptr()));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(copy.ptr()); ++i) {
    const nb::handle item = PyList_GET_ITEM(copy.ptr(), i);
    if (!IsPlainValue(item)) PyList_SetItem(copy.ptr(), i, Snapshot(item, other).release().ptr());
  }
  return is_tuple ? Checked(PyList_AsTuple(copy.ptr())) : copy;
}

bool AreSameValues(nb::handle first, nb::handle second, nb::handle other) {
  if (first.is(second)) return true;
  if (!first.type().is(second.type())) return false;
  if (PyFloat_CheckExact(first.ptr())) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(first.ptr())) ==
           std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(second.ptr()));
  }
  if (IsPlainValue(first)) return first.equal(second);
  const NestingGuard guard;
  if (PyDict_CheckExact(first.ptr())) {
    return AreSameValues(Checked(PyDict_Items(first.ptr())), Checked(PyDict_Items(second.ptr())),
                         other);
  }
  if (!PyList_CheckExact(first.ptr()) && !PyTuple_CheckExact(first.ptr())) {
    return nb::cast<bool>(other(first, second));
  }
  const auto size = [](nb::handle items) { return PySequence_Fast_GET_SIZE(items.ptr()); };
  const auto at = [](nb::handle items, Py_ssize_t i) {
    return nb::borrow(PySequence_Fast_GET_ITEM(items.ptr(), i));
  };
  for (Py_ssize_t i = 0; i < size(first) && i < size(second); ++i) {
    if (!AreSameValues(at(first, i), at(second, i), other)) return false;
  }
  return size(first) == size(second);
}

/// The arrays end to end, in a type that holds them all.
std::pair<FieldPtr, ArrayPtr> JoinColumns(const arrow::FieldVector& fields,
                                          const arrow::ArrayVector& arrays) {
  FieldPtr common = fields.at(0);
  for (const FieldPtr& field : fields) {
    if (PixelsDiffer(*common, *field)) {
      Raise(
          SchemaError("it holds images of modes that do not mix, such as palette indices or CMYK "
                      "beside others. Call convert() on each, with one mode"));
    }
    FieldPtr wider = CommonField(common, field);
    if (!wider) {
      Raise(SchemaError("it holds both ", ShownBeside(*common->type(), *field->type()), " and ",
                        ShownBeside(*field->type(), *common->type())));
    }
    common = std::move(wider);
  }
  std::vector<BatchPtr> parts;
  for (const ArrayPtr& array : arrays) {
    const Result<ArrayPtr> cast = CastArray(array, common->type(), Casting::kWiden);
    if (!cast.ok()) {
      Raise(SchemaError("its ", *array->type(), " values do not fit ", *common->type(),
                        ", which its others need: ", cast.status().message()));
    }
    parts.push_back(arrow::RecordBatch::Make(arrow::schema({common}), array->length(), {*cast}));
  }
  const BatchPtr joined = Unwrap([&] {
    const NoGil unlocked;
    return Concatenate(std::move(parts));
  }());
  return {joined->schema()->field(0), joined->column(0)};
}

}  // namespace

void BindValues(nb::module_& m) {
  m.def("snapshot", Snapshot, "value"_a.none(), "other"_a,
        nb::sig("def snapshot(value: object, other: collections.abc.Callable[[typing.Any], "
                "object]) -> typing.Any"),
        "Copies dicts, lists and tuples at any depth, and has `other` copy all but plain values.");
  m.def("are_same", AreSameValues, "first"_a.none(), "second"_a.none(), "other"_a,
        "Whether they have the same types, order and values. `other` compares as it copies above.");
  m.def("join_columns", JoinColumns, "fields"_a, "arrays"_a);
  m.def(
      "cast_column",
      [](const FieldPtr& field, const ArrayPtr& array, const TypePtr& type) {
        Result<ArrayPtr> cast = CastColumn(*field, array, type, Casting::kDeclared);
        if (cast.ok()) return *std::move(cast);
        Raise(SchemaError(*array->type(), " cannot become ", *type, ": ", cast.status().message()));
      },
      "field"_a, "array"_a, "type"_a);
  m.def(
      "widen",
      [](const BatchPtr& batch, const SchemaPtr& schema) { return Unwrap(Conform(batch, schema)); },
      "batch"_a, "schema"_a);
  m.def(
      "common_schema",
      [](const SchemaPtr& first, const SchemaPtr& second) {
        return Unwrap(CommonSchema(first, second));
      },
      "first"_a, "second"_a);
  m.def("variable_shape_tensor", [](const TypePtr& type, int32_t axes) {
    return arrow::extension::variable_shape_tensor(type, axes);
  });
  m.def("tensor_of_any_rank", TensorOfAnyRank, "values"_a);
  m.def(
      "with_values_of",
      [](const TypePtr& layout, const TypePtr& other) {
        return WithValues(layout, FormOf(other).values);
      },
      "layout"_a, "other"_a);
  m.def(
      "stack_as_float32",
      [](const BatchPtr& columns) {
        const OperatorPtr stack =
            MakeStack({columns->schema()->field_names(), "", arrow::float32()});
        Result<BatchPtr> stacked;
        {
          const NoGil released;
          stacked = stack->Apply(columns, {});
        }
        return arrow::MakeArray(Unwrap(std::move(stacked))->column_data(0)->child_data[0]);
      },
      "columns"_a, "The values of one or more numeric columns, row after row, with NaN for null.");
}

}  // namespace feedrail::internal
