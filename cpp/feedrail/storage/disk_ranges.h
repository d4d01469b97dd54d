#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "feedrail/storage/mapped_file.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal {

struct DiskRange {
  int64_t offset = 0;
  int64_t length = 0;
};

/// As ReadScattered, for ranges of any length that are converted and not just copied. They lie
/// within the file's listed size. `use` gets each one's number and bytes, perhaps twice, and must
/// own nothing (see MappedFile::Read). What it made of them is void after a failure.
Status VisitDiskRanges(const Storage& storage, const FileEntry& file, const MappedFile* mapped,
                       std::span<const DiskRange> ranges,
                       const std::function<void(size_t, const uint8_t*)>& use, IoMeter& meter);

}  // namespace feedrail::internal
