#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {

/// Turns jobs that run in parallel into a stream of their blocks, in the order of submission.
///
/// A feeder, on a thread of its own, reads the stage's input and submits the jobs. It is held back
/// when enough are under way or memory is short, but never while the consumer has nothing to wait
/// for.
class ParallelStage : public std::enable_shared_from_this<ParallelStage> {
 public:
  /// Hands over a block before the job's end. Waits while the job's earlier ones pile up.
  using Emit = std::function<Status(Block)>;
  /// Returns its last block. The stage reserves the blocks' memory and adds their timelines.
  using Work = std::function<Result<Block>(const Emit& emit)>;
  using Feed = std::function<Status(ParallelStage& stage)>;
  /// Told of each finished job, and whether the consumer waited while all threads were busy.
  /// Returns the number of threads to use from now on.
  using Tune = std::function<int(const BlockWork& work, bool saturated)>;

  struct Options {
    int op = kNoOperator;  ///< Owns the blocks.
    int own_threads = 0;   ///< For user code; 0 uses the run's pool.
    Tune tune;             ///< May be null.
    /// A job's output has an end, so while the consumer waits for an earlier job, it may fill the
    /// memory that is free. Else jobs of many blocks would run one after the other.
    bool jobs_end = false;
  };

  static StreamPtr Start(const StreamContext& context, Options options, Feed feed);

  ParallelStage(const StreamContext& context, Options options);

  /// For opening the input: the stage's own cancellation ends it.
  const StreamContext& context() const { return context_; }

  /// Waits until a job may be submitted whose output takes `bytes`, or as much as the largest so
  /// far.
  Status AwaitRoom(int64_t bytes);

  /// Waits until `bytes` more may be held, however many jobs there are. The feeder has `held`.
  Status AwaitMemory(int64_t bytes, int64_t held = 0);

  /// The size of the largest block of output so far.
  int64_t LargestBlock();

  /// `history` is what the job's input went through; `rows` is its size, for tuning.
  void Submit(Timeline history, int64_t rows, Work work);

 private:
  class Handle;
  struct Job;

  Result<std::optional<Block>> Next();
  Status Await(int64_t bytes, int64_t held, bool needs_place);
  void RunJob(Job& job, const Work& work);
  /// Whether jobs behind the one that the consumer waits for may pile up more output.
  bool MayRunFarAhead() const;
  Status AwaitRoomFor(Job& job, int64_t bytes);
  void Deliver(Job& job, Block block, TaskClock& clock, bool last);
  void Stop();

  StreamContext context_;
  Options options_;
  std::unique_ptr<ThreadPool> own_pool_;

  std::mutex mutex_;
  std::condition_variable consumer_wake_;
  std::condition_variable producer_wake_;
  std::deque<std::shared_ptr<Job>> jobs_;
  MemoryBudget::Headroom headroom_;  ///< Also the size of the largest block so far.
  int width_;
  int unfinished_ = 0;
  bool consumer_waiting_ = false;
  bool starved_ = false;  ///< The consumer has waited since the last job finished.
  std::optional<Status> feed_result_;
};

}  // namespace feedrail::internal
