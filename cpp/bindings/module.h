#pragma once

// What every file of bindings needs: the casters, and its own entry in the module.

#include <arrow/python/pyarrow.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/errors.h"

/// Passes one of Arrow's types as its pyarrow class, with null as None.
#define FEEDRAIL_ARROW_CASTER(Class, suffix, python_name)                                       \
  template <>                                                                                   \
  struct nanobind::detail::type_caster<std::shared_ptr<arrow::Class>> {                         \
    NB_TYPE_CASTER(std::shared_ptr<arrow::Class>, const_name(python_name))                      \
    bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {   \
      return source.is_none() || (arrow::py::is_##suffix(source.ptr()) &&                       \
                                  arrow::py::unwrap_##suffix(source.ptr()).Value(&value).ok()); \
    }                                                                                           \
    static handle from_cpp(const Value& source, rv_policy /*policy*/,                           \
                           cleanup_list* /*cleanup*/) noexcept {                                \
      return source ? arrow::py::wrap_##suffix(source) : none().release();                      \
    }                                                                                           \
  }

FEEDRAIL_ARROW_CASTER(Array, array, "pyarrow.Array");
FEEDRAIL_ARROW_CASTER(Buffer, buffer, "pyarrow.Buffer");
FEEDRAIL_ARROW_CASTER(DataType, data_type, "pyarrow.DataType");
FEEDRAIL_ARROW_CASTER(Field, field, "pyarrow.Field");
FEEDRAIL_ARROW_CASTER(RecordBatch, batch, "pyarrow.RecordBatch");
FEEDRAIL_ARROW_CASTER(Scalar, scalar, "pyarrow.Scalar");
FEEDRAIL_ARROW_CASTER(Schema, schema, "pyarrow.Schema");
FEEDRAIL_ARROW_CASTER(Table, table, "pyarrow.Table");

namespace feedrail::internal {

using nb::literals::operator""_a;  // NOLINT(misc-unused-using-decls)

// In the order of their classes' use, which the stubs' signatures need.
void BindSlots(nb::module_& m);
void BindStats(nb::module_& m);
void BindHttp(nb::module_& m);
void BindStorage(nb::module_& m);
void BindPlan(nb::module_& m);
void BindArrays(nb::module_& m);
void BindValues(nb::module_& m);
void BindSources(nb::module_& m);
void BindFunction(nb::module_& m);
void BindJobs(nb::module_& m);
void BindCommand(nb::module_& m);
void BindLoader(nb::module_& m);
void BindCluster(nb::module_& m);
void BindZarr(nb::module_& m);
void BindImages(nb::module_& m);

}  // namespace feedrail::internal
