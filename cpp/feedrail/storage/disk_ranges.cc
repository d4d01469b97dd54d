#include "feedrail/storage/disk_ranges.h"

#include <arrow/buffer.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/storage/descriptor.h"
#include "feedrail/storage/failure.h"
#include "feedrail/storage/scattered_read.h"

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

}  // namespace

Status VisitDiskRanges(const Storage& storage, const FileEntry& file, const MappedFile* mapped,
                       std::span<const DiskRange> ranges, const RangeUse& use, IoMeter& meter) {
  int64_t longest = 0;
  for (const DiskRange& range : ranges) {
    meter.bytes += range.length;
    longest = std::max(longest, range.length);
  }
  return ReadUnchanged(storage, file, meter, [&](const Descriptor& opened) -> Result<bool> {
    if (mapped != nullptr &&
        mapped->Read([&](const uint8_t* start) { UseMappedRanges(start, ranges, use); })) {
      ++meter.requests;
      return true;
    }
    ARROW_ASSIGN_OR_RAISE(const auto room, NewBuffer(longest));
    for (size_t i = 0; i < ranges.size(); ++i) {
      const int64_t read = opened.ReadAt(ranges[i].offset, ranges[i].length, room->mutable_data());
      if (read < 0) return FromErrno();
      ++meter.requests;
      if (read != ranges[i].length) return false;
      use(i, room->data());
    }
    return true;
  });
}

}  // namespace feedrail::internal
