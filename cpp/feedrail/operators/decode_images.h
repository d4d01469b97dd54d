#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "feedrail/formats/files/files.h"
#include "feedrail/operators/function.h"
#include "feedrail/operators/resize.h"

namespace feedrail::internal {

struct PixelFormat {
  TypePtr type;
  int64_t channels = 0;  ///< 0 for one value a pixel, with no axis for it.
  std::string meaning;   ///< See kPixelsMark.
};

/// A decoded image, row after row.
struct Picture {
  PixelFormat format;
  ImageSize size;
  /// RGB in four bytes a pixel, which may still have to be resized. Others have their final size.
  bool is_padded_rgb = false;
  const uint8_t* pixels = nullptr;
  std::shared_ptr<const void> owner;
};

/// What knows the image formats. Thread-safe.
class ImageCodec {
 public:
  virtual ~ImageCodec() = default;

  /// Fails with DataError for bytes that are no image or, before decoding, for too many
  /// `pixels`, and with SchemaError for an image that cannot be in one column with the others.
  /// Neither names a file.
  virtual Result<Picture> Decode(std::string_view encoded, Ceiling pixels) const = 0;
};

/// Replaces a column of encoded images by tensors: of a fixed shape with a `size`, else of any.
/// Null stays null. To the executor it is a row function.
struct ImageOptions {
  std::shared_ptr<const ImageCodec> codec;
  std::string column;
  std::optional<ImageSize> size;
  std::optional<PixelFormat> format;  ///< If the codec converts every image to it.
  std::string mode;                   ///< Its name.
  std::optional<int> concurrency;
  ErrorPolicy errors;
};

extern const StepType kDecodeImagesStep;

}  // namespace feedrail::internal
