#pragma once

// What the driver and a worker say to each other. Both run the same version of Feedrail, so the
// encoding is no stored format. Times are durations, since their clocks need not agree.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/exec/scan/split_feed.h"
#include "feedrail/stats/report.h"

namespace feedrail::internal {

struct TaskRequest {
  struct Range {
    SplitRange range;
    int64_t first_rows = 0;  ///< See Recutter.
  };
  /// Rows [first_row, first_row + rows) of the packed rows of the same number.
  struct Input {
    int64_t first_row = 0;
    int64_t rows = 0;
    SchemaPtr schema;  ///< To conform them to; may be null.
    uint64_t key = 0;
    std::string path;
    bool is_continued = false;  ///< The next input is more of the same block.
  };
  struct Read {
    int op = kNoOperator;  ///< kNoOperator if the task has inputs instead.
    uint64_t fingerprint = 0;
    ScanVariant variant;
    BlockShape shape;
    std::vector<Range> parts;
  };
  struct Write {
    int op = kNoOperator;
    SchemaPtr schema;
    std::string folder;
    std::string staging;  ///< Empty where files are written in place.
    std::string stem;     ///< Of the files' names.
    std::vector<std::string> partition_columns;
    int64_t target_file_bytes = 0;
    int64_t most_file_rows = 0;
  };

  Purpose purpose = Purpose::kRows;
  uint64_t plan_fingerprint = 0;
  uint64_t seed = 0;
  CacheOptions cache;
  Limits limits;
  int ordering = 0;  ///< Its version.
  uint64_t epoch_key = 0;
  int64_t wraps = 0;
  bool equal_counts = false;

  /// The worker stops at the first chance after this many bytes of output. That depends on the
  /// bytes alone, so that a task which runs again returns the same.
  int64_t byte_budget = 0;
  bool may_pause = false;

  Read read;
  std::vector<Input> inputs;
  std::vector<int> steps;
  int64_t block_bytes = 0;  ///< What a block of their output aims for.
  int64_t pieces_done = 0;  ///< Of the first input, by an earlier task.
  Write write;
};

struct TaskResult {
  /// Describes the packed rows of the same number.
  struct Output {
    uint64_t key = 0;
    int64_t rows = 0;
    int64_t bytes = 0;
    SchemaPtr schema;
    bool is_last = true;  ///< Of the output for its block.
  };
  /// A block that was read. Its outputs follow those of the block before.
  struct Cut {
    int64_t part = 0;  ///< Among the request's.
    Position position;
    int64_t rows = 0;
    bool ends_split = false;
  };
  struct Skip {
    int op = kNoOperator;
    Status error;
    std::string what;
  };
  struct File {
    std::string name;
    std::string path;
  };
  struct Work {
    int op = kNoOperator;
    Summary wall;
    Summary cpu;
    Summary rows;
    Summary bytes;
    Nanos storage = 0;
    Nanos core_wait = 0;
  };

  std::vector<Output> outputs;
  std::vector<Cut> cuts;
  int64_t parts_done = 0;
  std::vector<File> files;
  Status status;  ///< What went wrong after these outputs.

  std::vector<Skip> skips;
  std::vector<std::string> warnings;  ///< See RunState.
  std::string findings;               ///< See JointCheck.
  std::vector<Work> work;
  IoReport io;

  /// Equal for results whose outputs can stand in for each other.
  uint64_t Layout() const;
};

std::string Encode(TaskRequest request);
Result<TaskRequest> DecodeRequest(std::string_view bytes);

/// Errors with details that only the back end can carry travel beside the bytes, in `errors`.
std::string Encode(TaskResult result, std::vector<Status>& errors);
Result<TaskResult> DecodeResult(std::string_view bytes, const std::vector<Status>& errors);

}  // namespace feedrail::internal
