#pragma once

// An index holds what took reading a file to find out, such as row counts and offsets. It only
// saves time: whoever finds no entry makes it, and reads the same rows in the same order.

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "feedrail/formats/index/sidecar.h"
#include "feedrail/formats/source.h"
#include "feedrail/storage/disk_cache.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal {

/// The entries that a source has got or put, for storing them beside the data. Thread-safe.
class IndexLog {
 public:
  void Add(const std::string& path, const std::string& kind, const std::string& bytes);
  /// Removes and returns those of one file.
  IndexEntries Take(const std::string& path);

 private:
  std::mutex mutex_;
  std::map<std::string, IndexEntries> entries_;
};

/// Byte strings about files, by the file's name, size and version and a `kind`.
///
/// Entries are kept in the user's cache folder, where the least recently used make room for new
/// ones, and are also found in the files' sidecars. No failure is reported: an entry that is stale,
/// damaged or out of reach is absent. Making one costs nothing but the allocation. Thread-safe.
class IndexStore {
 public:
  /// Smaller files are as quick to read as an entry is, and get none.
  static constexpr int64_t kSmallestFile = int64_t{16} << 10;

  IndexStore(std::shared_ptr<const FileList> files, const OpenContext& context);

  /// `kind` names the entry's layout, and every option that its content depends on. The bytes have
  /// passed a checksum, but anyone may have written them: check them as any other input. `io` may
  /// be null.
  std::optional<std::string> Get(size_t file, const std::string& kind,
                                 const std::shared_ptr<IoMeter>& io) const;

  /// Returns whether it was stored.
  bool Put(size_t file, const std::string& kind, const std::string& bytes) const;

 private:
  /// Nothing if the file gets no entries.
  std::optional<std::string> KeyOf(size_t file, const std::string& kind) const;
  /// Never null.
  std::shared_ptr<const IndexEntries> SidecarOf(size_t file,
                                                const std::shared_ptr<IoMeter>& io) const;

  std::shared_ptr<const FileList> files_;
  std::string folder_;  ///< Empty if the user has none.
  DiskCache cache_;
  std::shared_ptr<IndexLog> log_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, bool> has_sidecars_;  ///< By folder.
  mutable std::map<size_t, std::shared_ptr<const IndexEntries>> sidecars_;
  mutable int64_t sidecar_bytes_ = 0;
};

}  // namespace feedrail::internal
