#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <string>

#include "feedrail/core/status.h"

namespace feedrail::internal {

/// Where remote bytes are kept on local disk, if anywhere.
struct CacheOptions {
  std::string directory;  ///< Empty for no cache.
  int64_t limit = 0;      ///< Bytes; 0 for the default.
};

/// The user's folder for what can be made again: `options.directory` if that is set, else
/// $XDG_CACHE_HOME/feedrail, else ~/.cache/feedrail. It need not exist or be writable. Empty if the
/// user has no home.
std::string UserCacheFolder(const CacheOptions& options);

/// Byte strings by key, in a local folder that any number of threads and processes may share.
///
/// An entry holds its key and a checksum, so one that is half written, by a live process or a
/// dead one, reads as absent. Room is made before writing, by removing the least recently used
/// entries, so the folder never exceeds the limit.
class DiskCache {
 public:
  /// Uses, and only ever removes files in, a subfolder of `folder`. A `limit` of 0 means a tenth
  /// of the disk.
  static Result<std::shared_ptr<const DiskCache>> Open(const std::string& folder, int64_t limit);

  DiskCache(std::string folder, int64_t limit) : folder_(std::move(folder)), limit_(limit) {}

  /// Null unless an intact entry of `size` bytes is there.
  std::shared_ptr<arrow::Buffer> Get(const std::string& key, int64_t size) const;
  /// The same for an entry of any size up to `most_bytes`.
  std::shared_ptr<arrow::Buffer> GetUpTo(const std::string& key, int64_t most_bytes) const;

  /// A failure, such as a full disk, only leaves the entry absent, and gives false.
  bool Put(const std::string& key, const arrow::Buffer& bytes) const;

 private:
  std::string PathOf(const std::string& key) const;
  /// Removes old entries until at most `bytes` remain, and returns how many do.
  int64_t ShrinkTo(int64_t bytes) const;

  std::string folder_;
  int64_t limit_;
};

}  // namespace feedrail::internal
