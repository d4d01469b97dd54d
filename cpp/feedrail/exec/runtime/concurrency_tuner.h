#pragma once

#include <cstdint>
#include <mutex>

#include "feedrail/stats/run_stats.h"

namespace feedrail::internal {

/// Chooses how many calls of a plain function run at once. While the function keeps its consumer
/// waiting and leaves cores idle, it tries more threads, and keeps them only if throughput rose.
/// Throughput is threads over time per row, which needs no steady state to measure. Thread-safe.
class ConcurrencyTuner {
 public:
  static constexpr int kMostThreads = 64;

  explicit ConcurrencyTuner(int cores);

  int width() const;

  /// Takes a finished call's work and input rows. Returns the width from now on.
  int Observe(const BlockWork& work, bool saturated);

 private:
  void Decide();

  const int cores_;
  mutable std::mutex mutex_;
  int width_;
  int fallback_width_ = 0;  ///< Not 0 during a trial.
  double fallback_rate_ = 0;
  int64_t calls_to_ignore_ = 0;
  int64_t backoff_ = 8;
  int64_t calls_ = 0;
  int64_t saturated_calls_ = 0;
  BlockWork sum_;
};

}  // namespace feedrail::internal
