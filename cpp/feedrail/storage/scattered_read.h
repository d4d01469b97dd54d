#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "feedrail/storage/mapped_file.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal {

class Descriptor;

/// Opens a file on disk for `read`, which tells whether it found all the bytes that it wanted.
/// Fails if the file is not the version that was listed.
Status ReadUnchanged(const Storage& storage, const FileEntry& listed, IoMeter& meter,
                     const std::function<Result<bool>(const Descriptor&)>& read);

/// Reads `bytes` bytes at each of the offsets, end to end, from a listed file of a storage that
/// `is_disk`. It fails as a file from Storage::Open does, but checks the version once for all the
/// reads, which halves the system calls for small ones. `mapped` is the same file, or null.
Status ReadScattered(const Storage& storage, const FileEntry& file, const MappedFile* mapped,
                     std::span<const int64_t> offsets, int64_t bytes, uint8_t* out, IoMeter& meter);

}  // namespace feedrail::internal
