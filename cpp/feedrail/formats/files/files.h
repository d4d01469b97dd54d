#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/formats/source.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal {

struct WholeFileOptions {
  std::string content_column = "bytes";
  /// If set, adds the columns "label" and "label_name". See LabelByFolder.
  std::optional<std::vector<std::string>> labels;
  /// Adds the column "path". A split has many files, so WithPaths cannot tell it.
  bool include_paths = false;
  /// If not empty, adds a column of that name with each path as bytes, for messages.
  std::string origin_column;
};

/// A row for each file, with its content. Consecutive files make up a split of about one block.
Result<SourcePtr> OpenWholeFiles(std::shared_ptr<const FileList> files,
                                 const WholeFileOptions& options, const OpenContext& context);

}  // namespace feedrail::internal
