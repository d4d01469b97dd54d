#pragma once

#include "feedrail/formats/format.h"

namespace feedrail::internal {

extern const FileFormat kTokenFormat;

void Visit(Fields& field, TokenOptions& x);

/// A .bin is Megatron's if its .idx is among the files too.
Result<SourcePtr> OpenTokens(FileListPtr files, const TokenOptions& options,
                             const OpenContext& context);

}  // namespace feedrail::internal
