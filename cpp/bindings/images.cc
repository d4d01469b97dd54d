#include <arrow/c/abi.h>
#include <nanobind/stl/pair.h>

#include "bindings/module.h"
#include "feedrail/core/room.h"
#include "feedrail/operators/decode_images.h"

namespace feedrail::internal {
namespace {

/// The bytes of an image that Pillow has exported as an Arrow array of four for each pixel.
const uint8_t* PaddedPixels(nb::handle capsule, ImageSize size) {
  const auto* array = static_cast<ArrowArray*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array"));
  if (array == nullptr) throw nb::python_error();
  const ArrowArray* bytes = array->n_children == 1 ? array->children[0] : nullptr;
  if (bytes == nullptr || bytes->n_buffers != 2 || array->offset != 0 || bytes->offset != 0 ||
      bytes->length != 4 * size.height * size.width) {
    return nullptr;
  }
  return static_cast<const uint8_t*>(bytes->buffers[1]);
}

/// What the decoder has asked room for since this thread's last image.
thread_local int64_t awaited_image_bytes = 0;

/// Holds a large image's pixels, and gives the system their pages as soon as they are not needed.
std::shared_ptr<const void> KeepBriefly(const nb::object& pixels, int64_t bytes) {
  return {pixels.inc_ref().ptr(), [bytes](PyObject* object) {
            ARROW_UNUSED(InPython([object] {
              Py_DECREF(object);
              return Status();
            }));
            ReleaseFreedPages(bytes);
          }};
}

/// Calls a `Decoder`, which is written in Python.
class PillowCodec final : public ImageCodec {
 public:
  explicit PillowCodec(nb::handle decoder) : decoder_(decoder) {}

  Result<Picture> Decode(std::string_view encoded, Ceiling most_pixels) const override {
    return InPython([&]() -> Result<Picture> {
      ARROW_ASSIGN_OR_RAISE(nb::object result, decoder_({nb::bytes(encoded.data(), encoded.size()),
                                                         nb::int_(most_pixels.most)}));
      const int64_t awaited = std::exchange(awaited_image_bytes, 0);
      if (nb::isinstance<nb::int_>(result)) {
        return most_pixels.Exceeded("the image", nb::cast<int64_t>(result));
      }
      if (nb::len(result) == 2) {
        const auto message = nb::cast<std::string>(result[1]);
        return nb::cast<bool>(result[0]) ? DataError(message) : SchemaError(message);
      }
      const nb::object pixels = result[0];
      Picture picture{.format = {nb::cast<TypePtr>(result[1]), nb::cast<int64_t>(result[2]),
                                 nb::cast<std::string>(result[3])},
                      .size = {nb::cast<int64_t>(result[4]), nb::cast<int64_t>(result[5])},
                      .is_padded_rgb = nb::cast<bool>(result[6]),
                      .owner = awaited > 0 ? KeepBriefly(pixels, awaited) : Keep(pixels)};
      const int64_t pixel_bytes =
          picture.is_padded_rgb
              ? 4
              : std::max<int64_t>(1, picture.format.channels) * picture.format.type->byte_width();
      if (!nb::isinstance<nb::bytes>(pixels)) {
        picture.pixels = PaddedPixels(pixels, picture.size);
      } else if (PyBytes_Size(pixels.ptr()) ==
                 picture.size.height * picture.size.width * pixel_bytes) {
        picture.pixels = reinterpret_cast<const uint8_t*>(PyBytes_AsString(pixels.ptr()));
      }
      if (picture.pixels == nullptr) {
        return Status::UnknownError("Pillow gave pixels in a layout that is not known.");
      }
      return picture;
    });
  }

 private:
  WeakCallable decoder_;
};

}  // namespace

void BindImages(nb::module_& m) {
  m.def(
      "await_room",
      [](int64_t bytes) {
        awaited_image_bytes = bytes;
        const NoGil unlocked;
        return AwaitRoomToWork(bytes).ok();
      },
      "bytes"_a, "Waits until the running operator may take them. False if its run has ended.");
  m.def(
      "image_codec",
      [](nb::handle decoder) {
        return Slot(std::shared_ptr<const ImageCodec>(std::make_shared<PillowCodec>(decoder)));
      },
      "decoder"_a, "It refers to `decoder` weakly.");
}

}  // namespace feedrail::internal
