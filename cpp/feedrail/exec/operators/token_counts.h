#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <vector>

namespace feedrail::internal {

/// The tokens in each row: the values of `input_ids`, or else of the first list of integers, less
/// those that `segment_ids` marks as padding. Empty if there is no such column.
std::vector<uint32_t> CountTokens(const arrow::RecordBatch& rows);

}  // namespace feedrail::internal
