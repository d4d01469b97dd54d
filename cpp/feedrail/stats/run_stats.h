#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "feedrail/core/memory_budget.h"
#include "feedrail/core/status.h"
#include "feedrail/core/timeline.h"
#include "feedrail/stats/io_counts.h"
#include "feedrail/stats/report.h"

namespace feedrail::internal {

struct MixDrawn;
class MixLedger;

/// One operator's work on one block.
struct BlockWork {
  int op = kNoOperator;
  Nanos begin = 0;
  Nanos end = 0;
  Nanos wall = 0;  ///< Less than end - begin if other operators ran in between.
  Nanos cpu = 0;
  Nanos storage = 0;
  Nanos core_wait = 0;
  int64_t rows = 0;
  int64_t bytes = 0;
  bool is_block = true;  ///< False for work that belongs to no block, such as finding a file's end.
};

/// A span on a thread, for the timeline views. Activity::kQueued with no operator is the loop's
/// wait.
struct TraceEvent {
  Span span;
  int thread = 0;
};

/// A run's first and latest events, by the time at which they began.
struct Trace {
  Nanos started = 0;
  std::vector<TraceEvent> events;
  Span forgotten;  ///< The time between the two groups; empty if no event was dropped.
};

/// What to do about bad input.
struct ErrorPolicy {
  bool skip = false;
  int64_t max_errors = 100;
};

/// Collects the statistics of one run, in bounded memory. It may outlive the run, and refers to
/// nothing of it. Thread-safe.
class RunStats {
 public:
  RunStats(const std::vector<OperatorInfo>& operators, Nanos started, int threads,
           int64_t memory_limit);

  /// Counts `work`, and traces the calling thread's `spans`.
  void RecordWork(std::span<const BlockWork> work, std::span<const Span> spans);

  /// Counts and traces a loader stage's span on the calling thread.
  void RecordStage(const Span& span);

  /// Adds a look at the GIL.
  void RecordGil(const GilReport& look);

  void RecordMix(const MixDrawn& drawn);

  /// Moves the meter's counts here. Returns the time that it had measured.
  Nanos Drain(IoCounts& meter);

  /// The loop has begun to wait for a batch.
  void BeginWait(Nanos now) { waiting_since_.store(now, std::memory_order_relaxed); }

  struct Delivery {
    int64_t rows = 0;  ///< 0 if the wait ended without a batch.
    int64_t bytes = 0;
    int64_t prefetched_bytes = 0;
  };

  /// The wait is over. `spans` are those of the batch; from `first_own` on, they ran on the
  /// loop's own thread and have not been recorded yet.
  void EndWait(Nanos now, std::span<const Span> spans, size_t first_own, const Delivery& delivery);

  /// Stops the loop's clock. Later calls change nothing.
  void Finish();

  /// Applies `policy` to an error that `op` could step over: counts it and returns OK, or returns
  /// the error to raise.
  Status Tolerate(int op, const ErrorPolicy& policy, const Status& error, const std::string& what);

  /// Has each skip reported there, in place of a warning. Call it before any work starts.
  using OnSkip = std::function<void(int op, const Status& error, const std::string& what)>;
  void ForwardSkips(OnSkip on_skip) { on_skip_ = std::move(on_skip); }

  void Warn(std::string message);
  bool has_warnings() const { return has_warnings_.load(std::memory_order_relaxed); }
  std::vector<std::string> TakeWarnings();

  /// Changes figures that have no method of their own.
  template <typename Change>
  void Update(const Change& change) {
    const std::scoped_lock lock(mutex_);
    change(report_);
  }

  const std::shared_ptr<Gauge>& memory() const { return memory_; }
  const std::shared_ptr<Gauge>& memory_of(int op) const { return operator_memory_[op]; }

  Report Snapshot() const;

  Trace Events() const;
  Nanos started() const { return started_; }

 private:
  void AddEvent(const Span& span);

  const Nanos started_;
  const Nanos cpu_at_start_;
  const std::shared_ptr<Gauge> memory_ = std::make_shared<Gauge>();
  std::vector<std::shared_ptr<Gauge>> operator_memory_;
  OnSkip on_skip_;
  std::atomic<Nanos> waiting_since_ = 0;
  std::atomic<bool> has_warnings_ = false;

  mutable std::mutex mutex_;
  Report report_;
  std::vector<Nanos> first_work_;
  Nanos last_delivery_;
  bool finished_ = false;
  std::vector<std::string> warnings_;
  std::vector<TraceEvent> events_;
  int64_t events_seen_ = 0;
  const std::shared_ptr<MixLedger> mixes_;
};

}  // namespace feedrail::internal
