#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "feedrail/storage/storage.h"

namespace feedrail::internal {

struct Labels {
  std::vector<std::string> names;
  std::vector<int32_t> of_file;  ///< Positions in `names`.
};

/// Leaves out the files in folders that start with "_", unless those may be classes: they are
/// among `given`, or none are given and the other files lie in class folders too.
std::shared_ptr<const FileList> WithoutHiddenClasses(std::shared_ptr<const FileList> files,
                                                     const std::vector<std::string>& given);

/// Names each file's class after the first folder below the one that was listed, or, where no file
/// has such a folder, after the one that holds it. The classes are `given`, or else those folders
/// sorted by name, in which order the ones without files count too.
Result<Labels> LabelByFolder(const FileList& files, std::vector<std::string> given);

}  // namespace feedrail::internal
