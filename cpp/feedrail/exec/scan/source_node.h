#pragma once

#include <optional>
#include <vector>

#include "feedrail/exec/runtime/executor.h"
#include "feedrail/exec/scan/split_feed.h"

namespace feedrail::internal {

/// How a shuffle further on wants a source's splits.
struct SplitOrder {
  std::optional<uint64_t> key;  ///< Permute them with this key, anew in each epoch.
  int interleave = 1;           ///< Take a block from each of this many in turn.
};

/// A source, and how it is to be read.
struct SourceSetup {
  SourceStep step;
  SplitOrder order;
  BlockShape shape;
  ExecutorPtr executor;
  bool fetches = true;
  /// The most rows that a split gives in its turn, where several are read at once.
  int64_t turn_rows = kEndless;
  /// Ranks' shares must be exact. Else they follow estimates, if counting would read the files.
  bool needs_counts = false;
};

/// Reads a source. The epoch's row sequence is its splits, in order or permuted, end to end.
class ReadingNode : public Node {
 public:
  explicit ReadingNode(SourceSetup setup) : setup_(std::move(setup)) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const final {
    return OpenThrough({}, setup_.fetches, cursor, context);
  }

  /// Whether that executor's operators may run in the tasks that read.
  virtual bool ReadsThrough(const Executor& executor) const {
    return setup_.executor.get() == &executor;
  }

  /// The splits, whole or not, that `cursor` has left.
  virtual int64_t CountParts(const CursorPtr& cursor) const = 0;

  /// Like Open, with ReadWork's `steps` and `fetches`.
  virtual Result<StreamPtr> OpenThrough(const std::vector<SegmentStep>& steps, bool fetches,
                                        const CursorPtr& cursor,
                                        const StreamContext& context) const = 0;

 protected:
  const SourceSetup& setup() const { return setup_; }

  Result<std::unique_ptr<SplitFeed>> StartReading(ReadWork work,
                                                  const StreamContext& context) const;

  /// The feed's blocks in no fixed order, and without resume points.
  StreamPtr AsTheyCome(std::unique_ptr<SplitFeed> feed, const StreamContext& context) const;

 private:
  SourceSetup setup_;
};

/// For an ordering that draws pieces.
NodePtr MakePieceNode(SourceSetup setup);

/// For ordering 1, whose states name the turns of whole blocks.
NodePtr MakeReleasedSourceNode(SourceSetup setup);

}  // namespace feedrail::internal
