#include "feedrail/storage/versions.h"

#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <optional>

#include "feedrail/core/random.h"
#include "feedrail/storage/fork_lock.h"

namespace feedrail::internal {
namespace {

constexpr size_t kMostSightings = size_t{1} << 20;
constexpr std::string_view kCreateAgain = " Create the dataset again once the file is complete.";

/// Some filesystems number their files anew whenever the kernel forgets them.
bool KeepsInodes(const std::string& path, dev_t device) {
  // FUSE, CIFS, SMB2, FAT, exFAT, 9P and VirtualBox's shares.
  constexpr std::array<uint32_t, 7> kForgetful = {0x65735546, 0xFF534D42, 0xFE534D42, 0x4D44,
                                                  0x2011BAB0, 0x01021997, 0x786F4256};
  thread_local std::optional<dev_t> known;
  thread_local bool keeps = true;
  if (struct statfs mount{}; known != device && statfs(path.c_str(), &mount) == 0) {
    keeps = std::ranges::count(kForgetful, static_cast<uint32_t>(mount.f_type)) == 0;
    known = device;
  }
  return keeps;
}

/// A store may give a tag in one answer and only a time, which begins with "@", in another.
bool Differ(std::string_view a, std::string_view b) {
  if (a.empty() || b.empty() || a.starts_with('@') != b.starts_with('@')) return false;
  const std::string_view tag_a = EntityTag(a);
  const std::string_view tag_b = EntityTag(b);
  if (tag_a.empty() != tag_b.empty()) return false;
  return tag_a.empty() ? a != b : tag_a != tag_b;
}

}  // namespace

ObjectInfo LocalInfo(const std::string& path, const struct stat& found) {
  const Nanos changed = found.st_mtim.tv_sec * kSecond + found.st_mtim.tv_nsec;
  const ino_t inode = KeepsInodes(path, found.st_dev) ? found.st_ino : 0;
  return {found.st_size, std::to_string(changed) + " " + std::to_string(inode),
          S_ISDIR(found.st_mode)};
}

std::optional<std::string> StrictVersion(const std::string& path, const ObjectInfo& listed) {
  struct stat found{};
  if (stat(path.c_str(), &found) != 0) return std::nullopt;
  const ObjectInfo now = LocalInfo(path, found);
  if (!CheckUnchanged(listed, now).ok()) return std::nullopt;
  return now.version + " " + std::to_string(found.st_ctim.tv_sec * kSecond + found.st_ctim.tv_nsec);
}

std::string_view EntityTag(std::string_view version) {
  const size_t first = version.find('"');
  const size_t last = version.rfind('"');
  return first == last ? std::string_view() : version.substr(first, last + 1 - first);
}

Status Changed() {
  return StoreError(StoreFailure::kChanged,
                    "the file has changed since the dataset found it." + std::string(kCreateAgain));
}

Status CheckUnchanged(const ObjectInfo& before, const ObjectInfo& now) {
  if (before.size < 0 || now.size < 0 || before.size == now.size) {
    return Differ(before.version, now.version) ? Changed() : Status();
  }
  return StoreError(StoreFailure::kChanged,
                    arrow::internal::JoinToString("the file has changed: it had ", before.size,
                                                  " bytes when the dataset listed it and now has ",
                                                  now.size, ".", kCreateAgain));
}

Status FirstSightings::Check(const std::string& path, const ObjectInfo* found) {
  Sighting now{.is_present = found != nullptr};
  // A compressed object has one size as it is stored, and another as it is read whole.
  if (found != nullptr && found->size >= 0 && found->encoding.empty())
    now.size = Hash(0, found->size) | 1;
  if (found != nullptr && !found->version.empty()) {
    const std::string_view tag = EntityTag(found->version);
    now.version = HashText(tag.empty() ? found->version : tag) | 1;
  }
  const uint64_t key = HashText(path);
  std::unique_lock lock(ForkLock());
  const auto known = seen_.find(key);
  if (known == seen_.end()) {
    if (seen_.size() < kMostSightings) seen_.emplace(key, now);
    return {};
  }
  const Sighting first = known->second;
  if (first.version == 0) known->second.version = now.version;
  lock.unlock();
  const auto differ = [](uint32_t a, uint32_t b) { return a != 0 && b != 0 && a != b; };
  if (first.is_present && !now.is_present) {
    return StoreError(StoreFailure::kChanged, "the file was removed after the dataset read it.");
  }
  const bool is_same = first.is_present == now.is_present && !differ(first.size, now.size) &&
                       !differ(first.version, now.version);
  return is_same ? Status() : Changed();
}

}  // namespace feedrail::internal
