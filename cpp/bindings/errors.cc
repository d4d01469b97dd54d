#include "bindings/errors.h"

#include <arrow/python/common.h>

#include <memory>

#include "feedrail/core/printable.h"

namespace feedrail::internal {
namespace {

class ExceptionDetail final : public arrow::StatusDetail {
 public:
  explicit ExceptionDetail(nb::handle exception) : exception_(Keep(nb::borrow(exception))) {}
  const char* type_id() const override { return "feedrail::PythonException"; }
  std::string ToString() const override { return "a Python exception"; }
  nb::handle exception() const { return Peek(exception_); }

 private:
  PyRef exception_;
};

nb::object ClassOf(const Status& status) {
  const auto ours = [](const char* name) -> nb::object {
    return nb::module_::import_("feedrail._errors").attr(name);
  };
  if (const auto kind = KindOf(status)) {
    switch (*kind) {
      case ErrorKind::kData:
        return ours("DataError");
      case ErrorKind::kSchema:
        return ours("SchemaError");
      case ErrorKind::kWorker:
        return ours("WorkerError");
      case ErrorKind::kNotFound:
        return nb::borrow(PyExc_FileNotFoundError);
      case ErrorKind::kExists:
        return nb::borrow(PyExc_FileExistsError);
    }
  }
  // Ends a daemon thread that is still iterating, without a traceback.
  if (status.IsCancelled() && IsExiting()) return nb::borrow(PyExc_SystemExit);
  if (status.IsInvalid()) return ours("UsageError");
  if (status.IsIOError()) return ours("StorageError");
  if (status.IsTypeError()) return nb::borrow(PyExc_TypeError);
  if (status.IsOutOfMemory()) return nb::borrow(PyExc_MemoryError);
  return ours("Error");
}

}  // namespace

Status StatusOf(nb::handle exception) {
  nb::object carried = nb::borrow(exception);
  // It would end the loop as if the data had.
  if (PyErr_GivenExceptionMatches(exception.ptr(), PyExc_StopIteration) != 0) {
    carried = nb::handle(PyExc_RuntimeError)("a function raised StopIteration");
    carried.attr("__cause__") = exception;
  }
  return {arrow::StatusCode::ExecutionError, "", std::make_shared<ExceptionDetail>(carried)};
}

nb::str ToStr(const std::string& text) {
  return nb::steal<nb::str>(
      Checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace")).release());
}

void Raise(const Status& status) {
  if (const auto* detail = dynamic_cast<const ExceptionDetail*>(status.detail().get())) {
    std::string where = status.message();
    if (where.ends_with(": ")) where.resize(where.size() - 2);
    const nb::handle exception = detail->exception();
    if (!where.empty()) exception.attr("add_note")(ToStr("Raised in " + Printable(where)));
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  } else if (arrow::py::IsPyError(status)) {
    arrow::py::RestorePyError(status);
  } else {
    PyErr_SetObject(ClassOf(status).ptr(), ToStr(Printable(status.message())).ptr());
  }
  throw nb::python_error();
}

}  // namespace feedrail::internal
