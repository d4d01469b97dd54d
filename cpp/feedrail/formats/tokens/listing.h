#pragma once

#include <memory>
#include <string>
#include <vector>

#include "feedrail/storage/listing.h"

namespace feedrail::internal::tok {

/// The .idx of a path that ends in ".bin", and the other way round.
std::string PartnerOf(const std::string& path);

/// As ListFiles, but a pattern may also be the prefix of a .bin and an .idx, and either of those
/// brings the other. Each pair comes once for each time that the more frequent of the two was
/// listed. Of a folder it takes those and the .npy files, but for Megatron's caches.
Result<FileList> ListTokenFiles(std::shared_ptr<const Storage> storage,
                                const std::vector<std::string>& patterns, ListOptions options,
                                const Cancellation& cancellation);

}  // namespace feedrail::internal::tok
