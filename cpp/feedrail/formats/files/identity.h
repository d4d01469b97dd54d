#pragma once

#include <cstdint>
#include <vector>

#include "feedrail/storage/storage.h"

namespace feedrail::internal {

/// For each file, a hash of the name by which train_test_split knows it: its path below the folder
/// or wildcard that was given, or its base name if it was named itself. Different files of one such
/// name get as many of the folders above as tell them apart. Users' test sets depend on it, so it
/// never changes.
std::vector<uint64_t> FileIdentities(const FileList& list);

}  // namespace feedrail::internal
