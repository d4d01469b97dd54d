#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/formats/source.h"

namespace feedrail::internal {

/// What lowering makes of a source, said so that a cluster's worker can make the same.
struct SourceVariant {
  int64_t split_rows = kEndless;  ///< For Source::Refine.
  bool is_shuffled = false;       ///< By Source::ShuffleSplits, with this key:
  uint64_t shuffle_key = 0;

  auto operator<=>(const SourceVariant&) const = default;
};

/// A source in its place in an executable plan.
struct SourceStep {
  SourcePtr source;
  int id = kNoOperator;
  ErrorPolicy errors;
  uint64_t position_key = 0;  ///< Tells its rows from those of the plan's other sources.
  uint64_t seed = 0;
  SourceVariant variant;  ///< What `source` is of the plan's.
};

/// Rows [row, end) of a split.
struct SplitRange {
  int64_t split = 0;
  int64_t row = 0;
  int64_t end = kEndless;
};

/// Hands out the blocks of a sequence of split parts, numbered from 0, as their readers cut them.
/// The blocks have no marks. One thread at a time may call it; destroying it cancels its work.
class SplitFeed {
 public:
  struct Taken {
    int64_t part = 0;
    std::optional<Block> block;  ///< Nothing at the part's end.
  };

  virtual ~SplitFeed() = default;

  /// Waits for the next block of a part that has not ended.
  virtual Result<std::optional<Block>> Take(int64_t part) = 0;

  /// Waits for the next block of whichever part has one first; nothing once all have ended.
  virtual Result<std::optional<Taken>> TakeAny() = 0;
};

using NextRange = std::function<std::optional<SplitRange>()>;

/// Reads ahead on the run's threads, within its memory limit. The consumer takes from the first
/// `lanes` unfinished parts in turn. The readers share `shared`, or else a new state of the
/// source's.
std::unique_ptr<SplitFeed> ReadAhead(SourceStep step, NextRange next_part, int lanes,
                                     const StreamContext& context,
                                     std::shared_ptr<RunState> shared = nullptr);

/// For a dry run: the same blocks without columns, from the source's counts.
std::unique_ptr<SplitFeed> CountOnly(SourceStep step, NextRange next_part,
                                     const StreamContext& context);

/// The context for Source::CountBlocks. It reports no skips, since reading will.
ReadContext CountingContext(const Cancellation& cancellation, const ErrorPolicy& errors,
                            std::shared_ptr<IoSession> session);

}  // namespace feedrail::internal
