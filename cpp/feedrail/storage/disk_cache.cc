#include "feedrail/storage/disk_cache.h"

#include <arrow/buffer.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <tuple>
#include <vector>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/clock.h"
#include "feedrail/core/crc32c.h"
#include "feedrail/core/random.h"
#include "feedrail/storage/descriptor.h"

namespace feedrail::internal {
namespace {

constexpr int64_t kDiskBlock = 4096;
constexpr std::string_view kEntryEnding = ".entry";

int64_t Footprint(int64_t size) { return (size + kDiskBlock - 1) / kDiskBlock * kDiskBlock; }

/// What follows an entry's bytes. It is written last.
std::string Trailer(const std::string& key, const arrow::Buffer& bytes) {
  const uint32_t checksum = Crc32c(bytes.data(), bytes.size());
  return std::string(reinterpret_cast<const char*>(&checksum), sizeof checksum) + key;
}

/// The folder's lock, and an upper bound on its size. The system unlocks it for a dead process.
class Ledger {
 public:
  explicit Ledger(const std::string& folder) : file_(folder + "/ledger", O_RDWR | O_CREAT) {
    while (file_ && !locked_) {
      locked_ = flock(file_.get(), LOCK_EX) == 0;
      if (!locked_ && errno != EINTR) break;
    }
  }
  // Closing alone would leave it locked if a fork has copied the descriptor.
  ~Ledger() { flock(file_.get(), LOCK_UN); }
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;

  bool locked() const { return locked_; }

  std::optional<int64_t> Read() const {
    int64_t bytes = -1;
    const bool valid = file_.ReadAt(0, sizeof bytes, &bytes) == sizeof bytes && bytes >= 0;
    return valid ? std::optional(bytes) : std::nullopt;
  }

  bool Write(int64_t bytes) const { return file_.WriteAt(0, sizeof bytes, &bytes); }

 private:
  Descriptor file_;
  bool locked_ = false;
};

}  // namespace

std::string UserCacheFolder(const CacheOptions& options) {
  if (!options.directory.empty()) return options.directory;
  // The XDG specification has a relative path ignored.
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && caches[0] == '/') return std::string(caches) + "/feedrail";
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] == '/' ? std::string(home) + "/.cache/feedrail" : "";
}

Result<std::shared_ptr<const DiskCache>> DiskCache::Open(const std::string& folder, int64_t limit) {
  const std::string own = folder + "/feedrail-cache-1";
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && mkdir(own.c_str(), 0700) != 0 && errno != EEXIST) {
    error.assign(errno, std::generic_category());
  }
  if (!error && limit == 0) {
    limit = static_cast<int64_t>(std::filesystem::space(own, error).capacity / 10);
  }
  if (!error) {
    auto cache = std::make_shared<const DiskCache>(own, limit);
    const Ledger ledger(own);
    if (ledger.locked()) {
      // The limit may be lower than it was last time.
      if (ledger.Read().value_or(limit) >= limit) ledger.Write(cache->ShrinkTo(limit));
      return cache;
    }
    error.assign(errno, std::generic_category());
  }
  return Status::IOError("cache_dir ", folder, " cannot be used: ", error.message(),
                         ". Name a writable folder on a local disk.");
}

std::string DiskCache::PathOf(const std::string& key) const {
  return folder_ + "/" + std::to_string(HashText(key)) + std::string(kEntryEnding);
}

std::shared_ptr<arrow::Buffer> DiskCache::Get(const std::string& key, int64_t size) const {
  const Descriptor file(PathOf(key), O_RDONLY);
  std::string trailer(sizeof(uint32_t) + key.size(), '\0');
  if (!file || file.ReadAt(size, std::ssize(trailer), trailer.data()) != std::ssize(trailer) ||
      !trailer.ends_with(key)) {
    return nullptr;
  }
  std::shared_ptr<arrow::Buffer> bytes = NewBuffer(size).ValueOr(nullptr);
  if (bytes == nullptr || file.ReadAt(0, size, bytes->mutable_data()) != size ||
      trailer != Trailer(key, *bytes)) {
    return nullptr;
  }
  futimens(file.get(), nullptr);
  return bytes;
}

std::shared_ptr<arrow::Buffer> DiskCache::GetUpTo(const std::string& key,
                                                  int64_t most_bytes) const {
  struct stat found{};
  if (stat(PathOf(key).c_str(), &found) != 0) return nullptr;
  const int64_t size = found.st_size - static_cast<int64_t>(sizeof(uint32_t) + key.size());
  return size >= 0 && size <= most_bytes ? Get(key, size) : nullptr;
}

bool DiskCache::Put(const std::string& key, const arrow::Buffer& bytes) const {
  const std::string path = PathOf(key);
  const std::string trailer = Trailer(key, bytes);
  const int64_t size = bytes.size() + std::ssize(trailer);
  const int64_t room = limit_ - kDiskBlock - Footprint(size);  // The ledger takes a block.
  if (room < 0) return false;
  std::optional<Descriptor> file;
  {
    const Ledger ledger(folder_);
    if (!ledger.locked()) return false;
    unlink(path.c_str());
    int64_t used = ledger.Read().value_or(limit_);
    // Making a tenth more room than needed keeps scans of the folder rare.
    if (used > room) used = ShrinkTo(room - room / 10);
    if (used > room || !ledger.Write(used + Footprint(size))) return false;
    // At its full size before the lock is released, so that others' scans count it.
    file.emplace(path, O_WRONLY | O_CREAT | O_EXCL);
    if (!*file || ftruncate(file->get(), size) != 0) return false;
  }
  if (!file->WriteAt(0, bytes.size(), bytes.data()) ||
      !file->WriteAt(bytes.size(), std::ssize(trailer), trailer.data())) {
    unlink(path.c_str());
    return false;
  }
  return true;
}

int64_t DiskCache::ShrinkTo(int64_t bytes) const {
  std::vector<std::tuple<Nanos, int64_t, std::string>> entries;
  int64_t total = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder_, error), end; !error && next != end;
       next.increment(error)) {
    std::string path = next->path().string();
    struct stat info{};
    if (!path.ends_with(kEntryEnding) || stat(path.c_str(), &info) != 0) continue;
    total += Footprint(info.st_size);
    entries.emplace_back(info.st_mtim.tv_sec * kSecond + info.st_mtim.tv_nsec,
                         Footprint(info.st_size), std::move(path));
  }
  std::ranges::sort(entries);
  for (const auto& [used_at, footprint, path] : entries) {
    if (total <= bytes) break;
    if (unlink(path.c_str()) == 0) total -= footprint;
  }
  return total;
}

}  // namespace feedrail::internal
