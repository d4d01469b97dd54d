#pragma once

#include <memory>
#include <string>
#include <vector>

#include "feedrail/storage/listing.h"

namespace feedrail::internal::ipc {

/// As ListFiles, but where Hugging Face `datasets` saved a folder, its state.json gives the files
/// and their order. Its caches are passed over, and a folder of several splits is refused.
Result<FileList> ListArrowFiles(std::shared_ptr<const Storage> storage,
                                const std::vector<std::string>& patterns, ListOptions options,
                                const Cancellation& cancellation);

}  // namespace feedrail::internal::ipc
