#include "feedrail/formats/files/names.h"

#include <algorithm>

namespace feedrail::internal {

std::shared_ptr<const FileList> FileFilter::Apply(std::shared_ptr<const FileList> files) const {
  const auto matches = [&](const FileEntry& file) {
    const std::string name = Lowered(file.relative_path);
    return std::ranges::any_of(endings,
                               [&](const std::string& end) { return name.ends_with(end); });
  };
  if (std::ranges::none_of(files->files, matches)) return files;
  return WithoutFiles(std::move(files),
                      [&](const FileEntry& file) { return !file.is_named && !matches(file); });
}

std::shared_ptr<const FileList> WithoutFiles(std::shared_ptr<const FileList> files,
                                             const std::function<bool(const FileEntry&)>& drops) {
  if (std::ranges::none_of(files->files, drops)) return files;
  auto kept = std::make_shared<FileList>(*files);
  std::erase_if(kept->files, drops);
  return kept;
}

Status CheckPathsAreText(const FileList& files, std::string_view remedy) {
  for (size_t file = 0; file < files.files.size(); ++file) {
    if (IsUtf8(files.Show(file))) continue;
    return DataError(files.Show(file), ": the path is not UTF-8, so no string column can hold it. ",
                     "Rename the file, or ", remedy, ".");
  }
  return {};
}

}  // namespace feedrail::internal
