#include "feedrail/storage/content_stamp.h"

#include <arrow/buffer.h>

#include <algorithm>

#include "feedrail/core/crc32c.h"
#include "feedrail/core/parallel.h"
#include "feedrail/core/portions.h"
#include "feedrail/core/random.h"
#include "feedrail/storage/session.h"
#include "feedrail/storage/transfer.h"

namespace feedrail::internal {
namespace {

// Stored states depend on these.
constexpr int64_t kStampedFiles = 64;
constexpr int64_t kSampledBytes = int64_t{16} << 20;
constexpr int64_t kSampledRanges = 192;

constexpr int kRemoteReadsAtOnce = 16;
/// A checkpoint may be saved in the grace that a pre-empted machine has.
constexpr Nanos kLongestSampling = 10 * kSecond;

/// The hash of a file's share of the sample, where that is one of `files`.
Result<uint64_t> SampleOfFile(const Transfer& transfer, const FileEntry& file, int64_t files) {
  ObjectInfo info = file.info();
  if (info.size < 0) {
    const Status found = transfer.Stat(file.path).Value(&info);
    const bool is_absent = IsNotFound(found) || IsForbidden(found);
    if (!is_absent) ARROW_RETURN_NOT_OK(found);
    ARROW_RETURN_NOT_OK(transfer.storage().Pin(file.path, is_absent ? nullptr : &info));
    if (is_absent) return 0;
  }
  const int64_t ranges = info.size <= kSampledBytes / files ? 1 : kSampledRanges / files;
  const int64_t length = std::min(info.size, kSampledBytes / files / ranges);
  std::vector<uint32_t> sums(ranges);
  const int64_t threads = transfer.storage().remote() ? kRemoteReadsAtOnce / files : 1;
  ARROW_RETURN_NOT_OK(ParallelFor(ranges, std::max<int>(1, threads), [&](int64_t i) -> Status {
    const ByteRange range{SpreadPlace(i, ranges, info.size - length), length};
    ARROW_ASSIGN_OR_RAISE(const Fetched fetched, transfer.Read(file.path, info, range));
    sums[i] = Crc32c(fetched.bytes->data(), fetched.bytes->size());
    return {};
  }));
  uint64_t hash = Hash(0, info.size);
  for (const uint32_t sum : sums) hash = Hash(hash, sum);
  return hash;
}

}  // namespace

std::string ContentStamper::Describe() const {
  if (files_->files.empty()) return "no file";
  return files_->Show(0) + (files_->files.size() > 1 ? " or a file that is read with it" : "");
}

std::vector<FileEntry> ContentStamper::Sampled() const {
  const int64_t total = std::ssize(files_->files);
  std::vector<FileEntry> sampled(std::min(total, kStampedFiles));
  for (int64_t i = 0; i < std::ssize(sampled); ++i) {
    sampled[i] = files_->files[SpreadPlace(i, std::ssize(sampled), total - 1)];
  }
  return sampled;
}

/// Both hashes are 0 if some file has no version.
ContentStamp ContentStamper::Versions() const {
  const std::scoped_lock lock(mutex_);
  if (versions_) return *versions_;
  const auto with = [](uint64_t hash, const FileEntry& file) {
    const std::string_view tag = EntityTag(file.version);
    return HashText(tag.empty() ? file.version : tag, hash);
  };
  ContentStamp& stamp = versions_.emplace();
  for (const FileEntry& file : files_->files) {
    if (file.version.empty()) return stamp = {};
    stamp.versions = with(stamp.versions, file);
  }
  for (const FileEntry& file : Sampled()) {
    stamp.sampled_versions =
        with(HashText(files_->storage->Show(file.path), stamp.sampled_versions), file);
  }
  return stamp;
}

Result<uint64_t> ContentStamper::Sample(const Cancellation& cancellation, bool is_patient) const {
  std::unique_lock lock(mutex_);
  if (sample_ != 0) return sample_;
  lock.unlock();
  const ScopedSession session(
      {.cancellation = &cancellation, .deadline = is_patient ? 0 : Now() + kLongestSampling});
  const Transfer patient(files_->storage, NewMeter(session.get()));
  const Transfer transfer = is_patient ? patient : patient.Impatient();
  const std::vector<FileEntry> files = Sampled();
  std::vector<uint64_t> hashes(files.size());
  ARROW_RETURN_NOT_OK(ParallelFor(
      std::ssize(files), files_->storage->remote() ? kRemoteReadsAtOnce : 1, [&](int64_t i) {
        return SampleOfFile(transfer, files[i], std::ssize(files)).Value(&hashes[i]);
      }));
  uint64_t all = 0;
  for (const uint64_t hash : hashes) all = Hash(all, hash);
  lock.lock();
  return sample_ = all | 1;
}

ContentStamp ContentStamper::Stamp(const Cancellation& cancellation) const {
  ContentStamp stamp = Versions();
  stamp.sample = Sample(cancellation, false).ValueOr(0);
  return stamp;
}

Result<bool> ContentStamper::Matches(const ContentStamp& stamp,
                                     const Cancellation& cancellation) const {
  const ContentStamp now = Versions();
  if (stamp.versions != 0 && stamp.sampled_versions == now.sampled_versions) {
    return stamp.versions == now.versions;
  }
  if (stamp.sample == 0) return stamp.versions == 0 || stamp.versions == now.versions;
  ARROW_ASSIGN_OR_RAISE(const uint64_t sample, Sample(cancellation, true));
  return sample == stamp.sample;
}

}  // namespace feedrail::internal
