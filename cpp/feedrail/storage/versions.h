#pragma once

// Whether an object is still the one that was seen before.

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "feedrail/storage/store.h"

namespace feedrail::internal {

/// A local file's size, and as its version the time of its last change and its inode.
ObjectInfo LocalInfo(const std::string& path, const struct stat& found);

/// A version of a local file that also has the time of its inode's last change, which no program
/// can set back. Nothing if the file is gone, or no longer as it was `listed`.
std::optional<std::string> StrictVersion(const std::string& path, const ObjectInfo& listed);

/// The quoted entity tag in a version, if it has one. Nothing else in it then counts.
std::string_view EntityTag(std::string_view version);

/// Fails with kChanged if the two are known to differ. The message lacks the path.
Status CheckUnchanged(const ObjectInfo& before, const ObjectInfo& now);

/// The same, where all that is known is that they do.
Status Changed();

/// What objects that no listing described were like when they were first read. It keeps a million
/// at most, to bound its memory. Thread-safe.
class FirstSightings {
 public:
  /// `found` is null for an absent object. Fails as CheckUnchanged does.
  Status Check(const std::string& path, const ObjectInfo* found);

 private:
  struct Sighting {
    bool is_present = false;
    uint32_t size = 0;     ///< A hash, and 0 if unknown.
    uint32_t version = 0;  ///< Likewise.
  };

  std::unordered_map<uint64_t, Sighting> seen_;
};

}  // namespace feedrail::internal
