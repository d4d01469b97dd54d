#pragma once

#include <string>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/partitions.h"

namespace feedrail::internal {

/// The rows of a batch that belong in one Hive-style folder, without the columns that name it.
struct PartitionRows {
  PartitionName name;
  BatchPtr rows;
};

/// Fails with SchemaError unless the columns exist, can name folders and leave another column.
Status CheckPartitionColumns(const arrow::Schema& schema, const std::vector<std::string>& columns);

/// Copies the rows apart by their values in `columns`, keeping their order within each part.
Result<std::vector<PartitionRows>> SplitByPartition(const BatchPtr& batch,
                                                    const std::vector<std::string>& columns);

}  // namespace feedrail::internal
