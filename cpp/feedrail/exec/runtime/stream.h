#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/core/block.h"
#include "feedrail/core/gather.h"
#include "feedrail/exec/runtime/run.h"
#include "feedrail/exec/runtime/shard_assigner.h"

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

/// What Node::Count is to give.
enum class CountKind : uint8_t {
  kExact,
  kExpected,   ///< If nothing is skipped, and a sample has its mean size.
  kEstimated,  ///< In the sources' rows, as if every step kept them. It counts no file anew.
};

struct RowsToKeep;

struct StreamContext {
  std::shared_ptr<Run> run;
  std::shared_ptr<Cancellation> cancellation;
  /// Goes into every random draw: fixed by the epoch, the repetition and the branch of the plan.
  uint64_t epoch_key = 0;
  bool ordered = true;
  bool read_ahead = true;
  /// Ranks get equal shards, and each can work out where the others are from its own row count.
  /// Skipped rows are then made up, and any other change of a count is an error.
  bool equal_counts = false;
  bool is_foreseeable = false;  ///< The plan has equal counts on any two or more ranks.
  bool checks_counts = false;   ///< That error is raised although the counts may differ by chance.
  /// A dry run, by which ordering 1 finds a rank's cursor: blocks have their row counts and resume
  /// points but no columns, and nothing is read, run or recorded. The real run has the same rows in
  /// the same order, perhaps in more blocks.
  bool dry_run = false;
  bool marks_losses = false;  ///< A source is to set Block::lost.

  CountKind count = CountKind::kExact;
  bool may_scan = true;        ///< Whether Node::Count may read files.
  bool counts_shares = false;  ///< Also those of a source that is shared out by estimates.

  ShardAssigner place;    ///< The rank, or the stream, whose rows these are.
  int64_t ranks = 0;      ///< The real ones, for a limit of each. 0 where the assigner tells.
  int64_t wraps = 0;      ///< How often the rank has begun its share again.
  int64_t sharers = 1;    ///< Streams like this one that are open at once, and divide the memory.
  int64_t weighting = 0;  ///< Which of their schedules mixes follow. See MixHistory.
  int last_mix = kNoOperator;        ///< See LastMixOf.
  std::shared_ptr<RowsToKeep> kept;  ///< Set while a chunk is made again for a part of its rows.
  /// With the run's settings, these let a cluster's worker compile the same plan.
  Purpose purpose = Purpose::kRows;
  uint64_t plan_fingerprint = 0;

  const OrderingPolicy& ordering() const { return *run->settings.ordering; }

  /// `epoch_key` for the user's code, which draws anew when a rank wraps around.
  uint64_t DrawKey() const;
};

/// The sizes of block that the operators further on want.
struct BlockShape {
  int64_t multiple = 1;  ///< Of rows, so that functions get whole batches.
  int64_t most_rows = std::numeric_limits<int64_t>::max();
  int64_t grid = 0;  ///< A block ends at each multiple of this row number, unless it is 0.

  /// The rows from number `row` up to the next line of the grid.
  int64_t ToGridLine(int64_t row) const { return grid > 0 ? grid - row % grid : kFarthest; }

  /// The largest allowed size up to `rows`; never less than `multiple`.
  int64_t Fit(int64_t rows) const {
    return std::max(multiple, std::min(rows, most_rows) / multiple * multiple);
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

/// Where a row lies in a stream.
struct Spot {
  /// Of `rows` rows around it, which begin and end where blocks do. None if the stream ends before
  /// the row: `offset` is then the number of rows that it has.
  ResumePoint resume_point;
  int64_t rows = 0;
  int64_t offset = 0;
  /// The rows of its split that come directly before it, and from it on, if blocks keep their
  /// origins.
  int64_t split_before = 0;
  int64_t split_after = 0;

  static Spot PastEnd(int64_t rows) { return {.offset = rows}; }
  bool is_past_end() const { return rows == 0; }

  /// Leaves at most `before` rows before the row, and `after` from it on.
  void Clip(int64_t before, int64_t after);

  /// Has `wrap(cursor, rows)` make each cursor, given the rows from the found one up to there.
  template <typename Wrap>
  void WrapCursors(const Wrap& wrap) {
    resume_point = ResumePoint([inner = resume_point, at = offset, wrap](int64_t consumed) {
      return wrap(inner.After(consumed), consumed - at);
    });
  }
};

/// A cursor that has been moved on by `rows` rows.
struct Advanced {
  CursorPtr cursor;
  int64_t rows = 0;
};

/// A step of an executable plan. Thread-safe, and good for any number of runs.
///
/// Sharding and resuming are both said in cursors. Sharding reshards the cursor of the whole
/// stream; resuming on another number of ranks reshards the cursors at which the former ranks
/// stopped.
class Node : public std::enable_shared_from_this<Node> {
 public:
  virtual ~Node() = default;

  virtual Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const = 0;

  /// The share of each of the assigner's wanted ranks in all the rows that `cursors` have left.
  /// There may be no cursors.
  virtual Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                                  const StreamContext& context) const = 0;

  /// Finds the row with this number among those that `cursor` has left, by arithmetic on counts.
  /// Fails with NotImplemented where only the data can tell, which is never so with equal counts.
  virtual Result<Spot> Find(const CursorPtr& cursor, int64_t row,
                            const StreamContext& context) const;

  /// The rows that `cursor` has left, kUnknownCount or kEndless.
  virtual Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const = 0;

  /// Whether a cursor from a stored state has this node's layout, so that the above may be given
  /// it.
  virtual bool Accepts(const Cursor& cursor) const = 0;

  bool Accepts(const CursorPtr& cursor) const { return !cursor || Accepts(*cursor); }

  /// Reshard for one rank.
  Result<CursorPtr> ShareOf(const Cursors& cursors, ShardAssigner& assigner,
                            const StreamContext& context) const;

  /// Moves on by `rows` rows, or by as many as there are.
  Result<Advanced> Advance(const CursorPtr& cursor, int64_t rows,
                           const StreamContext& context) const;

  /// The rows that `cursor` has left, but no more than `most`, so that no others are counted.
  Result<int64_t> CountUpTo(const CursorPtr& cursor, int64_t most,
                            const StreamContext& context) const;

 protected:
  template <typename Derived>
  std::shared_ptr<const Derived> Self() const {
    return std::static_pointer_cast<const Derived>(shared_from_this());
  }
};

using NodePtr = std::shared_ptr<const Node>;

/// What Node::Find fails with.
inline Status OnlyDataTells() {
  return Status::NotImplemented("only running can find a row here.");
}

/// Node::Count of the kind kEstimated.
Result<int64_t> EstimateLeft(const Node& node, const CursorPtr& cursor, StreamContext context);

/// Fails, with the limit that it needs, if the first `done` of `all` inputs that are read side by
/// side already hold far more than the run's limit. `what` names them. It judges only the start
/// of a run, when they hold nothing that they could do without.
Status CheckInputsFit(const StreamContext& context, int64_t done, int64_t all,
                      std::string_view what,
                      std::string_view remedy = "fewer of them, or smaller shuffle windows");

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

/// The picked rows of blocks that are here, held to the keeper's schema.
Result<BatchPtr> GatherBlocks(const std::vector<Block>& blocks, std::span<const RowRef> picks,
                              SchemaKeeper& keeper);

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
