#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/operators/segment.h"

namespace feedrail::internal {

struct Distribution;
struct ReadWork;
class Sink;
class SplitFeed;
class StagedFolder;

struct TransformWork {
  NodePtr input;
  std::vector<SegmentStep> steps;
  int threads = 1;
  bool fetches = true;  ///< False if the next step can take rows that stay where they were made.
};

/// Makes the input's blocks ready to be transformed, before any of their results are looked at.
using OpenChunks = std::function<StreamPtr(StreamPtr)>;

/// Streams the steps' output for the input's blocks from `state` on, in order.
using Transformer = std::function<Result<StreamPtr>(
    const CursorPtr& state, const OpenChunks& open_chunks, const StreamContext& context)>;

/// Does the work on blocks, on this process's threads or on a cluster. The nodes decide which rows
/// come when and keep every cursor, so order and states are the same on both. Thread-safe.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Whether files are written by other processes.
  virtual bool is_remote() const = 0;

  virtual Result<std::unique_ptr<SplitFeed>> Read(ReadWork work,
                                                  const StreamContext& context) const = 0;

  /// Called once for each node, so the result may learn from epoch to epoch.
  virtual Transformer PrepareTransform(TransformWork work) const = 0;

  /// Writes the rows as files, and adds them to `folder`.
  virtual Status Write(Distribution rows, const std::shared_ptr<const Sink>& sink,
                       const std::shared_ptr<StagedFolder>& folder,
                       const StreamContext& context) const = 0;
};

using ExecutorPtr = std::shared_ptr<const Executor>;

}  // namespace feedrail::internal
