#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/exec/remote/backend.h"
#include "feedrail/exec/remote/messages.h"
#include "feedrail/operators/segment.h"

namespace feedrail::internal {

/// A task is given about this much output, unless it reaches Cluster::TaskTime first.
constexpr int64_t kTaskBytes = int64_t{16} << 20;

/// Whether the output for one block can be of any size, so that its task must be able to pause.
bool Expands(const SegmentStep& step);

/// The cluster, as one run sees it. Cheap to copy, and thread-safe.
class Cluster {
 public:
  static Result<Cluster> Join(std::shared_ptr<Backend> backend, std::shared_ptr<Run> run);

  struct Call {
    TaskRequest request;  ///< Without the fields that follow from the run and the context.
    Task task;            ///< Without its name and its request.
    std::vector<SegmentStep> steps;
    ErrorPolicy read_errors;
  };

  struct Reply {
    TaskResult result;
    /// One for each output, without memory or resume points. The first has the task's timeline.
    std::vector<Block> blocks;
    Handle paused;
    Nanos work = 0;
    int64_t bytes = 0;
  };

  /// Runs a task, waits for it, and adds its work to the run's statistics.
  Result<Reply> Perform(Call call, const StreamContext& context) const;

  /// Makes a block, wherever its rows are, the call's next input.
  static Status AddInput(const Block& block, Call& call);

  /// A read-only view of a block's rows, or of more.
  Result<BatchPtr> Peek(const Block& block, Cancellation& cancellation) const;

  Backend& backend() const { return *backend_; }
  int cores() const { return capacity_.cores; }

  /// Two tasks for each core, so that one is queued when the other ends.
  int width() const { return 2 * capacity_.cores; }

  /// The work to give a task: enough to hide what it costs the one driver, which serves all cores,
  /// and little enough to leave no core idle for long at the end.
  Nanos TaskTime() const { return std::max(60, 8 * capacity_.cores) * kMillisecond; }

  /// The bytes that one stage may have under way or waiting.
  int64_t allowance() const;

  /// The bytes that each of so many tasks may return.
  int64_t ByteBudget(int tasks) const;

 private:
  Cluster(std::shared_ptr<Backend> backend, Capacity capacity, std::shared_ptr<Run> run)
      : backend_(std::move(backend)), capacity_(capacity), run_(std::move(run)) {}

  Timeline Record(const TaskResult& result, const Outcome& outcome, Nanos submitted) const;

  std::shared_ptr<Backend> backend_;
  Capacity capacity_;
  std::shared_ptr<Run> run_;
};

}  // namespace feedrail::internal
