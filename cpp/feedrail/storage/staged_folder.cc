#include "feedrail/storage/staged_folder.h"

#include <arrow/filesystem/filesystem.h>
#include <arrow/io/interfaces.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <random>
#include <utility>

#include "feedrail/core/parallel.h"
#include "feedrail/storage/cause.h"
#include "feedrail/storage/listing.h"
#include "feedrail/storage/upload.h"

namespace feedrail::internal {
namespace {

constexpr std::string_view kStagingPrefix = "_feedrail-staging-";
constexpr int kRemovalsAtOnce = 16;
constexpr int kRemovalAttempts = 20;

std::string NewToken() {
  using std::chrono::system_clock;
  const auto micros =
      std::chrono::duration_cast<std::chrono::microseconds>(system_clock::now().time_since_epoch());
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%014" PRIx64 "%06x",
                static_cast<uint64_t>(micros.count()), std::random_device()() & 0xFFFFFF);
  return text.data();
}

Status Touch(arrow::fs::FileSystem& filesystem, const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const auto stream, filesystem.OpenOutputStream(path));
  return stream->Close();
}

/// Succeeds if the file is gone afterwards. A request that failed may have had its effect.
Status Erase(arrow::fs::FileSystem& filesystem, const std::string& path) {
  Status deleted = filesystem.DeleteFile(path);
  if (deleted.ok()) return deleted;
  const auto info = filesystem.GetFileInfo(path);
  const bool is_gone = info.ok() && info->type() == arrow::fs::FileType::NotFound;
  return is_gone || filesystem.DeleteFile(path).ok() ? Status() : deleted;
}

/// Adds to a failure what it has left behind.
Status Leaving(const Status& failure, std::string_view consequence) {
  if (failure.ok()) return failure;
  const std::string cause = CauseOf(failure);
  return Status::IOError(cause, cause.ends_with('.') ? " " : ". ", consequence);
}

}  // namespace

Result<std::unique_ptr<StagedFolder>> StagedFolder::Begin(std::shared_ptr<const Storage> storage,
                                                          std::string folder, WriteMode mode) {
  while (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
  auto staged = std::make_unique<StagedFolder>(std::move(storage), std::move(folder), mode);
  ARROW_RETURN_NOT_OK(staged->CheckDestination());
  return staged;
}

StagedFolder::StagedFolder(std::shared_ptr<const Storage> storage, std::string folder,
                           WriteMode mode)
    : storage_(std::move(storage)),
      folder_(std::move(folder)),
      mode_(mode),
      token_(NewToken()),
      staging_(folder_ + "/" +
               std::string(storage_->has_folders() ? kStagingPrefix : kWritingMarker) + token_) {}

StagedFolder::~StagedFolder() {
  const auto filesystem = storage_->filesystem();
  if (!is_staged_ || !filesystem.ok()) return;
  // What cannot be removed stays hidden from readers, and goes with the next overwrite.
  if (!storage_->has_folders()) {
    const auto own = Files(true);
    if (own.ok() && Remove(**filesystem, *own).ok()) {
      ARROW_UNUSED((*filesystem)->DeleteFile(staging_));
    }
    return;
  }
  // A writer on another node may add a file while the folder is emptied, but not once it is gone.
  for (int attempt = 0; attempt < kRemovalAttempts; ++attempt) {
    if ((*filesystem)->DeleteDir(staging_).ok() || storage_->remote()) break;
  }
  if (made_folder_ && !storage_->remote() && mode_ != WriteMode::kAppend) rmdir(folder_.c_str());
}

Status StagedFolder::Explain(const Status& failure) const {
  return ExplainWrite(*storage_, failure, folder_);
}

Status StagedFolder::CheckDestination() {
  ARROW_ASSIGN_OR_RAISE(const auto filesystem, storage_->filesystem());
  const auto info = filesystem->GetFileInfo(folder_);
  ARROW_RETURN_NOT_OK(Explain(info.status()));
  if (info->IsFile()) {
    return MakeError(ErrorKind::kExists,
                     storage_->Show(folder_) + " is a file, but a dataset is written to a folder.");
  }
  ARROW_RETURN_NOT_OK(CheckOutsideTables(*storage_, folder_,
                                         info->IsDirectory() && mode_ == WriteMode::kOverwrite));
  made_folder_ = !info->IsDirectory();
  if (info->IsDirectory() && mode_ == WriteMode::kError) {
    ARROW_ASSIGN_OR_RAISE(const auto files, ListPublished(*storage_, folder_));
    if (!files.empty()) {
      return MakeError(ErrorKind::kExists,
                       storage_->Show(folder_) + " already holds data (" + files[0].relative_path +
                           "). Pass mode='overwrite' or mode='append', or name another folder.");
    }
  }
  // Publishing would find a link to a folder too, but only after all the work.
  if (info->IsDirectory() && mode_ == WriteMode::kOverwrite && !storage_->remote()) {
    ARROW_RETURN_NOT_OK(ListRemovable(*storage_, folder_));
  }
  is_staged_ = true;  // Even after a failure, which may have come after the creation.
  return Explain(storage_->has_folders() ? filesystem->CreateDir(staging_)
                                         : Touch(*filesystem, staging_));
}

std::string StagedFolder::StagedPath(size_t file) const {
  // No data file's extension, for the readers that pass over neither "_" nor ".".
  return staging_ + "/" + std::to_string(file) + ".tmp";
}

Result<std::shared_ptr<arrow::io::OutputStream>> StagedFolder::Create(const std::string& name) {
  std::unique_lock lock(mutex_);
  const std::string path =
      storage_->has_folders() ? StagedPath(names_.size()) : folder_ + "/" + name;
  names_.push_back(name);
  paths_.push_back(path);
  lock.unlock();
  return CreateFile(*storage_, path);
}

void StagedFolder::Adopt(std::string name, std::string path) {
  const std::scoped_lock lock(mutex_);
  names_.push_back(std::move(name));
  paths_.push_back(std::move(path));
}

Status StagedFolder::Publish() {
  const std::scoped_lock lock(mutex_);
  return Explain(Commit());
}

Status StagedFolder::Commit() {
  ARROW_ASSIGN_OR_RAISE(const auto filesystem, storage_->filesystem());
  if (!storage_->has_folders()) {
    ARROW_ASSIGN_OR_RAISE(const auto own_marker, filesystem->GetFileInfo(staging_));
    if (!own_marker.IsFile()) {
      return Status::IOError(
          "another write with mode='overwrite' has removed this one's unfinished files. Write "
          "again.");
    }
  }
  std::vector<FileEntry> replaced;
  if (mode_ == WriteMode::kOverwrite && !made_folder_) {
    ARROW_ASSIGN_OR_RAISE(replaced, Files(false));
  }
  const std::string marker = folder_ + "/" + std::string(kPublishingMarker) + "-" + token_;
  const bool marks = storage_->has_folders() || !replaced.empty();
  if (marks) ARROW_RETURN_NOT_OK(MoveIntoPlace(*filesystem, marker));
  if (!storage_->has_folders()) {
    is_staged_ = false;  // Even after a failure, which may have come after the removal.
    ARROW_RETURN_NOT_OK(Leaving(
        Erase(*filesystem, staging_),
        "The new files are complete and may be in place. " +
            (marks ? "Readers refuse the folder until it is written again with mode='overwrite'."
                   : "If " + storage_->Show(staging_) + " is still there, delete it.")));
  }
  made_folder_ = false;
  const std::string refused =
      "The new files are in place, but readers refuse the folder until you ";
  ARROW_RETURN_NOT_OK(
      Leaving(Remove(*filesystem, replaced),
              refused + "write it again with mode='overwrite', since some old files are left."));
  if (marks) {
    ARROW_RETURN_NOT_OK(
        Leaving(Erase(*filesystem, marker), refused + "delete " + storage_->Show(marker) + "."));
  }
  if (mode_ != WriteMode::kOverwrite) return {};
  is_staged_ = false;
  return Leaving(RemoveLeftovers(*filesystem),
                 "The new files are in place, but names that begin with _feedrail- may be left "
                 "beside them. Delete those.");
}

/// Sets the marker first. An object store's files are in place already.
Status StagedFolder::MoveIntoPlace(arrow::fs::FileSystem& filesystem, const std::string& marker) {
  Status moved = Touch(filesystem, marker);
  size_t tried = 0;
  for (; storage_->has_folders() && moved.ok() && tried < names_.size(); ++tried) {
    const std::string path = folder_ + "/" + names_[tried];
    if (names_[tried].find('/') != std::string::npos) {
      moved = filesystem.CreateDir(path.substr(0, path.rfind('/')));
    }
    if (moved.ok()) moved = filesystem.Move(paths_[tried], path);
  }
  if (moved.ok()) return moved;
  // Back to the old data, if the storage still answers; else the marker stays.
  Status undone;
  while (undone.ok() && tried-- > 0) undone = Erase(filesystem, folder_ + "/" + names_[tried]);
  if (undone.ok() && Erase(filesystem, marker).ok()) return moved;
  return Leaving(moved,
                 "The old data is intact, but readers may refuse the folder until you "
                 "delete all that has " +
                     token_ + " in its name.");
}

Result<std::vector<FileEntry>> StagedFolder::Files(bool own) const {
  ARROW_ASSIGN_OR_RAISE(auto files, ListRemovable(*storage_, folder_));
  std::erase_if(files, [&](const FileEntry& file) {
    return (file.relative_path.find(token_) != std::string::npos) != own;
  });
  return files;
}

Status StagedFolder::Remove(arrow::fs::FileSystem& filesystem,
                            const std::vector<FileEntry>& files) const {
  return ParallelFor(std::ssize(files), storage_->has_folders() ? 1 : kRemovalsAtOnce,
                     [&](int64_t i) { return Erase(filesystem, files[i].path); });
}

/// The staging folder of this write, and the markers and staging folders of any that were killed.
Status StagedFolder::RemoveLeftovers(arrow::fs::FileSystem& filesystem) const {
  arrow::fs::FileSelector selector;
  selector.base_dir = folder_;
  ARROW_ASSIGN_OR_RAISE(const auto entries, filesystem.GetFileInfo(selector));
  for (const arrow::fs::FileInfo& entry : entries) {
    const std::string name = entry.base_name();
    if (entry.IsFile() &&
        (name.starts_with(kPublishingMarker) || name.starts_with(kWritingMarker))) {
      ARROW_RETURN_NOT_OK(filesystem.DeleteFile(entry.path()));
    } else if (entry.IsDirectory() && name.starts_with(kStagingPrefix)) {
      ARROW_RETURN_NOT_OK(filesystem.DeleteDir(entry.path()));
    }
  }
  return {};
}

}  // namespace feedrail::internal
