#include "feedrail/formats/index/store.h"

#include <arrow/buffer.h>
#include <sys/stat.h>

#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <utility>

#include "feedrail/storage/io.h"
#include "feedrail/storage/session.h"

namespace feedrail::internal {
namespace {

constexpr int64_t kIndexFolderBytes = int64_t{1} << 30;
constexpr int64_t kKeptSidecarBytes = int64_t{8} << 20;

std::string IndexFolder(const OpenContext& context) {
  const std::string caches =
      UserCacheFolder(context.session ? context.session->cache_options() : CacheOptions());
  return caches.empty() ? "" : caches + "/feedrail-index-1";
}

/// Whether another write to a local file could still leave its times as they are.
bool WasJustChanged(const std::string& path) {
  struct stat found{};
  timespec now{};
  if (stat(path.c_str(), &found) != 0 || clock_gettime(CLOCK_REALTIME_COARSE, &now) != 0)
    return true;
  const timespec& changed = found.st_ctim;
  // Some filesystems keep only seconds, or only the even ones.
  if (changed.tv_nsec == 0) return std::abs(now.tv_sec - changed.tv_sec) <= 2;
  return now.tv_sec == changed.tv_sec && now.tv_nsec <= changed.tv_nsec;
}

}  // namespace

void IndexLog::Add(const std::string& path, const std::string& kind, const std::string& bytes) {
  const std::scoped_lock lock(mutex_);
  entries_[path][kind] = bytes;
}

IndexEntries IndexLog::Take(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  auto found = entries_.extract(path);
  return found ? std::move(found.mapped()) : IndexEntries();
}

IndexStore::IndexStore(std::shared_ptr<const FileList> files, const OpenContext& context)
    : files_(std::move(files)),
      folder_(IndexFolder(context)),
      cache_(folder_, kIndexFolderBytes),
      log_(context.index_log) {}

std::optional<std::string> IndexStore::KeyOf(size_t file, const std::string& kind) const {
  const FileEntry& entry = files_->files[file];
  if (entry.size < kSmallestFile) return std::nullopt;
  const std::string version = files_->storage->is_disk()
                                  ? StrictVersion(entry.path, entry.info()).value_or("")
                                  : entry.version;
  if (version.empty()) return std::nullopt;
  return arrow::internal::JoinToString(files_->storage->Identify(entry.path), " ", entry.size, " ",
                                       version, " ", kind);
}

std::shared_ptr<const IndexEntries> IndexStore::SidecarOf(
    size_t file, const std::shared_ptr<IoMeter>& io) const {
  const FileEntry& entry = files_->files[file];
  const std::string folder = SidecarFolder(entry.path);
  std::unique_lock lock(mutex_);
  if (const auto kept = sidecars_.find(file); kept != sidecars_.end()) return kept->second;
  const auto known = has_sidecars_.find(folder);
  std::optional<bool> has_sidecars;
  if (known != has_sidecars_.end()) has_sidecars = known->second;
  lock.unlock();

  auto entries = std::make_shared<IndexEntries>();
  if (has_sidecars == false) return entries;
  const Io requests(files_->storage, io, nullptr);
  const Transfer transfer = requests.transfer().Impatient();
  if (!has_sidecars) has_sidecars = HasSidecars(transfer, folder);
  if (*has_sidecars) *entries = ReadSidecar(transfer, entry);

  lock.lock();
  has_sidecars_[folder] = *has_sidecars;
  if (sidecar_bytes_ > kKeptSidecarBytes) {
    sidecars_.clear();
    sidecar_bytes_ = 0;
  }
  sidecar_bytes_ += sizeof(IndexEntries);
  for (const auto& [kind, bytes] : *entries) sidecar_bytes_ += std::ssize(kind) + std::ssize(bytes);
  return sidecars_[file] = std::move(entries);
}

std::optional<std::string> IndexStore::Get(size_t file, const std::string& kind,
                                           const std::shared_ptr<IoMeter>& io) const {
  const std::optional<std::string> key = KeyOf(file, kind);
  if (!key) return std::nullopt;
  std::string bytes;
  if (const auto kept = folder_.empty() ? nullptr : cache_.GetUpTo(*key, kLargestSidecar)) {
    bytes = kept->ToString();
  } else {
    const auto sidecar = SidecarOf(file, io);
    const auto found = sidecar->find(kind);
    if (found == sidecar->end()) return std::nullopt;
    bytes = found->second;
  }
  if (log_) log_->Add(files_->files[file].path, kind, bytes);
  return bytes;
}

bool IndexStore::Put(size_t file, const std::string& kind, const std::string& bytes) const {
  const std::optional<std::string> key = KeyOf(file, kind);
  if (!key) return false;
  if (log_) log_->Add(files_->files[file].path, kind, bytes);
  if (folder_.empty() || (files_->storage->is_disk() && WasJustChanged(files_->files[file].path)))
    return false;
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(folder_).parent_path(), ignored);
  mkdir(folder_.c_str(), 0700);
  return cache_.Put(*key, arrow::Buffer(bytes));
}

}  // namespace feedrail::internal
