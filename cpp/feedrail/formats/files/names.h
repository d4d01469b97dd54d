#pragma once

// What readers do with the names of files and of archive members.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/strings.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal {

/// Which of the files in a folder belong to a format. Those that were named always do.
struct FileFilter {
  std::vector<std::string> endings;  ///< In lower case: ".jpg". Empty takes every file.

  /// All the files if none has one of the endings, so that the format is then told by content.
  std::shared_ptr<const FileList> Apply(std::shared_ptr<const FileList> files) const;
};

/// The list without the files that `drops`; the same list if there are none.
std::shared_ptr<const FileList> WithoutFiles(std::shared_ptr<const FileList> files,
                                             const std::function<bool(const FileEntry&)>& drops);

/// Fails unless the path of each file is UTF-8, as the values of a string column must be.
Status CheckPathsAreText(const FileList& files, std::string_view remedy);

}  // namespace feedrail::internal
