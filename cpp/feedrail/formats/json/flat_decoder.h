#pragma once

#include <optional>

#include "feedrail/formats/text/format.h"

namespace feedrail::internal::json {

/// As Format::Decode, with the same values and faults as DecodeAny gives. Returns nothing, and
/// leaves the chunk as it was, unless the columns and all the rows are flat (see flat_scanner.h).
Result<std::optional<arrow::ArrayVector>> DecodeFlat(const text::Projection& projection,
                                                     text::Chunk& chunk);

}  // namespace feedrail::internal::json
