#include "bindings/waiting.h"

#include <list>
#include <utility>

#include "bindings/current_gpu.h"
#include "bindings/gil_watch.h"
#include "feedrail/core/thread_group.h"

namespace feedrail::internal {
namespace {

/// For the exiting process, without the GIL. Ctrl-C ends this wait and all later ones.
void AwaitCleaning(ThreadGroup& threads, Nanos deadline) {
  static bool is_announced = false;
  static bool is_waived = false;
  while (!is_waived && Now() < deadline && !threads.Join(50 * kMillisecond)) {
    const Gil gil;
    if (!gil.Check().ok()) return;
    if (!std::exchange(is_announced, true)) {
      PySys_WriteStderr("Feedrail is removing unfinished files. Press Ctrl-C to leave them.\n");
    }
    is_waived = PyErr_CheckSignals() != 0;
    PyErr_Clear();
  }
}

void AwaitCleaningAtExit(std::shared_ptr<ThreadGroup> threads, Nanos deadline) {
  static auto* waits = new std::list<StopAtExit>();
  waits->emplace_back(
      [threads = std::move(threads), deadline] { AwaitCleaning(*threads, deadline); });
}

}  // namespace

void RunInterruptibly(std::function<void(const CancellationPtr&)> work, const WatchedRun& watched,
                      Nanos cleaning_takes) {
  const ThreadGpu gpu(CurrentGpu());
  const auto cancellation = std::make_shared<Cancellation>();
  const auto threads = std::make_shared<ThreadGroup>();
  const auto stop = [cancellation, threads] {
    cancellation->Cancel();
    return threads->Join(1500 * kMillisecond);
  };
  const StopAtExit at_exit([=] {
    if (!stop()) AwaitCleaning(*threads, Now() + cleaning_takes);
  });
  threads->Spawn("feedrail-call", [work = std::move(work), cancellation] { work(cancellation); });
  GilWatch watch;
  const auto join = [&](Nanos patience) { return threads->Join(patience); };
  while (!watch.Await(watched ? watched() : nullptr, join)) {
    if (PyErr_CheckSignals() == 0) continue;
    nb::python_error interrupt;
    bool ended = false;
    {
      const NoGil unlocked;
      ended = stop();
    }
    if (!ended && cleaning_takes > 0) AwaitCleaningAtExit(threads, Now() + cleaning_takes);
    interrupt.restore();
    throw nb::python_error();
  }
}

void PassOnWarnings(RunStats& stats) {
  if (!stats.has_warnings()) return;
  const nb::object warn = nb::module_::import_("feedrail._errors").attr("warn");
  for (const std::string& message : stats.TakeWarnings()) warn(ToStr(message));
}

}  // namespace feedrail::internal
