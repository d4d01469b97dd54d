#pragma once

// The files in which rows are staged, and how processes share them.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "feedrail/core/cancellation.h"
#include "feedrail/storage/descriptor.h"

namespace feedrail::internal {

/// $TMPDIR, else /tmp.
std::string TemporaryFolder();

struct EntryName {
  uint64_t family = 0;  ///< Shared by the entries that only other versions of the files tell apart.
  uint64_t identity = 0;
};

std::string EntryPath(const std::string& folder, EntryName name);

/// Removes the entries of this family, those that nobody has opened for a month, and what killed
/// processes have left. Whoever has one open can go on reading it.
void RemoveUnusedEntries(const std::string& folder, uint64_t family);

/// Waits a moment, before something that cannot wake its waiters is tried again.
Status PauseUnlessCancelled(const Cancellation& cancellation);

/// A file that is being made. It has no name unless it is published, and a process that is killed
/// leaves at most a partial file, which the next one to make that entry takes over. Failures are
/// IOErrors that name no file.
class EntryDraft {
 public:
  /// Makes the folder. With a name, it waits until no other process is making that entry, and keeps
  /// others waiting until it is destroyed.
  static Result<std::unique_ptr<EntryDraft>> Begin(const std::string& folder,
                                                   std::optional<EntryName> name, bool is_private,
                                                   const Cancellation& cancellation);
  EntryDraft() = default;
  ~EntryDraft();
  EntryDraft(const EntryDraft&) = delete;
  EntryDraft& operator=(const EntryDraft&) = delete;

  const Descriptor& file() const { return *file_; }

  /// Fails unless the disk has room for so many more bytes, and some to spare.
  Status CheckRoom(int64_t bytes) const;

  /// Gives the file its name, if it is to have one, and hands it over.
  Result<std::unique_ptr<Descriptor>> Publish();

 private:
  Status Lock(mode_t mode, const Cancellation& cancellation);

  std::string path_;     ///< Empty if it is to have no name.
  std::string partial_;  ///< Its name until then.
  std::unique_ptr<Descriptor> lock_;
  std::unique_ptr<Descriptor> file_;
};

}  // namespace feedrail::internal
