#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/exec/write/file_writers.h"

namespace feedrail::internal {

/// Rows to write, and how they are to be cut into files.
struct Distribution {
  std::function<Result<std::optional<Block>>()> next;  ///< Gives blocks with rows.
  SchemaPtr schema;                                    ///< Null if unknown.
  std::function<SchemaPtr()> empty_schema;             ///< For the one file of no rows.
  int op = kNoOperator;

  // See WriteOptions.
  std::vector<std::string> partition_columns;
  int64_t target_file_bytes = 0;
  int64_t most_file_rows = 0;
  /// What a row of the block takes in a file. Called only with a target.
  std::function<Result<double>(const Block&)> forecast;

  /// With neither bound, a file ends with its split if `by_split`, and else at `usual_bytes` of
  /// rows in memory.
  bool by_split = false;
  int64_t usual_bytes = int64_t{32} << 20;
  int64_t most_bytes = kEndless;  ///< Of rows in memory; ends a file whatever else is asked.
};

/// Decides which rows go into which file, and waits until all are written.
Status Distribute(const Distribution& rows, Run& run, FileWriters& writers);

}  // namespace feedrail::internal
