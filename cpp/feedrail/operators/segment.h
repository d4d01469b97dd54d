#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "feedrail/core/block.h"
#include "feedrail/operators/operator.h"
#include "feedrail/stats/run_stats.h"

namespace feedrail::internal {

/// An operator in its place in an executable plan.
struct SegmentStep {
  OperatorPtr op;
  int id = kNoOperator;
  /// Tells a function's random draws from those of the plan's other functions, and has the seed.
  uint64_t random_key = 0;
  /// The columns that are needed of its output, if pushdown leaves it with others too.
  std::optional<std::vector<std::string>> keep;
  /// Its input was cut to a row count that is meant for its output.
  bool count_is_promised = false;
  int64_t block_bytes = CurrentOrdering().block_bytes;  ///< What a block of its output aims for.
};

/// Rows on their way through a segment. `key` follows from the source position alone.
struct KeyedRows {
  BatchPtr rows;
  uint64_t key = 0;
};

struct SegmentContext {
  RunStats* stats = nullptr;
  const Cancellation* cancellation = nullptr;
  uint64_t epoch_key = 0;
  bool equal_counts = false;
  std::string path;                       ///< The input's file, for errors.
  std::function<Status(KeyedRows)> emit;  ///< Takes all the output but the last piece.
  int threads = 1;                        ///< How many blocks go through the segment at once.
  Limits limits;
  const OrderingPolicy* ordering = &CurrentOrdering();
};

/// Whether a function needs threads of its own: a class, or one with its own concurrency.
bool RunsAlone(const Operator& op);

/// Cuts consecutive per-block operators into the segments that run fused. A function that runs
/// alone shares its segment with native operators only.
std::vector<std::vector<SegmentStep>> Fuse(const std::vector<SegmentStep>& steps);

/// Runs fused operators over one block on the calling thread, and times each on the thread's
/// TaskClock. The result depends on the steps, the input and the epoch, and on nothing else.
Result<KeyedRows> RunSegment(std::span<const SegmentStep> steps, KeyedRows input,
                             const SegmentContext& context);

/// The error for a row count that changes under equal shards.
Status UnequalShards(const std::string& cause);

}  // namespace feedrail::internal
