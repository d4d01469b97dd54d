#include "feedrail/storage/settling.h"

#include <arrow/buffer.h>

#include "feedrail/core/parallel.h"
#include "feedrail/storage/session.h"
#include "feedrail/storage/walk.h"

namespace feedrail::internal {
namespace {

constexpr int kDeletionsAtOnce = 16;
/// Enough for a server to carry out a request whose sender has gone.
constexpr Nanos kLastRequestTakes = kSecond;
constexpr int kSecondsForTornOutcome = 60;
/// A write that nothing is known of is taken to have ended this long after it began.
constexpr int64_t kLongestWriteSeconds = int64_t{30} * 24 * 3600;

/// What is in the folder of the paths that an outcome lists, which is all that they may name.
Status DeleteReplaced(const Transfer& transfer, const WriteRecord& write,
                      const WriteOutcome& outcome) {
  if (outcome.replaced.empty()) return {};
  ARROW_RETURN_NOT_OK(SyncOutcome(transfer, write));
  ARROW_ASSIGN_OR_RAISE(const Found found, Walk(transfer, write.folder));
  std::vector<std::string> paths;
  for (const FileEntry& file : found.files) {
    if (outcome.Replaces(file, write.folder)) paths.push_back(file.path);
  }
  return DeleteFiles(transfer, paths);
}

/// For records without a claim: a stray outcome, or what version 0.1.0 left.
Status ClearUnclaimed(const Transfer& transfer, const WriteRecord& write) {
  // The listing may have passed the claim's place before it was made.
  WriteRecord claimed = write;
  for (const bool is_append : {false, true}) {
    claimed.is_append = is_append;
    const Status found = transfer.Stat(claimed.claim()).status();
    if (!IsNotFound(found)) return found;
  }
  if (write.has_publishing_marker && write.has_staging) {
    ARROW_ASSIGN_OR_RAISE(const bool is_unfinished, transfer.HasEntries(write.staging()));
    if (is_unfinished) {
      WriteRecord moved = write;
      moved.has_staging = false;  // It stays until last, as it is what hides the files.
      ARROW_RETURN_NOT_OK(DeleteWritten(transfer, moved));
    }
  }
  return DeleteRecord(transfer, write);
}

}  // namespace

Result<std::optional<WriteOutcome>> Decide(const Transfer& transfer, const WriteRecord& write,
                                           const WriteOutcome& wish) {
  std::optional<WriteOutcome> outcome = wish;
  const Status created = transfer.Put(write.outcome(), arrow::Buffer(wish.Encode()), true);
  if (KindOf(created) == ErrorKind::kExists) {
    auto found = write.ReadOutcome(transfer);
    // Where files do not appear whole, it is being written, or its writer was killed in between.
    for (int waits = 0; found.ok() && !*found && waits < kSecondsForTornOutcome; ++waits) {
      const WriterState state = StateOfWriter(transfer, write).ValueOr(WriterState::kUnknown);
      if (state == WriterState::kEnded || write.is_own) break;
      ARROW_RETURN_NOT_OK(transfer.meter()->session->Sleep(kSecond));
      found = write.ReadOutcome(transfer);
    }
    if (IsNotFound(found.status())) return std::nullopt;
    ARROW_RETURN_NOT_OK(found.status());
    outcome = found->value_or(WriteOutcome());
  } else {
    ARROW_RETURN_NOT_OK(created);
  }
  // The claim goes before the outcome. So if it is there, no other outcome came before this one.
  const Status claimed = transfer.Stat(write.claim()).status();
  if (claimed.ok()) return outcome;
  if (!IsNotFound(claimed)) return claimed;
  ARROW_RETURN_NOT_OK(transfer.Delete(write.outcome()));
  return std::nullopt;
}

Status SyncOutcome(const Transfer& transfer, const WriteRecord& write) {
  // Another write may have finished this one's work.
  const Status synced = transfer.Sync(write.outcome());
  return IsNotFound(synced) || synced.ok() ? transfer.Sync(write.folder) : synced;
}

Result<WriterState> StateOfWriter(const Transfer& transfer, const WriteRecord& write) {
  const Result<Fetched> claim = transfer.ReadFresh(write.claim());
  if (FailureOf(claim.status()) == StoreFailure::kChanged) return WriterState::kUnknown;
  ARROW_RETURN_NOT_OK(claim.status());
  return WriterSign::StateOf(write.token, std::string_view(*claim->bytes));
}

Status DeleteFiles(const Transfer& transfer, const std::vector<std::string>& paths) {
  return ParallelFor(std::ssize(paths), transfer.storage().has_folders() ? 1 : kDeletionsAtOnce,
                     [&](int64_t i) { return transfer.Delete(paths[i]); });
}

Status DeleteWritten(const Transfer& transfer, const WriteRecord& write) {
  // First, so that nothing more can be moved out of it.
  if (write.has_staging) ARROW_RETURN_NOT_OK(transfer.DeleteFolder(write.staging()));
  ARROW_ASSIGN_OR_RAISE(const Found found, Walk(transfer, write.folder));
  std::vector<std::string> paths;
  for (const FileEntry& file : found.files) {
    if (write.Wrote(file.path)) paths.push_back(file.path);
  }
  return DeleteFiles(transfer, paths);
}

Status DeleteRecord(const Transfer& transfer, const WriteRecord& write) {
  if (write.has_publishing_marker) ARROW_RETURN_NOT_OK(transfer.Delete(write.publishing_marker()));
  if (write.has_staging) ARROW_RETURN_NOT_OK(transfer.DeleteFolder(write.staging()));
  if (write.has_claim) ARROW_RETURN_NOT_OK(transfer.Delete(write.claim()));
  return write.has_outcome ? transfer.Delete(write.outcome()) : Status();
}

Status ClearAway(const Transfer& transfer, const WriteRecord& write) {
  if (!write.has_claim) return ClearUnclaimed(transfer, write);
  const Result<WriterState> state = StateOfWriter(transfer, write);
  if (IsNotFound(state.status())) return {};
  ARROW_RETURN_NOT_OK(state.status());
  const bool has_ended = *state == WriterState::kEnded || *state == WriterState::kOrphaned;
  if (*state == WriterState::kRunning || !(has_ended || write.has_outcome)) return {};
  ARROW_ASSIGN_OR_RAISE(const auto outcome, Decide(transfer, write, {}));
  if (!outcome) return {};
  WriteRecord decided = write;
  decided.has_outcome = true;
  decided.has_staging = transfer.storage().has_folders();
  if (outcome->is_published) {
    ARROW_RETURN_NOT_OK(DeleteReplaced(transfer, decided, *outcome));
    return DeleteRecord(transfer, decided);
  }
  // An object is uploaded under its final name, so only the claim would hide a late one.
  const bool is_final = decided.has_staging || *state == WriterState::kEnded ||
                        SecondsSince(write.token) > kLongestWriteSeconds;
  if (is_final && !decided.has_staging) {
    ARROW_RETURN_NOT_OK(transfer.meter()->session->Sleep(kLastRequestTakes));
  }
  ARROW_RETURN_NOT_OK(DeleteWritten(transfer, decided));
  return is_final ? DeleteRecord(transfer, decided) : Status();
}

}  // namespace feedrail::internal
