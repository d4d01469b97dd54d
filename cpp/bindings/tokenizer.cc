#include "bindings/tokenizer.h"

#include <algorithm>

#include "bindings/module.h"
#include "feedrail/core/printable.h"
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

/// Takes the UnicodeDecodeError that is set.
Status UndecodableText(std::string_view text) {
  constexpr size_t kBytesShown = 40;
  const nb::python_error error;
  const auto at = nb::cast<size_t>(error.value().attr("start"));
  size_t first = at - std::min(at, kBytesShown);
  while (first < at && (static_cast<uint8_t>(text[first]) & 0xC0U) == 0x80) ++first;
  return DataError("a text is not UTF-8 at its byte ", at, ": '",
                   Printable(text.substr(first, at + 1 - first)),
                   "'. Cast the column to binary, and decode it in map(), as with "
                   "decode(errors='replace').");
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
          return UndecodableText(text);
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
