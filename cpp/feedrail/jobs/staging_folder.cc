#include "feedrail/jobs/staging_folder.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <array>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <thread>

#include "feedrail/core/byte_sizes.h"
#include "feedrail/storage/failure.h"

namespace feedrail::internal {
namespace {

constexpr std::string_view kEntryEnding = ".rows";
constexpr std::string_view kPartialEnding = ".partial";
constexpr std::string_view kLockEnding = ".lock";
constexpr std::chrono::days kLongestUnused{30};
constexpr int64_t kSpareDiskBytes = 16 * kMiB;

std::string InHexDigits(uint64_t number) {
  std::array<char, 16> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number, 16).ptr};
}

std::string UniqueEnding() {
  std::random_device device;
  return "." + InHexDigits(uint64_t{device()} << 32 | device()) + std::string(kPartialEnding);
}

}  // namespace

std::string TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

std::string EntryPath(const std::string& folder, EntryName name) {
  return folder + "/" + InHexDigits(name.family) + "-" + InHexDigits(name.identity) +
         std::string(kEntryEnding);
}

void RemoveUnusedEntries(const std::string& folder, uint64_t family) {
  namespace fs = std::filesystem;
  std::error_code error;
  std::error_code ignored;
  for (fs::directory_iterator each(folder, error); !error && each != fs::directory_iterator();
       each.increment(error)) {
    const std::string path = each->path().string();
    const fs::file_time_type used = each->last_write_time(ignored);
    if (ignored) continue;
    const bool is_old = fs::file_time_type::clock::now() - used > kLongestUnused;
    const bool is_replaced =
        each->path().filename().string().starts_with(InHexDigits(family) + "-");
    if (path.ends_with(kPartialEnding)) {
      const std::string entry = path.substr(0, path.size() - kPartialEnding.size());
      const Descriptor lock(entry + std::string(kLockEnding), O_RDWR);
      if (lock ? flock(lock.get(), LOCK_EX | LOCK_NB) == 0 : is_old) unlink(path.c_str());
    } else if (path.ends_with(kEntryEnding) && (is_old || is_replaced)) {
      unlink(path.c_str());
      // At worst, two processes then make that entry at once.
      if (is_old) unlink((path + std::string(kLockEnding)).c_str());
    }
  }
}

Status PauseUnlessCancelled(const Cancellation& cancellation) {
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return cancellation.Check();
}

Result<std::unique_ptr<EntryDraft>> EntryDraft::Begin(const std::string& folder,
                                                      std::optional<EntryName> name,
                                                      bool is_private,
                                                      const Cancellation& cancellation) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return Status::IOError(error.message());
  const mode_t mode = is_private ? 0600 : 0666;
  auto draft = std::make_unique<EntryDraft>();
  if (name) {
    draft->path_ = EntryPath(folder, *name);
    ARROW_RETURN_NOT_OK(draft->Lock(mode, cancellation));
  }
  const std::string partial = draft->lock_ ? draft->path_ + std::string(kPartialEnding)
                                           : folder + "/feedrail" + UniqueEnding();
  unlink(partial.c_str());
  draft->file_ = std::make_unique<Descriptor>(partial, O_RDWR | O_CREAT | O_EXCL, mode);
  if (!*draft->file_) return FromErrno();
  if (name) {
    draft->partial_ = partial;
  } else if (unlink(partial.c_str()) != 0) {
    return FromErrno();
  }
  return draft;
}

/// The kernel frees the lock of a process that dies. Its file stays, since removing one that
/// another process has just opened would give that one a lock of its own.
Status EntryDraft::Lock(mode_t mode, const Cancellation& cancellation) {
  auto lock =
      std::make_unique<Descriptor>(path_ + std::string(kLockEnding), O_RDWR | O_CREAT, mode);
  // Without a lock, such as on a filesystem that has none, each process makes the entry itself.
  if (!*lock) return {};
  while (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) return {};
    ARROW_RETURN_NOT_OK(PauseUnlessCancelled(cancellation));
  }
  lock_ = std::move(lock);
  return {};
}

EntryDraft::~EntryDraft() {
  if (!partial_.empty()) unlink(partial_.c_str());
  // Closing would not do, if a forked child has the descriptor too.
  if (lock_) flock(lock_->get(), LOCK_UN);
}

Status EntryDraft::CheckRoom(int64_t bytes) const {
  struct statvfs disk{};
  // Some filesystems in user space state no size at all.
  if (fstatvfs(file_->get(), &disk) != 0 || disk.f_blocks == 0) return {};
  const double free = static_cast<double>(disk.f_bavail) * static_cast<double>(disk.f_frsize);
  const double needed = static_cast<double>(bytes) + kSpareDiskBytes;
  if (needed <= free) return {};
  return Status::IOError("it has ", FormatBytes(free), " free, and about ", FormatBytes(needed),
                         " are needed");
}

Result<std::unique_ptr<Descriptor>> EntryDraft::Publish() {
  // Nothing is synced: what a power cut loses fails its checksum, and is made again.
  if (!path_.empty() && rename(partial_.c_str(), path_.c_str()) != 0) return FromErrno();
  partial_.clear();
  return std::move(file_);
}

}  // namespace feedrail::internal
