#include "bindings/tokenizer.h"

#include "bindings/module.h"
#include "feedrail/operators/tokenize.h"

namespace feedrail::internal {
namespace {

Status AppendIds(const nb::list& ids, EncodedTexts& out) {
  const Py_ssize_t count = PyList_GET_SIZE(ids.ptr());
  ARROW_RETURN_NOT_OK(out.ids.Reserve(count));
  for (Py_ssize_t i = 0; i < count; ++i) {
    const int64_t id = PyLong_AsLong(PyList_GET_ITEM(ids.ptr(), i));
    if (id < 0 && PyErr_Occurred() != nullptr) throw nb::python_error();
    if (id > INT32_MAX) return DataError("the token ", id, " does not fit int32.");
    out.ids.UnsafeAppend(static_cast<int32_t>(id));
  }
  out.ends.push_back(out.ids.length());
  return {};
}

/// Calls an `Encoder`, which is written in Python.
class LibraryEncoder final : public TextEncoder {
 public:
  explicit LibraryEncoder(nb::handle encoder) : encoder_(encoder) {}

  Status Encode(std::span<const std::string_view> texts, EncodedTexts& out) const override {
    return InPython([&]() -> Status {
      nb::list strings;
      for (const std::string_view text : texts) {
        PyObject* string = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), nullptr);
        if (string == nullptr && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError) != 0) {
          return DataError("a text is not UTF-8: ", nb::str(nb::python_error().value()).c_str(),
                           ". Decode it in map() first.");
        }
        strings.append(Checked(string));
      }
      ARROW_ASSIGN_OR_RAISE(const nb::object encodings, encoder_({strings}));
      // The library hands out ids only as a list of Python's integers. One such list lives at a
      // time, so its objects are made in memory that is still in the cache.
      const nb::str ids("ids");
      for (const nb::handle encoding : encodings) {
        ARROW_RETURN_NOT_OK(AppendIds(nb::cast<nb::list>(encoding.attr(ids)), out));
      }
      return {};
    });
  }

 private:
  WeakCallable encoder_;
};

}  // namespace

void BindTokenizer(nb::module_& m) {
  m.def(
      "text_encoder",
      [](nb::handle encoder) {
        return Slot(std::shared_ptr<const TextEncoder>(std::make_shared<LibraryEncoder>(encoder)));
      },
      "encoder"_a, "It refers to `encoder` weakly.");
}

}  // namespace feedrail::internal
