#pragma once

#include "feedrail/formats/parquet/layout.h"

namespace feedrail::internal::pq {

/// What the row groups' statistics and the partition folders tell about one of the dataset's
/// columns, split by split. Reads the footers that are not at hand; a damaged one tells nothing.
Result<std::vector<ValueRange>> ColumnStatistics(const Layout& layout, const arrow::Field& field,
                                                 const OpenContext& context);

}  // namespace feedrail::internal::pq
