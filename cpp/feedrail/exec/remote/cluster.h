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

/// An executable plan's tie to the workers, which compile the same plan for themselves.
struct Remote {
  std::shared_ptr<Backend> backend;
  Purpose purpose = Purpose::kRows;
  uint64_t plan_fingerprint = 0;
};

/// A task is given about this much output, unless it reaches Cluster::TaskTime first.
constexpr int64_t kTaskBytes = int64_t{16} << 20;

/// Whether the output for one block can be of any size, so that its task must be able to pause.
bool Expands(const SegmentStep& step);

/// The cluster, as one run sees it. Cheap to copy, and thread-safe.
class Cluster {
 public:
  static Result<Cluster> Join(const Remote& remote, std::shared_ptr<Run> run);

  struct Request {
    TaskRequest order;  ///< Without the fields that follow from the run and the context.
    Task task;          ///< Without its name and its order.
    std::vector<SegmentStep> steps;
    ErrorPolicy read_errors;
  };

  struct Reply {
    TaskResult answer;
    /// One for each output, without memory or marks. The first has the task's timeline.
    std::vector<Block> blocks;
    Handle paused;
    Nanos work = 0;
    int64_t bytes = 0;
  };

  /// Runs a task, waits for it, and adds its work to the run's statistics.
  Result<Reply> Perform(Request request, const StreamContext& context) const;

  /// Makes a block, wherever its rows are, the request's next input.
  static Status AddInput(const Block& block, Request& request);

  /// A read-only view of a block's rows, or of more.
  Result<BatchPtr> Peek(const Block& block, Cancellation& cancellation) const;

  Backend& backend() const { return *remote_.backend; }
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
  Cluster(Remote remote, Capacity capacity, std::shared_ptr<Run> run)
      : remote_(std::move(remote)), capacity_(capacity), run_(std::move(run)) {}

  Timeline Record(const TaskResult& answer, const Outcome& outcome, Nanos submitted) const;

  Remote remote_;
  Capacity capacity_;
  std::shared_ptr<Run> run_;
};

}  // namespace feedrail::internal
