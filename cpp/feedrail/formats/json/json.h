#pragma once

#include <string>

#include "feedrail/formats/sink.h"
#include "feedrail/formats/text/printer.h"
#include "feedrail/formats/text/text.h"

namespace feedrail::internal {

/// A row for each object in JSON Lines, in a top-level array, or in a sequence of objects.
Result<SourcePtr> OpenJson(std::shared_ptr<const FileList> files, const TextOptions& options,
                           const OpenContext& context);

/// JSON Lines. `compression` is "gzip", "zstd", "bz2", "lz4" or empty.
Result<std::shared_ptr<const Sink>> MakeJsonSink(
    const std::string& compression, text::NonFinite non_finite = text::NonFinite::kRaise);

}  // namespace feedrail::internal
