#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "feedrail/storage/storage.h"

namespace feedrail::internal {

/// A file on disk whose bytes are copied without a system call. Its pages count as the process's
/// memory once they have been read. Thread-safe.
class MappedFile {
 public:
  /// Null if it is not as listed or cannot be mapped, or if the process would then have more than
  /// `most_bytes` mapped.
  static std::unique_ptr<MappedFile> Open(const FileEntry& listed, int64_t most_bytes);

  /// Of all that are open.
  static int64_t BytesInProcess();

  explicit MappedFile(std::span<uint8_t> pages) : pages_(pages) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  /// Copies `bytes` bytes at each of the offsets, end to end. False if some are not there: the file
  /// has been cut short, or the disk has failed.
  bool Copy(std::span<const int64_t> offsets, int64_t bytes, uint8_t* out) const;

  /// Calls `use` with the first byte. If it touches one that is not there, it is left by a jump and
  /// the result is false, so it must own nothing.
  bool Read(const std::function<void(const uint8_t*)>& use) const;

 private:
  std::span<uint8_t> pages_;
};

}  // namespace feedrail::internal
