#pragma once

// The options of a Dataset's methods. Every member has an initializer, so that compilers do not
// warn of those that a caller leaves out.

#include <arrow/type_fwd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace feedrail {

/// How much input may make a reader hold at once, after decompression. Input past a limit is
/// refused as bad data, with a message that names the limit. See docs/limits.md.
struct InputLimits {
  std::optional<int64_t> max_record_bytes = {};
  std::optional<int64_t> max_line_bytes = {};
  std::optional<int64_t> max_chunk_bytes = {};
  std::optional<int64_t> max_metadata_bytes = {};
  std::optional<int64_t> max_columns = {};
  std::optional<int64_t> max_nesting = {};
};

/// For a whole plan. What is not set keeps its value, which at first is that of FEEDRAIL_SEED,
/// FEEDRAIL_THREADS and so on. Only the seed can change a result, and the limits what is
/// refused or skipped.
struct Options {
  /// For functions, and for shuffles and mixes with no seed of their own. 0 by default.
  std::optional<uint64_t> seed = {};
  /// For reading and native work. By default this process's share of the cores.
  std::optional<int> threads = {};
  /// The bytes of all rows in flight. By default a quarter of this process's share of the memory.
  std::optional<int64_t> memory_limit = {};
  /// A folder that keeps remote bytes, up to `cache_limit` of them.
  std::optional<std::string> cache_dir = {};
  std::optional<int64_t> cache_limit = {};
  InputLimits limits = {};
  /// Hears of skips and the like, on the thread that asks for rows. By default they go to stderr.
  std::function<void(const std::string& message)> on_warning = {};
};

/// kSkip leaves out what failed, warns and counts, up to `max_errors` times in a run.
enum class OnError : uint8_t { kRaise, kSkip };

struct MapOptions {
  /// Shown in statistics as "map_batches(name)". A loader's state is tied to it.
  std::string name = "function";
  /// The rows in every call but the last. By default a whole block.
  std::optional<int64_t> batch_size = {};
  /// The result's columns, to which it is cast. Without it, Dataset::Schema has to run a block.
  std::shared_ptr<arrow::Schema> schema = {};
  /// The most calls at once; 1 is serial and in order. By default the engine chooses.
  std::optional<int> concurrency = {};
  OnError on_error = OnError::kRaise;
  int64_t max_errors = 100;
};

struct ShuffleOptions {
  std::optional<uint64_t> seed = {};
  /// How many rows are mixed at a time. By default about 128 MiB of them.
  std::optional<int64_t> window = {};
  /// In place of a window: mix within one storage chunk at a time.
  bool by_chunk = false;
};

/// kDrop and kPad give every rank the same number of rows, by leaving out or repeating fewer than
/// there are ranks. kKeep delivers every row once.
enum class Remainder : uint8_t { kDrop, kPad, kKeep };

struct ShardOptions {
  Remainder remainder = Remainder::kDrop;
  /// Each rank stops there, or wraps around to get there. Equal shards need it when a function
  /// changes the number of rows.
  std::optional<int64_t> rows_per_rank = {};
  /// Shares the rows out to this many streams, of which a rank takes every world_size-th in turn.
  /// Each step's rows are then the same at every world size that divides it.
  std::optional<int64_t> streams = {};
  /// Adds a boolean column of this name, which is false on repeated rows.
  std::optional<std::string> mask_column = {};
};

struct LoaderOptions {
  /// std::nullopt gives whole blocks.
  std::optional<int64_t> batch_size = 256;
  bool drop_last = false;
  /// How many batches are fetched ahead. By default the engine chooses.
  std::optional<int> prefetch_batches = {};
  /// False lets ready splits overtake slow ones. There is then no state in mid-epoch.
  bool preserve_order = true;
  /// The first epoch.
  int64_t epoch = 0;
};

}  // namespace feedrail
