#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "bindings/errors.h"
#include "feedrail/core/cancellation.h"
#include "feedrail/stats/run_stats.h"

namespace feedrail::internal {

using CancellationPtr = std::shared_ptr<Cancellation>;

/// Gives the statistics that should hear how busy the GIL is during a wait, or null.
using WatchedRun = std::function<std::shared_ptr<RunStats>()>;

/// Runs `work` on a thread of its own and waits for it, without the GIL. On Ctrl-C it cancels the
/// work and throws, and leaves the thread behind if that does not end soon. The process does not
/// then exit under it before `cleaning_takes` has passed, or Ctrl-C is pressed again.
void RunInterruptibly(std::function<void(const CancellationPtr&)> work, const WatchedRun& watched,
                      Nanos cleaning_takes);

/// The same, for work that returns a status or a result, which is unwrapped. `work` must own all
/// that it uses.
template <typename Work>
auto Interruptibly(Work work, const WatchedRun& watched = nullptr, Nanos cleaning_takes = 0) {
  const auto outcome = std::make_shared<std::optional<decltype(work(nullptr))>>();
  RunInterruptibly(
      [outcome, work = std::move(work)](const CancellationPtr& cancellation) {
        outcome->emplace(Guarded([&] { return work(cancellation); }));
      },
      watched, cleaning_takes);
  return Unwrap(std::move(**outcome));
}

/// Gives the run's new warnings to Python's `warnings`, which may throw.
void PassOnWarnings(RunStats& stats);

}  // namespace feedrail::internal
