#include "feedrail/storage/staged_folder.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "feedrail/core/parallel.h"
#include "feedrail/core/random.h"
#include "feedrail/storage/destination.h"
#include "feedrail/storage/settling.h"

namespace feedrail::internal {
namespace {

constexpr int kMostClaims = 20;
constexpr int kSyncsAtOnce = 8;
/// Appends may be thousands, so each looks after only so many of the others.
constexpr size_t kMostAppendsCleared = 8;
constexpr Nanos kWithdrawalTakes = 2 * kSecond;
constexpr Nanos kCleaningAfterCancel = 5 * kSecond;

/// Adds to a failure what it has left behind.
Status Leaving(const Status& failure, std::string_view consequence) {
  if (failure.ok() || failure.IsCancelled()) return failure;
  const std::string cause = CauseOf(failure);
  return Status::IOError(cause, cause.ends_with('.') ? " " : ". ", consequence);
}

}  // namespace

StagedFolder::StagedFolder(std::shared_ptr<const Storage> storage, Options options)
    : storage_(std::move(storage)),
      options_(std::move(options)),
      session_({}, *options_.cancellation),
      transfer_(storage_, NewMeter(session_.get())),
      record_{.folder = options_.folder,
              .is_append = options_.mode == WriteMode::kAppend,
              .is_own = true} {
  while (folder().size() > 1 && folder().ends_with('/')) record_.folder.pop_back();
}

Status StagedFolder::Explain(const Status& failure) const {
  return ExplainWrite(*storage_, failure, folder());
}

Status StagedFolder::Begin() {
  ARROW_RETURN_NOT_OK(CheckDestination());
  ARROW_RETURN_NOT_OK(Claim());
  if (!storage_->has_folders()) return {};
  record_.has_staging = true;
  ARROW_RETURN_NOT_OK(transfer_.MakeFolders(record_.staging()));
  is_staged_ = true;
  return CheckStillClaimed();
}

Status StagedFolder::CheckStillClaimed() const {
  const Status decided = transfer_.Stat(record_.outcome()).status();
  if (!IsNotFound(decided)) return decided.ok() ? Overtaken() : decided;
  const Status claimed = transfer_.Stat(record_.claim()).status();
  return IsNotFound(claimed) ? Overtaken() : claimed;
}

/// Publishing checks again, but only after all the work.
Status StagedFolder::CheckDestination() {
  ARROW_ASSIGN_OR_RAISE(const PathKind kind, KindAt(transfer_, folder()));
  if (kind == PathKind::kFile) {
    return MakeError(ErrorKind::kExists, storage_->Show(folder()) +
                                             " is a file, but a dataset is written to a folder.");
  }
  ARROW_RETURN_NOT_OK(CheckOutsideTables(transfer_, folder()));
  made_folder_ = kind == PathKind::kNothing;
  if (made_folder_ || record_.is_append) return {};
  return ListReplaced(transfer_, folder(), options_.mode == WriteMode::kOverwrite,
                      options_.extension)
      .status();
}

/// Of two writes that overlap, the one with the greater token must know of the other. So one that
/// finds a greater token claims the folder again, with a greater one still.
Status StagedFolder::Claim() {
  std::string later;
  for (int claims = 0; claims < kMostClaims; ++claims) {
    if (storage_->has_folders()) ARROW_RETURN_NOT_OK(transfer_.MakeFolders(folder()));
    record_.token = NewWriteToken(record_.is_append, later);
    unsettled_->keeps_alive = sign_ =
        std::make_shared<WriterSign>(token(), options_.has_remote_tasks);
    retires_when_cancelled_.emplace(*options_.cancellation, [sign = sign_] { sign->Retire(); });
    record_.has_claim = true;  // Even after a failure, which may have come after the creation.
    const int64_t retries = transfer_.meter()->retries;
    const Status made = transfer_.Put(record_.claim(), arrow::Buffer(sign_->text()));
    // A write that failed has just removed the folder, which it had made.
    if (IsNotFound(made) && storage_->has_folders() && claims == 0) continue;
    ARROW_RETURN_NOT_OK(made);
    // An attempt that was given up might arrive after the write's end, and hide its files again.
    if (transfer_.meter()->retries == retries || claims >= kMostClaims / 2) {
      ARROW_ASSIGN_OR_RAISE(later, MeetOthers());
      if (later.empty()) return {};
    }
    ARROW_RETURN_NOT_OK(transfer_.Delete(record_.claim()));
  }
  return Overtaken();
}

Result<std::string> StagedFolder::MeetOthers() {
  std::vector<std::string> paths;
  const auto note = [&](std::span<const std::string> names) {
    if (IsWriteRecord(names[0])) paths.push_back(folder() + "/" + names[0]);
    return false;
  };
  ARROW_RETURN_NOT_OK(ListTree(transfer_, folder(), {note, note}, true));
  std::string later;
  others_.clear();
  for (const WriteRecord& other : WriteRecordsOf(paths)) {
    if (other.token == token() || !other.has_claim) continue;
    others_.push_back(other);
    if (other.has_outcome || (other.is_append && record_.is_append)) continue;
    const Result<WriterState> state = StateOfWriter(transfer_, other);
    if (IsNotFound(state.status())) continue;
    ARROW_RETURN_NOT_OK(state.status());
    if (*state == WriterState::kRunning) {
      ARROW_RETURN_NOT_OK(AwaitWithdrawal(other));
    } else if (other.token > token() && !record_.is_append) {
      later = other.token;
    }
  }
  Random(Now()).Shuffle(others_);
  others_.resize(std::min(others_.size(), kMostAppendsCleared));
  return later;
}

/// Two writes that begin together see each other, and the one with the greater token gives way.
Status StagedFolder::AwaitWithdrawal(const WriteRecord& other) const {
  for (const Nanos end = Now() + kWithdrawalTakes; other.token > token() && Now() < end;) {
    ARROW_RETURN_NOT_OK(session_.get()->Sleep(20 * kMillisecond));
    const Status claimed = transfer_.Stat(other.claim()).status();
    if (!claimed.ok()) return IsNotFound(claimed) ? Status() : claimed;
  }
  return MakeError(ErrorKind::kExists,
                   storage_->Show(folder()) + ": another write to this folder is running (" +
                       storage_->Show(other.claim()) +
                       " names its process). Wait for it to end, or name another folder.");
}

Result<std::shared_ptr<arrow::io::OutputStream>> StagedFolder::Create(const std::string& name) {
  std::unique_lock lock(mutex_);
  // No data file's extension, for the readers that pass over neither "_" nor ".".
  const std::string path = storage_->has_folders()
                               ? record_.staging() + "/" + std::to_string(names_.size()) + ".tmp"
                               : folder() + "/" + name;
  names_.push_back(name);
  paths_.push_back(path);
  std::shared_ptr<UnsettledUploads> unsettled = unsettled_;
  lock.unlock();
  ARROW_RETURN_NOT_OK(session_.get()->Check());
  return CreateFile(transfer_, path, std::move(unsettled));
}

void StagedFolder::Adopt(std::string name, std::string path) {
  const std::scoped_lock lock(mutex_);
  names_.push_back(std::move(name));
  paths_.push_back(std::move(path));
}

Status StagedFolder::MoveIntoPlace() const {
  ARROW_RETURN_NOT_OK(CheckStillClaimed());
  if (!made_folder_) ARROW_RETURN_NOT_OK(transfer_.Sync(folder()));  // For the claim.
  std::set<std::string> folders = {folder()};
  for (size_t i = 0; i < names_.size(); ++i) {
    const std::string path = folder() + "/" + names_[i];
    const std::string parent = ParentFolder(path);
    if (folders.insert(parent).second) ARROW_RETURN_NOT_OK(transfer_.MakeFolders(parent));
    ARROW_RETURN_NOT_OK(transfer_.Rename(paths_[i], path));
  }
  return {};
}

Status StagedFolder::SyncFiles() const {
  std::set<std::string> unique = {folder()};
  for (const std::string& name : names_) {
    std::string path = folder() + "/" + name;
    while (path.size() > folder().size() && unique.insert(path).second) path = ParentFolder(path);
  }
  const std::vector<std::string> paths(unique.begin(), unique.end());
  const Status synced = ParallelFor(std::ssize(paths), kSyncsAtOnce,
                                    [&](int64_t i) { return transfer_.Sync(paths[i]); });
  return IsNotFound(synced) ? Overtaken() : synced;
}

Result<std::vector<FileEntry>> StagedFolder::Overtake() {
  const auto list = [&] {
    return ListReplaced(transfer_, folder(), options_.mode == WriteMode::kOverwrite,
                        options_.extension);
  };
  ARROW_ASSIGN_OR_RAISE(Found found, list());
  others_ = WriteRecordsOf(found.records);
  std::erase_if(others_, [&](const WriteRecord& other) {
    return other.token == token() || !(other.folder + "/").starts_with(folder() + "/");
  });
  bool has_decided = false;
  for (WriteRecord& other : others_) {
    if (!other.has_claim || (other.token > token() && other.folder == folder())) continue;
    ARROW_RETURN_NOT_OK(Decide(transfer_, other, {}));
    other.has_outcome = has_decided = true;
  }
  if (has_decided) {
    ARROW_ASSIGN_OR_RAISE(found, list());
  }
  // These show only if this write's claim has been cleared away, which Commit finds out.
  std::erase_if(found.files, [&](const FileEntry& file) { return record_.Wrote(file.path); });
  return std::move(found.files);
}

Status StagedFolder::Overtaken() const {
  return Status::IOError(storage_->Show(folder()),
                         ": another write, which began later, has taken the folder. None of this "
                         "one's rows were published.");
}

Status StagedFolder::Commit(const std::vector<FileEntry>& replaced) {
  constexpr std::string_view kUndecided =
      "The new rows may have been published, all or none. Read the folder before you write again.";
  record_.has_outcome = true;
  auto outcome = Decide(transfer_, record_, WriteOutcome::Published(folder(), replaced));
  const Status failure = outcome.status();
  // A request that failed may have had its effect, and the user must know which.
  if (!failure.ok()) outcome = Decide(transfer_.Impatient(), record_, {});
  if (!outcome.ok()) return Leaving(failure, kUndecided);
  const std::optional<WriteOutcome>& decided = *outcome;
  const Result<bool> is_published = decided ? decided->is_published : OutlivedItsRecord(transfer_);
  if (!is_published.ok()) return Leaving(is_published.status(), kUndecided);
  return *is_published ? Status() : failure & Overtaken();
}

Result<bool> StagedFolder::OutlivedItsRecord(const Transfer& transfer) const {
  if (names_.empty()) return true;
  const Status kept = transfer.Stat(folder() + "/" + names_[0]).status();
  if (!IsNotFound(kept)) ARROW_RETURN_NOT_OK(kept);
  return kept.ok();
}

Status StagedFolder::Publish() {
  const std::scoped_lock lock(mutex_);
  if (storage_->has_folders()) ARROW_RETURN_NOT_OK(MoveIntoPlace());
  std::vector<FileEntry> replaced;
  if (!record_.is_append) {
    ARROW_ASSIGN_OR_RAISE(replaced, Overtake());
  }
  // Where there is data already, a power cut must neither take it nor leave hollow files beside it.
  if (storage_->is_disk() && (!replaced.empty() || (record_.is_append && !made_folder_))) {
    ARROW_RETURN_NOT_OK(SyncFiles());
  }
  ARROW_RETURN_NOT_OK(options_.cancellation->Check());
  ARROW_RETURN_NOT_OK(Commit(replaced));
  is_published_ = true;

  std::vector<std::string> old;
  old.reserve(replaced.size());
  for (FileEntry& file : replaced) old.push_back(std::move(file.path));
  Status cleared = old.empty() ? Status() : SyncOutcome(transfer_, record_);
  if (cleared.ok()) cleared = DeleteFiles(transfer_, old);
  ARROW_RETURN_NOT_OK(Leaving(cleared,
                              "The new rows are published, and Feedrail reads only them. Other "
                              "programs also see old files, which the next write deletes."));
  // Records that stay change no row.
  const Transfer impatient = transfer_.Impatient();
  ARROW_UNUSED(DeleteRecord(impatient, record_));
  for (const WriteRecord& other : others_) {
    if (IsTransient(ClearAway(impatient, other))) break;
  }
  return {};
}

Status StagedFolder::End(const Status& result) {
  // Whoever overtakes a write deletes its staging folder, and with it the means to go on.
  const bool was_overtaken = result.IsIOError() && is_staged_ && !record_.has_outcome &&
                             IsNotFound(transfer_.Impatient().Stat(record_.staging()).status());
  session_.get()->Stop();
  if (record_.has_claim && !is_published_) {
    const bool is_cancelled = options_.cancellation->cancelled();
    const ScopedSession session(
        {.cancellation = is_cancelled ? nullptr : options_.cancellation.get(),
         .deadline = is_cancelled ? Now() + kCleaningAfterCancel : 0});
    ARROW_UNUSED(Withdraw(Transfer(storage_, NewMeter(session.get())).Impatient()));
  }
  if (made_folder_ && !is_published_ && storage_->is_disk() && !record_.is_append) {
    rmdir(folder().c_str());
  }
  if (sign_) sign_->Retire();
  retires_when_cancelled_.reset();
  sign_.reset();
  const std::scoped_lock lock(mutex_);
  unsettled_.reset();
  return was_overtaken ? Overtaken() : result;
}

Status StagedFolder::Withdraw(const Transfer& transfer) {
  if (record_.has_outcome) {
    ARROW_ASSIGN_OR_RAISE(const auto outcome, Decide(transfer, record_, {}));
    if (outcome && outcome->is_published) return {};
    if (!outcome) {
      ARROW_ASSIGN_OR_RAISE(const bool was_published, OutlivedItsRecord(transfer));
      if (was_published) return {};
    }
  }
  std::unique_lock lock(mutex_);
  const bool has_files = !names_.empty() || options_.has_remote_tasks;
  const bool is_settled =
      storage_->has_folders() || (unsettled_->count == 0 && unsettled_.use_count() == 1);
  lock.unlock();
  if (has_files) ARROW_RETURN_NOT_OK(DeleteWritten(transfer, record_));
  record_.has_outcome = true;  // Another write may have given it one.
  return is_settled ? DeleteRecord(transfer, record_) : Status();
}

}  // namespace feedrail::internal
