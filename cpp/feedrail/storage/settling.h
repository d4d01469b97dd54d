#pragma once

// Bringing a write to its end: one's own, or one that was killed or overtaken. See write_records.h.

#include <optional>
#include <string>
#include <vector>

#include "feedrail/storage/write_records.h"
#include "feedrail/storage/writer_sign.h"

namespace feedrail::internal {

/// Gives the write that outcome unless it has one, and returns the one that it has. Returns nothing
/// if its claim is gone: it was settled before.
Result<std::optional<WriteOutcome>> Decide(const Transfer& transfer, const WriteRecord& write,
                                           const WriteOutcome& wish);

/// Comes before the files that it replaces are deleted.
Status SyncOutcome(const Transfer& transfer, const WriteRecord& write);

/// Fails with NotFound if its claim is gone.
Result<WriterState> StateOfWriter(const Transfer& transfer, const WriteRecord& write);

Status DeleteFiles(const Transfer& transfer, const std::vector<std::string>& paths);

/// Deletes the files that an unpublished write has made so far.
Status DeleteWritten(const Transfer& transfer, const WriteRecord& write);

/// Only once the folder's files agree with the outcome.
Status DeleteRecord(const Transfer& transfer, const WriteRecord& write);

/// Removes what is left of another's write, as far as is safe: the files that its outcome hides,
/// and its record unless more of its files may yet arrive. One without an outcome is abandoned if
/// it is known to have ended, and else left alone.
Status ClearAway(const Transfer& transfer, const WriteRecord& write);

}  // namespace feedrail::internal
