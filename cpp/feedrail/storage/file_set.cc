#include "feedrail/storage/file_set.h"

#include <utility>

#include "feedrail/core/strings.h"
#include "feedrail/storage/writer_sign.h"

namespace feedrail::internal {

Result<std::shared_ptr<const FileList>> FileSet::List(const Cancellation& cancellation) const {
  const std::scoped_lock lock(mutex_);
  if (!files_) {
    const auto list = options_.list != nullptr ? options_.list : ListFiles;
    ARROW_ASSIGN_OR_RAISE(FileList files, list(storage_, patterns_, options_, cancellation));
    files.is_selection = files.is_selection || is_list_;
    files_ = std::make_shared<FileList>(std::move(files));
  }
  return files_;
}

std::shared_ptr<const FileList> FileSet::Unlisted() const {
  FileList list{storage_};
  for (const std::string& path : patterns_) list.files.push_back({path});
  return std::make_shared<FileList>(std::move(list));
}

void FileSet::AddOptions(const ListOptions& more) {
  const std::scoped_lock lock(mutex_);
  options_.underscores |= more.underscores;
  options_.ignores_tables |= more.ignores_tables;
  if (more.list != nullptr) options_.list = more.list;
}

void FileSet::Fix(FileList files, const std::string& boot_id) {
  // Another machine may have copies at the same paths, or number the same files otherwise.
  if (storage_->is_disk() && boot_id != BootId()) {
    for (FileEntry& file : files.files) file.version.clear();
  }
  const std::scoped_lock lock(mutex_);
  files.storage = storage_;
  files_ = std::make_shared<FileList>(std::move(files));
}

std::string FileSet::Describe() const {
  constexpr size_t kMost = 3;
  const auto show = [&](const std::string& pattern) { return storage_->Show(pattern); };
  return Listed(patterns_, show, kMost,
                " and " + std::to_string(patterns_.size() - kMost) + " more");
}

}  // namespace feedrail::internal
