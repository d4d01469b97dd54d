#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/exec/scan/scan.h"

namespace feedrail::internal {

/// A source in its place in an executable plan.
struct SourceStep {
  std::shared_ptr<const Scan> scan;
  int id = kNoOperator;
  ErrorPolicy errors;
  uint64_t position_key = 0;  ///< Tells its rows from those of the plan's other sources.
  uint64_t seed = 0;
  ScanVariant variant;  ///< What `scan` is of the plan's.
};

/// Rows [row, end) of a split.
struct SplitRange {
  int64_t split = 0;
  int64_t row = 0;
  int64_t end = kEndless;
};

/// Hands out the blocks of a sequence of parts, each a SplitRange, numbered from 0, as their
/// readers cut them. The blocks have no resume points. One thread at a time may call it; destroying
/// it cancels its work.
class SplitFeed {
 public:
  struct Taken {
    int64_t part = 0;
    std::optional<Block> block;  ///< Nothing at the part's end.
  };

  virtual ~SplitFeed() = default;

  /// Whether the blocks have been cut to ReadWork::shape already.
  virtual bool is_cut() const = 0;

  /// Waits for the next block of a part that has not ended.
  virtual Result<std::optional<Block>> Take(int64_t part) = 0;

  /// Waits for the next block of whichever part has one first; nothing once all have ended.
  virtual Result<std::optional<Taken>> TakeAny() = 0;
};

using NextRange = std::function<std::optional<SplitRange>()>;

/// What a source's node asks of an executor.
struct ReadWork {
  SourceStep step;
  NextRange next_range;
  int64_t parts = 0;  ///< How many ranges there will be.
  /// The consumer takes from this many unfinished parts in turn.
  int interleave = 1;
  BlockShape shape;
  int64_t first_rows = 0;  ///< Of the first part's first block; see Recutter.
  /// For a cluster to apply in the same task. None of them expands. With any, a block has its row
  /// count and its `results`, and no columns.
  std::vector<SegmentStep> steps;
  bool fetches = true;  ///< False if the rows may stay where they were read.
};

/// Reads ahead on the run's threads, within its memory limit. The readers share `shared`, or else a
/// new state of the source's.
std::unique_ptr<SplitFeed> ReadAhead(ReadWork work, const StreamContext& context,
                                     std::shared_ptr<RunState> shared = nullptr);

/// For a dry run: the same blocks without columns, from the source's counts.
std::unique_ptr<SplitFeed> CountOnly(ReadWork work, const StreamContext& context);

}  // namespace feedrail::internal
