#pragma once

#include <memory>

#include "feedrail/formats/text/format.h"
#include "feedrail/formats/text/text.h"

namespace feedrail::internal::text {

/// The rows of text files in any format. Hive-style folders become columns.
Result<SourcePtr> OpenText(FileListPtr files, std::shared_ptr<const Format> format,
                           const Typing& options, const OpenContext& context);

}  // namespace feedrail::internal::text
