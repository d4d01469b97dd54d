#pragma once

#include <memory>
#include <vector>

#include "feedrail/formats/index/row_index.h"
#include "feedrail/formats/text/row_reader.h"

namespace feedrail::internal::text {

/// Everything about a source that its readers need.
struct Reading {
  std::shared_ptr<const TextFiles> files;
  RowReader::BlockRule rule;
  SchemaPtr schema;
  /// For each of the schema's columns, its value in each file if folders give it; else null.
  std::vector<std::shared_ptr<const arrow::ScalarVector>> constants;
  Projection projection;  ///< The other columns, in the same order.
  bool skips_errors = false;
  /// The blocks that a reader decodes at a time, so that few splits still use many cores.
  int blocks_at_once = 1;
  std::shared_ptr<const RowIndex> index;  ///< Null unless OrderingPolicy::draws_pieces.
  std::string warning;                    ///< The sample's.
};

/// Holds the sample's warning, and the doubts about the columns that are read.
std::shared_ptr<RunState> NewWarnings(const Reading& reading);

/// Null if the range's file cannot be read and `context` tolerates that.
Result<std::unique_ptr<RowReader>> OpenRows(const Reading& reading, Range range,
                                            const ReadContext& context);

Result<std::unique_ptr<SplitReader>> OpenBlocks(std::shared_ptr<const Reading> reading, Range range,
                                                int64_t first_row, const ReadContext& context);

}  // namespace feedrail::internal::text
