#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/source.h"
#include "feedrail/formats/tar/samples.h"

namespace feedrail::internal::tar {

constexpr const char* kKeyColumn = "__key__";
constexpr const char* kUrlColumn = "__url__";

/// What the readers of a source make of the samples.
struct Columns {
  SchemaPtr schema;  ///< Each field but the two above is named after a suffix.
  /// For each field, the share of a block's weight that its bytes are expected to be.
  std::vector<double> shares;
  int64_t sample_weight = 0;  ///< The mean.
  bool complete = false;      ///< A member without a column is an error.
  int64_t block_bytes = 0;    ///< The weight at which a block ends.
  Ceiling sample_bytes;       ///< Of the members that are read.
};

/// Without a split it gives no rows.
std::unique_ptr<SplitReader> ReadSamples(std::shared_ptr<const FileList> files,
                                         const std::optional<Split>& split,
                                         std::shared_ptr<const Columns> columns, int64_t first_row,
                                         const ReadContext& context);

}  // namespace feedrail::internal::tar
