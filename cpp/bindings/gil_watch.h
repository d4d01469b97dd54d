#pragma once

#include <memory>
#include <thread>

#include "bindings/gil.h"
#include "feedrail/stats/run_stats.h"

namespace feedrail::internal {

/// Finds out how busy the GIL is while a Python thread waits for a run.
///
/// Such a thread has to come back for the GIL now and then anyway, to look for Ctrl-C. Doing that
/// at random moments of its waiting, and noting whether the GIL was free, samples it without
/// another thread and without interrupting the training step.
class GilWatch {
 public:
  /// Calls `wait(patience)` without the GIL, and returns whether that says the wait is over. The
  /// patience is some milliseconds at most. `stats` may be null.
  template <typename Wait>
  bool Await(const std::shared_ptr<RunStats>& stats, const Wait& wait) {
    bool over = false;
    EndStep();
    {
      const NoGil unlocked;
      const Nanos begin = Now();
      over = wait(left_);
      asked_at_ = Now();
      left_ -= asked_at_ - begin;
      if (!over) switches_ = VoluntarySwitches();
    }
    // When the wait ends by itself, the moment is not a random one.
    if (!over && stats) Record(*stats);
    if (left_ <= 0) left_ = NextInterval();
    BeginStep();
    return over;
  }

  /// Call it with the GIL held, after a batch that needed no wait. Python code that works ahead can
  /// slow the step so much that the loop never waits. So while such code keeps a core busy, this
  /// takes a look now and then, ever more rarely, by waiting for a moment on purpose.
  void Glance(RunStats& stats) {
    if (Now() >= next_glance_) TakeGlance(stats);
  }

 private:
  static constexpr Nanos kMeanInterval = 10 * kMillisecond;

  static int64_t VoluntarySwitches();
  void TakeGlance(RunStats& stats);
  Nanos NextInterval() const;
  void Record(RunStats& stats);

  /// Between these the loop runs its own code, and may take batches that are ready.
  void BeginStep();
  void EndStep();

  struct Step {
    std::thread::id thread;
    Nanos begin = 0;
    int64_t switches = 0;
  };

  Step step_;
  GilReport unrecorded_;
  Nanos left_ = kMeanInterval;
  Nanos glance_interval_ = 4 * kMeanInterval;
  Nanos next_glance_ = Now() + glance_interval_;
  Nanos asked_at_ = 0;
  int64_t switches_ = 0;
};

}  // namespace feedrail::internal
