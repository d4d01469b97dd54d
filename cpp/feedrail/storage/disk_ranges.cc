#include "feedrail/storage/disk_ranges.h"

#include <arrow/buffer.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/storage/descriptor.h"
#include "feedrail/storage/failure.h"

namespace feedrail::internal {
namespace {

using RangeUse = std::function<void(size_t, const uint8_t*)>;

/// The processor cannot foresee the jump to the next range.
void UseMappedRanges(const uint8_t* start, std::span<const DiskRange> ranges, const RangeUse& use) {
  constexpr int64_t kLineBytes = 64;
  constexpr int64_t kForeseenBytes = 1024;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const DiskRange& later = ranges[std::min(i + 2, ranges.size() - 1)];
    for (int64_t at = 0; at < std::min(later.length, kForeseenBytes); at += kLineBytes) {
      __builtin_prefetch(start + later.offset + at);
    }
    use(i, start + ranges[i].offset);
  }
}

Status UseDiskRanges(const FileEntry& listed, const MappedFile* mapped,
                     std::span<const DiskRange> ranges, const RangeUse& use, IoMeter& meter,
                     ObjectInfo& found) {
  const Descriptor file(listed.path, O_RDONLY);
  if (!file) {
    return errno == ENOENT ? NotFound("the file was removed after the dataset listed it.")
                           : FromErrno();
  }
  int64_t bytes = 0;
  int64_t longest = 0;
  for (const DiskRange& range : ranges) {
    bytes += range.length;
    longest = std::max(longest, range.length);
  }
  bool is_whole = true;
  if (mapped != nullptr &&
      mapped->Read([&](const uint8_t* start) { UseMappedRanges(start, ranges, use); })) {
    ++meter.requests;
  } else {
    ARROW_ASSIGN_OR_RAISE(const auto room, NewBuffer(longest));
    for (size_t i = 0; i < ranges.size() && is_whole; ++i) {
      const int64_t read = file.ReadAt(ranges[i].offset, ranges[i].length, room->mutable_data());
      if (read < 0) return FromErrno();
      is_whole = read == ranges[i].length;
      if (is_whole) use(i, room->data());
    }
    meter.requests += std::ssize(ranges);
  }
  meter.bytes += bytes;
  // A write in place sets the time before it changes any byte.
  struct stat now{};
  if (fstat(file.get(), &now) != 0) return FromErrno();
  found = LocalInfo(listed.path, now);
  ARROW_RETURN_NOT_OK(CheckUnchanged(listed.info(), found));
  return is_whole ? Status() : Changed();
}

}  // namespace

Status VisitDiskRanges(const Storage& storage, const FileEntry& file, const MappedFile* mapped,
                       std::span<const DiskRange> ranges, const RangeUse& use, IoMeter& meter) {
  const Nanos start = Now();
  ObjectInfo found;
  const Status status = UseDiskRanges(file, mapped, ranges, use, meter, found);
  meter.waited += Now() - start;
  if (!status.ok()) return WithContext(status, storage.Show(file.path));
  return file.version.empty() ? storage.Pin(file.path, &found) : Status();
}

}  // namespace feedrail::internal
