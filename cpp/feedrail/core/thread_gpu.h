#pragma once

#include <utility>

namespace feedrail::internal {

/// CUDA's current device belongs to a thread, and is 0 on a new one. This carries the device of
/// whoever started a run to the run's threads: those of a ThreadGroup inherit it as they are
/// spawned. The engine itself calls nothing of CUDA's.
class ThreadGpu {
 public:
  /// The calling thread passes `index` on while this object lives.
  explicit ThreadGpu(int index) : outer_(std::exchange(Slot(), index)) {}
  ~ThreadGpu() { Slot() = outer_; }
  ThreadGpu(const ThreadGpu&) = delete;
  ThreadGpu& operator=(const ThreadGpu&) = delete;

  static int Index() { return Slot(); }

 private:
  static int& Slot();

  int outer_;
};

}  // namespace feedrail::internal
