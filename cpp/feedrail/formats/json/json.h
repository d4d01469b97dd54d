#pragma once

#include "feedrail/formats/format.h"
#include "feedrail/formats/text/text.h"
#include "feedrail/options/writers.h"

namespace feedrail::internal {

extern const FileFormat kJsonFormat;

void Visit(Fields& field, JsonOptions& x);

/// A row for each object in JSON Lines, in a top-level array, or in a sequence of objects.
Result<SourcePtr> OpenJson(FileListPtr files, const JsonOptions& options,
                           const OpenContext& context);

/// Writes JSON Lines.
Result<SinkPtr> MakeJsonSink(const JsonWriteOptions& options);

}  // namespace feedrail::internal
