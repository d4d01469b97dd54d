#include "feedrail/exec/runtime/concurrency_tuner.h"

#include <algorithm>

namespace feedrail::internal {

ConcurrencyTuner::ConcurrencyTuner(int cores) : cores_(cores), width_(std::clamp(cores, 2, 4)) {}

int ConcurrencyTuner::width() const {
  const std::scoped_lock lock(mutex_);
  return width_;
}

int ConcurrencyTuner::Observe(const BlockWork& work, bool saturated) {
  const std::scoped_lock lock(mutex_);
  if (work.rows == 0 || work.wall == 0) return width_;
  if (calls_to_ignore_ > 0) {
    --calls_to_ignore_;
    return width_;
  }
  sum_.wall += work.wall;
  sum_.cpu += work.cpu;
  sum_.core_wait += work.core_wait;
  sum_.rows += work.rows;
  saturated_calls_ += saturated ? 1 : 0;
  // A trial is judged on a whole round, as the first calls to end are the luckiest.
  if (++calls_ >= (fallback_width_ > 0 ? width_ : 2) && sum_.wall >= 2 * kMillisecond) {
    Decide();
    calls_ = saturated_calls_ = 0;
    sum_ = {};
  }
  return width_;
}

void ConcurrencyTuner::Decide() {
  const double rate = width_ * static_cast<double>(sum_.rows) / Seconds(sum_.wall);
  // On a crowded machine a function that computes gets little processor time, but is not asleep.
  const Nanos computing = sum_.cpu + std::min(sum_.core_wait, 4 * sum_.cpu);
  const double busy = static_cast<double>(computing) / static_cast<double>(sum_.wall);
  const bool saturated = 2 * saturated_calls_ >= calls_;
  // With threads to spare the rate is overstated. They do no harm asleep, but those that compute
  // would make the loop queue for the GIL.
  const bool unproven = !saturated && busy * width_ > 0.7;
  if (fallback_width_ > 0 && (rate < 1.4 * fallback_rate_ || unproven)) {
    width_ = std::exchange(fallback_width_, 0);
    backoff_ *= 4;
    calls_to_ignore_ = backoff_;
    return;
  }
  fallback_width_ = 0;
  const int most = std::max(kMostThreads, cores_);
  // Calls that mostly queue for cores or for a library's threads, as those of many streams do.
  const bool is_crowded = 5 * sum_.core_wait > 4 * sum_.wall;
  if (!saturated || is_crowded || busy * width_ > 0.7 * cores_ || width_ >= most) return;
  fallback_width_ = width_;
  fallback_rate_ = rate;
  calls_to_ignore_ = width_ - 1;  // They began at the old width.
  width_ = std::min(most, width_ * (busy * width_ < 0.25 ? 4 : 2));
}

}  // namespace feedrail::internal
