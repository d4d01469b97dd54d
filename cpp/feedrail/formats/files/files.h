#pragma once

#include "feedrail/formats/format.h"

namespace feedrail::internal {

/// A row for each file, with its content in the column "bytes".
extern const FileFormat kBinaryFormat;

/// The same in the column "image", and with kImageFileColumn, for decode_images to follow.
extern const FileFormat kImageFormat;

/// Each file's path as bytes, by which the decoder's errors name it. The decoder removes it.
constexpr const char* kImageFileColumn = "__image_file__";

struct WholeFileOptions {
  ReadOptions read;
  /// If set, adds the columns "label" and "label_name". See LabelByFolder.
  std::optional<std::vector<std::string>> labels;
};

void Visit(Fields& field, WholeFileOptions& x);

}  // namespace feedrail::internal
