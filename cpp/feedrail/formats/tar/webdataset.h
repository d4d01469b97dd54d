#pragma once

#include "feedrail/formats/format.h"

namespace feedrail::internal {

extern const FileFormat kWebDatasetFormat;

void Visit(Fields& field, WebDatasetOptions& x);

/// A split is a shard, unless more are asked for.
Result<SourcePtr> OpenWebDataset(FileListPtr files, const WebDatasetOptions& options,
                                 const OpenContext& context);

}  // namespace feedrail::internal
