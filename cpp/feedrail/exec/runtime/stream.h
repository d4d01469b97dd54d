#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/core/block.h"
#include "feedrail/exec/runtime/run.h"

namespace feedrail::internal {

/// Blocks in order. One thread at a time may use a stream; destroying it cancels its work.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Waits for the next block; nothing at the end. After the end or a failure it is not called
  /// again. Fails with Cancelled once the context's signal is set.
  virtual Result<std::optional<Block>> Next() = 0;
};

using StreamPtr = std::unique_ptr<Stream>;

/// What a plan is compiled for. To be counted it needs no columns, and to be written its rows may
/// stay on a cluster.
enum class Purpose : uint8_t { kRows, kCount, kWrite };

struct StreamContext {
  std::shared_ptr<Run> run;
  std::shared_ptr<Cancellation> cancellation;
  /// Goes into every random draw: fixed by the epoch, the repetition and the branch of the plan.
  uint64_t epoch_key = 0;
  bool ordered = true;
  bool read_ahead = true;
  /// Ranks get equal shards, and each can work out where the others are from its own row count.
  /// Anything that would make a count unforeseeable is then an error.
  bool equal_counts = false;
  /// A dry run: blocks have their row counts and resume points but no columns, and nothing is read,
  /// run or recorded. The real run has the same rows in the same order, perhaps in more blocks.
  bool dry_run = false;
  bool may_scan = true;  ///< Whether Node::Count may read files.
  /// With the run's settings, these let a cluster's worker compile the same plan.
  Purpose purpose = Purpose::kRows;
  uint64_t plan_fingerprint = 0;
};

/// The sizes of block that the operators further on want.
struct BlockShape {
  int64_t multiple = 1;  ///< Of rows, so that functions get whole batches.
  int64_t most_rows = std::numeric_limits<int64_t>::max();

  /// The largest allowed size up to `rows`; never less than `multiple`.
  int64_t Fit(int64_t rows) const {
    return std::max(multiple, std::min(rows, most_rows) / multiple * multiple);
  }
};

/// No count in a true cursor comes near it, and sums of a few such do not overflow.
constexpr int64_t kFarthest = int64_t{1} << 60;

constexpr bool IsCount(int64_t value) { return 0 <= value && value <= kFarthest; }

/// Shares rows out among ranks, so that over any number of calls the ranks' totals differ by one at
/// most. Each call gives a rank one contiguous range.
struct ShardAssigner {
  struct Share {
    int64_t begin = 0;
    int64_t end = 0;
  };

  int64_t rank = 0;
  int64_t world = 1;
  int64_t turn = 0;  ///< The rank that gets the next odd row.

  auto fields() { return std::tie(rank, world, turn); }

  bool is_valid() const {
    return 0 <= std::min(rank, turn) && std::max(rank, turn) < world && world <= kFarthest;
  }

  /// This rank's part of [0, rows).
  Share Assign(int64_t rows) {
    const int64_t odd = rows % world;
    const auto start = [&](int64_t of) {
      return of * (rows / world) + std::clamp<int64_t>(of - turn, 0, odd) +
             std::clamp<int64_t>(turn + odd - world, 0, of);
    };
    const Share share{start(rank), start(rank + 1)};
    turn = (turn + odd) % world;
    return share;
  }
};

constexpr int64_t kUnknownCount = -1;
constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();

constexpr int64_t AddCounts(int64_t a, int64_t b) {
  if (a == kEndless || b == kEndless) return kEndless;
  if (a == kUnknownCount || b == kUnknownCount) return kUnknownCount;
  return a > kEndless - b ? kEndless : a + b;
}

using Cursors = std::vector<CursorPtr>;

/// A step of an executable plan. Thread-safe, and good for any number of runs.
///
/// Sharding and resuming are both said in cursors. Sharding reshards the cursor of the whole
/// stream; resuming on another number of ranks reshards the cursors at which the former ranks
/// stopped.
class Node : public std::enable_shared_from_this<Node> {
 public:
  virtual ~Node() = default;

  virtual Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const = 0;

  /// The assigner's rank's share of all the rows that `cursors` have left. There may be no cursors.
  virtual Result<CursorPtr> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                                    const StreamContext& context) const = 0;

  /// The rows that `cursor` has left, kUnknownCount or kEndless.
  virtual Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const = 0;

  /// Whether a cursor from a stored state has this node's layout, so that the above may be given
  /// it.
  virtual bool Accepts(const Cursor& cursor) const = 0;

  bool Accepts(const CursorPtr& cursor) const { return !cursor || Accepts(*cursor); }

 protected:
  template <typename Derived>
  std::shared_ptr<const Derived> Self() const {
    return std::static_pointer_cast<const Derived>(shared_from_this());
  }
};

using NodePtr = std::shared_ptr<const Node>;

/// Reads a stream by rows, and keeps the account of what its reader had to wait for.
class Input {
 public:
  /// Waits go to operator `op` when a block does not say otherwise. `cursor` is where `stream`
  /// was opened.
  Input(StreamPtr stream, CursorPtr cursor, int op)
      : stream_(std::move(stream)), cursor_(std::move(cursor)), op_(op) {}

  /// Up to `rows` rows, at least one, from one block; nothing at the end.
  Result<std::optional<Block>> Take(int64_t rows, Timeline& waits);

  /// The next rows, left in place; null at the end.
  Result<const Block*> Peek(Timeline& waits);

  /// The stream's position behind the rows taken so far.
  CursorPtr cursor() const { return taken_ > 0 ? resume_point_.After(taken_) : cursor_; }

  /// The columns of the last block without rows that had any.
  const SchemaPtr& empty_schema() const { return empty_schema_; }
  int64_t blocks() const { return blocks_; }

 private:
  StreamPtr stream_;
  CursorPtr cursor_;
  int op_;
  Block pending_;
  ResumePoint resume_point_;
  int64_t taken_ = 0;
  int64_t blocks_ = 0;
  SchemaPtr empty_schema_;
};

/// Holds a block to the keeper's schema, wherever its rows are.
Status Admit(SchemaKeeper& keeper, Block& block);

/// Counts a block that passes through stream operator `op` without being worked on.
void CountPassing(const StreamContext& context, int op, const Block& block);

/// The context for input `index` of several, or for repetition `index`.
StreamContext Branch(const StreamContext& context, int64_t index);

/// The member `input` of each of the cursors, which are of the type `Typed`.
template <typename Typed>
Cursors InputsOf(const Cursors& cursors) {
  Cursors inputs;
  for (const CursorPtr& cursor : cursors) inputs.push_back(DecodeCursor<Typed>(cursor).input);
  return inputs;
}

}  // namespace feedrail::internal
