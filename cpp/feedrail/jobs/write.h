#pragma once

#include <memory>
#include <string>
#include <vector>

#include "feedrail/formats/sink.h"
#include "feedrail/jobs/drain.h"
#include "feedrail/storage/staged_folder.h"

namespace feedrail::internal {

struct WriteOptions {
  std::shared_ptr<const Storage> storage;
  std::string folder;
  WriteMode mode = WriteMode::kError;
  /// Their values name Hive-style folders, and are left out of the files.
  std::vector<std::string> partition_columns;
  /// A file's size on disk to aim for, and its most rows; 0 for no bound. With neither, a file is
  /// closed once it has 32 MiB of rows as they are in memory.
  int64_t target_file_bytes = 0;
  int64_t most_file_rows = 0;
};

/// Writes the plan's rows as files whose sorted order is the rows' order, several at a time, and
/// publishes them when all are complete. If the user chose the splits, each becomes a file.
Status Write(Job job, const std::shared_ptr<const Sink>& sink, const WriteOptions& options);

}  // namespace feedrail::internal
