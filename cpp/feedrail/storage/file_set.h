#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "feedrail/storage/listing.h"

namespace feedrail::internal {

/// The files that some patterns name at the moment when they are first needed. Thread-safe.
class FileSet {
 public:
  /// `is_list` says that the patterns were given as a list, which may have just one.
  FileSet(std::shared_ptr<const Storage> storage, std::vector<std::string> patterns, bool is_list,
          ListOptions options = {})
      : storage_(std::move(storage)),
        patterns_(std::move(patterns)),
        is_list_(is_list),
        options_(options) {}

  Result<std::shared_ptr<const FileList>> List(const Cancellation& cancellation) const;

  /// The patterns as they are, each taken for a file.
  std::shared_ptr<const FileList> Unlisted() const;

  /// Turns on what `more` has on. Call it before the files are listed.
  void AddOptions(const ListOptions& more);

  /// Takes over the listing of another process, so that both read the same files. `boot_id` is
  /// that process's.
  void Fix(FileList files, const std::string& boot_id);

  /// The patterns as a user would write them, the first few only.
  std::string Describe() const;

 private:
  std::shared_ptr<const Storage> storage_;
  std::vector<std::string> patterns_;
  bool is_list_;
  ListOptions options_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const FileList> files_;
};

}  // namespace feedrail::internal
