#pragma once

#include <arrow/io/type_fwd.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/core/cancellation.h"
#include "feedrail/options/writers.h"
#include "feedrail/storage/session.h"
#include "feedrail/storage/upload.h"
#include "feedrail/storage/write_records.h"
#include "feedrail/storage/writer_sign.h"

namespace feedrail::internal {

/// What to do about a destination that already holds data.

/// A write to a folder that readers see whole or not at all: see write_records.h.
///
/// Files are written to a hidden folder inside the destination, and Publish moves them into place.
/// An object store can only move by copying, so there they are written in place. Thread-safe.
class StagedFolder {
 public:
  struct Options {
    std::string folder;
    WriteMode mode = WriteMode::kError;
    std::string extension;  ///< Of the files, as Sink's.
    bool has_remote_tasks = false;
    std::shared_ptr<Cancellation> cancellation;
  };

  StagedFolder(std::shared_ptr<const Storage> storage, Options options);

  /// Claims the folder. Whatever it returns, End must follow.
  Status Begin();

  /// Tells this write's files from those of any other. Later writes get greater tokens.
  const std::string& token() const { return record_.token; }

  /// `name` is relative to the destination, may have folders in it, and must hold the token as
  /// TokenIn finds it.
  Result<std::shared_ptr<arrow::io::OutputStream>> Create(const std::string& name);

  /// For files that other processes write: they go anywhere in `staging_folder`, or if that is
  /// empty under their names in `folder`. Adopt makes a complete one part of the write.
  const std::string& folder() const { return record_.folder; }
  std::string staging_folder() const { return storage_->has_folders() ? record_.staging() : ""; }
  void Adopt(std::string name, std::string path);

  /// All streams must be closed.
  Status Publish();

  /// Gives the folder up, and removes the files if they were not published. What cannot be
  /// removed stays hidden from readers, and goes with a later write.
  /// Returns `result`, which is the write's, or else the true cause of its failure.
  Status End(const Status& result);

  /// `failure` with the destination in front, if it is the storage's and names no file.
  Status Explain(const Status& failure) const;

 private:
  Status CheckDestination();
  Status Claim();
  /// The greatest token of a write elsewhere that began later, if there is one.
  Result<std::string> MeetOthers();
  Status AwaitWithdrawal(const WriteRecord& other) const;
  Status CheckStillClaimed() const;
  Status MoveIntoPlace() const;
  Status SyncFiles() const;
  /// Ends the writes that began earlier, and returns the files that this one replaces.
  Result<std::vector<FileEntry>> Overtake();
  Status Commit(const std::vector<FileEntry>& replaced);
  /// Whoever cleared this write away took its files too, unless they were published.
  Result<bool> OutlivedItsRecord(const Transfer& transfer) const;
  Status Overtaken() const;
  Status Withdraw(const Transfer& transfer);

  std::shared_ptr<const Storage> storage_;
  Options options_;
  ScopedSession session_;
  Transfer transfer_;
  WriteRecord record_;  ///< Its flags tell what may exist.
  std::shared_ptr<WriterSign> sign_;
  /// A filesystem that has stalled may keep End from being called.
  std::optional<Cancellation::Subscription> retires_when_cancelled_;
  std::vector<WriteRecord> others_;  ///< To clear away after publishing.
  bool made_folder_ = false;
  bool is_staged_ = false;
  bool is_published_ = false;
  std::shared_ptr<UnsettledUploads> unsettled_ = std::make_shared<UnsettledUploads>();
  std::mutex mutex_;
  std::vector<std::string> names_;
  std::vector<std::string> paths_;  ///< Where each was written.
};

}  // namespace feedrail::internal
