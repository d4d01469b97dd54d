#pragma once

#include "feedrail/formats/format.h"

namespace feedrail::internal {

extern const FileFormat kArrowFormat;

void Visit(Fields& field, ArrowOptions& x);

/// Files and streams are told apart by their content.
Result<SourcePtr> OpenArrow(FileListPtr files, const ArrowOptions& options,
                            const OpenContext& context);

}  // namespace feedrail::internal
