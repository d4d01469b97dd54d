#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "feedrail/core/status.h"

namespace feedrail::internal {

/// A loop over [0, count) whose iterations any thread may take. Its outcome is the failure with
/// the lowest index, so it does not depend on timing.
class SharedLoop {
 public:
  /// `work` must live until Finish returns.
  SharedLoop(int64_t count, const std::function<Status(int64_t)>& work)
      : work_(work), end_(count) {}

  /// Runs iterations until none is left. Harmless after Finish.
  void Help();

  /// Helps, then waits for the iterations that others took.
  Status Finish();

 private:
  const std::function<Status(int64_t)>& work_;
  std::mutex mutex_;
  std::condition_variable idle_;
  int64_t next_ = 0;
  int64_t end_;
  int active_ = 0;
  Status failure_;
};

/// Runs such a loop on up to `threads` threads, the caller's among them. For work before a run
/// starts: footers, samples and counts.
Status ParallelFor(int64_t count, int threads, const std::function<Status(int64_t)>& work);

/// Has `work(i, part)` fill a Part for each index, as ParallelFor does, and gives the parts to
/// `merge(i, part)` in order, on the calling thread. Only a few for each thread exist at a time.
template <typename Part, typename Work, typename Merge>
Status ParallelMerge(int64_t count, int threads, const Work& work, const Merge& merge) {
  const int64_t at_once = int64_t{4} * threads;
  for (int64_t first = 0; first < count; first += at_once) {
    std::vector<Part> parts(std::min(at_once, count - first));
    ARROW_RETURN_NOT_OK(ParallelFor(std::ssize(parts), threads,
                                    [&](int64_t i) { return work(first + i, parts[i]); }));
    for (int64_t i = first; Part& part : parts) ARROW_RETURN_NOT_OK(merge(i++, part));
  }
  return {};
}

}  // namespace feedrail::internal
