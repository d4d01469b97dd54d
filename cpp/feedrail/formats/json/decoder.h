#pragma once

#include <vector>

#include "feedrail/core/limits.h"
#include "feedrail/formats/json/raw_keys.h"
#include "feedrail/formats/text/format.h"

namespace feedrail::internal::json {

/// Fails with TypeError for a type that JSON cannot give.
Status CheckDecodable(const text::Column& column);

/// As Format::Decode, for columns and rows of any shape. The chunk has a row at least.
Result<std::vector<ArrayPtr>> DecodeAny(const text::Projection& projection, Ceiling nesting,
                                        text::Chunk& chunk, const RawKeys& raw = {});

}  // namespace feedrail::internal::json
