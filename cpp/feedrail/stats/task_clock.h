#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "feedrail/core/timeline.h"
#include "feedrail/stats/library_threads.h"
#include "feedrail/stats/run_stats.h"

namespace feedrail::internal {

/// Times the operators that one task runs on one thread, one by one, however they nest.
class TaskClock {
 public:
  /// `queued_at` is when the task was submitted; the time since then goes to the operator that
  /// held this thread last, or to `op` on a fresh thread. 0 for work that never queued.
  TaskClock(RunStats& stats, int op, Nanos queued_at);
  ~TaskClock();
  TaskClock(const TaskClock&) = delete;
  TaskClock& operator=(const TaskClock&) = delete;

  /// The clock of the task that is running on this thread, or null.
  static TaskClock* Current();

  /// Charges the time while it lives to `op`, or to no one for kNoOperator. Does nothing outside
  /// a task.
  class Scope {
   public:
    explicit Scope(int op, Activity activity = Activity::kWork);
    /// Another activity of the operator that is running.
    explicit Scope(Activity activity);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    TaskClock* clock_;
    Span outer_;
  };

  int running() const { return current_.op; }

  void CountOutput(int op, int64_t rows, int64_t bytes);

  /// Adds processor time that was used for the running operator outside this thread.
  void AddCpu(Nanos cpu);

  /// Says that `storage` of the time so far charged to `op` was spent in storage calls.
  void SetStorage(int op, Nanos storage);

  /// The spans since the last call, which are also traced.
  Timeline TakeTimeline();

  /// Adds the work to the statistics, and returns its sum. With no `CountOutput` for an operator,
  /// its time counts but no block does.
  BlockWork Commit();

 private:
  void Switch(int op, Activity activity);
  BlockWork& WorkOf(int op);

  RunStats& stats_;
  TaskClock* outer_;
  Span current_;
  Nanos cpu_at_switch_ = 0;
  std::optional<WatchedCall> watched_;  ///< While a user's code works on this thread.
  Timeline timeline_;
  std::vector<BlockWork> work_;
};

}  // namespace feedrail::internal
