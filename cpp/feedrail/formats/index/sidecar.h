#pragma once

// A sidecar holds a file's index beside it, for all who read the file: that of "data/a.csv" is
// "data/_feedrail_index/.a.csv.index". Listings pass over both names.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "feedrail/core/status.h"

namespace feedrail::internal {

class Transfer;
struct FileEntry;

constexpr int64_t kLargestSidecar = int64_t{256} << 20;

/// By their kind.
using IndexEntries = std::map<std::string, std::string>;

/// `stamp` stands for the version of the file that the entries describe.
std::string EncodeSidecar(std::string_view stamp, const IndexEntries& entries);

/// Empty if the bytes are damaged or have another stamp.
IndexEntries DecodeSidecar(std::string_view bytes, std::string_view stamp);

/// The folder that would hold a file's sidecar.
std::string SidecarFolder(const std::string& path);

/// False also if that cannot be told.
bool HasSidecars(const Transfer& transfer, const std::string& folder);

/// Empty unless the file, as it is now, has a sound sidecar.
IndexEntries ReadSidecar(const Transfer& transfer, const FileEntry& file);

/// Adds to what the file's sidecar holds, and returns its size.
Result<int64_t> WriteSidecar(const Transfer& transfer, const FileEntry& file, IndexEntries entries);

}  // namespace feedrail::internal
