#include "bindings/waiting.h"

#include <list>

#include "bindings/gil_watch.h"
#include "feedrail/core/thread_group.h"

namespace feedrail::internal {
namespace {

void JoinAtExit(std::shared_ptr<ThreadGroup> threads, Nanos deadline) {
  static auto* joins = new std::list<StopAtExit>();
  joins->emplace_back([threads = std::move(threads), deadline] {
    while (Now() < deadline && !threads->Join(50 * kMillisecond)) {
      const Gil gil;
      if (!gil.Check().ok()) return;
      if (PyErr_CheckSignals() != 0) return PyErr_Clear();
    }
  });
}

}  // namespace

void RunInterruptibly(std::function<void(const CancellationPtr&)> work, const WatchedRun& watched,
                      Nanos cleaning_takes) {
  const auto cancellation = std::make_shared<Cancellation>();
  const auto threads = std::make_shared<ThreadGroup>();
  const auto stop = [cancellation, threads] {
    cancellation->Cancel();
    return threads->Join(1500 * kMillisecond);
  };
  const StopAtExit at_exit(stop);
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
    if (!ended && cleaning_takes > 0) JoinAtExit(threads, Now() + cleaning_takes);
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
