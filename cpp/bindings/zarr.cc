#include "feedrail/formats/zarr/zarr.h"

#include <arrow/buffer.h>
#include <nanobind/stl/tuple.h>

#include <cstring>

#include "bindings/module.h"

namespace feedrail::internal {
namespace {

/// Calls Python, which answers with text where the data is at fault.
Result<nb::object> CallOnData(nb::handle callable, std::initializer_list<nb::handle> arguments) {
  ARROW_ASSIGN_OR_RAISE(nb::object result, CallPython(callable, arguments));
  if (nb::isinstance<nb::str>(result)) return DataError(nb::cast<std::string>(result));
  return result;
}

class PythonCodec final : public zarr::Codec {
 public:
  explicit PythonCodec(nb::object decode) : decode_(Keep(std::move(decode))) {}

  Result<zarr::Bytes> Decode(const zarr::Bytes& encoded,
                             const zarr::Output& output) const override {
    return InPython([&]() -> Result<zarr::Bytes> {
      ARROW_ASSIGN_OR_RAISE(const nb::object result,
                            CallOnData(Peek(decode_), {nb::cast(encoded)}));
      const auto bytes = nb::cast<nb::bytes>(result);
      ARROW_ASSIGN_OR_RAISE(zarr::Bytes decoded,
                            output.Allocate(static_cast<int64_t>(bytes.size())));
      std::memcpy(decoded->mutable_data(), bytes.data(), bytes.size());
      return decoded;
    });
  }

 private:
  PyRef decode_;
};

zarr::CodecProvider ProviderOf(nb::object find) {
  return [find = Keep(std::move(find))](const std::string& settings) {
    return InPython([&]() -> Result<std::shared_ptr<const zarr::Codec>> {
      ARROW_ASSIGN_OR_RAISE(nb::object decode, CallOnData(Peek(find), {ToStr(settings)}));
      return std::make_shared<const PythonCodec>(std::move(decode));
    });
  };
}

}  // namespace

void BindZarr(nb::module_& m) {
  m.def(
      "zarr_codecs",
      [](nb::object find) {
        return Slot(std::make_shared<zarr::CodecProvider>(ProviderOf(std::move(find))));
      },
      "find"_a);
}

}  // namespace feedrail::internal
