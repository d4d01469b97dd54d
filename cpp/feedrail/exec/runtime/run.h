#pragma once

#include <memory>
#include <vector>

#include "feedrail/core/cancellation.h"
#include "feedrail/core/memory_budget.h"
#include "feedrail/core/thread_pool.h"
#include "feedrail/plan/options.h"
#include "feedrail/stats/run_stats.h"
#include "feedrail/storage/io_meter.h"

namespace feedrail::internal {

/// What all the streams of one execution share. Its threads hold it alive, so whoever starts a run
/// must Stop it.
struct Run {
  /// `started` is when the user began to wait for the run.
  Run(Settings run_settings, const std::vector<OperatorInfo>& operators, Nanos started);

  /// The one way in which a run ends, early or not: cancels all work and drops what is queued.
  void Stop();

  /// Stops, and waits for the threads. One that is stuck in a user's function for over a second
  /// is left to end by itself.
  void Close();

  /// Bytes held by operator `op`, or by the loader for kNoOperator.
  std::shared_ptr<Reservation> Reserve(int op, int64_t bytes) const;

  const Settings settings;
  const std::shared_ptr<RunStats> stats;
  const std::shared_ptr<MemoryBudget> budget;
  const std::shared_ptr<Cancellation> cancellation = std::make_shared<Cancellation>();
  const std::shared_ptr<ThreadGroup> threads = std::make_shared<ThreadGroup>();
  const std::shared_ptr<IoSession> io;
  ThreadPool cpu;  ///< For native work. User code has pools of its own.
};

}  // namespace feedrail::internal
