#pragma once

#include "feedrail/formats/format.h"

namespace feedrail::internal {

extern const FileFormat kNumPyFormat;

void Visit(Fields& field, NumPyOptions& x);

/// Each field of a structured type is a column. Nothing is unpickled.
Result<SourcePtr> OpenNumPy(FileListPtr files, const NumPyOptions& options,
                            const OpenContext& context);

}  // namespace feedrail::internal
