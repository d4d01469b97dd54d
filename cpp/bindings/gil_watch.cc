#include "bindings/gil_watch.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "feedrail/core/random.h"

namespace feedrail::internal {

int64_t GilWatch::VoluntarySwitches() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

void GilWatch::TakeGlance(RunStats& stats) {
  Nanos python_cpu = 0;
  stats.Update([&](const Report& report) {
    for (const OperatorReport& op : report.operators) {
      if (op.info.runs_user_code && !op.info.in_processes) {
        python_cpu += op.cpu.total + op.core_wait;
      }
    }
    if (report.iterator.workers == 0) return;
    for (const Nanos cpu : report.iterator.cpu) python_cpu += cpu;
    for (const Nanos queued : report.iterator.core_wait) python_cpu += queued;
  });
  if (4 * python_cpu > Now() - stats.started()) {
    EndStep();
    {
      const NoGil unlocked;
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      asked_at_ = Now();
      switches_ = VoluntarySwitches();
    }
    Record(stats);
    BeginStep();
  }
  glance_interval_ = std::min(glance_interval_ + glance_interval_ / 4, 5 * kSecond);
  next_glance_ = Now() + glance_interval_;
}

/// A fixed one could fall in step with a function that sleeps a round time.
Nanos GilWatch::NextInterval() const {
  return kMeanInterval / 2 + static_cast<Nanos>(Hash(asked_at_, 0) % kMeanInterval);
}

void GilWatch::BeginStep() { step_ = {std::this_thread::get_id(), Now(), VoluntarySwitches()}; }

void GilWatch::EndStep() {
  if (step_.thread != std::this_thread::get_id()) return;
  unrecorded_.stepped += Now() - step_.begin;
  unrecorded_.step_sleeps += VoluntarySwitches() - step_.switches;
}

void GilWatch::Record(RunStats& stats) {
  const Nanos delay = Now() - asked_at_;
  GilReport look = std::exchange(unrecorded_, {});
  look.sleeps = VoluntarySwitches() - switches_;
  look.watched = kMeanInterval + delay;
  look.delay.Add(delay);
  // A thread sleeps for the GIL only if another has it, which is true at any load. Some sandboxes
  // count no switches, and there the delay has to tell.
  if (switches_ > 0 ? look.sleeps > 0 : delay > kMillisecond / 10) look.held = look.watched;
  stats.RecordGil(look);
}

}  // namespace feedrail::internal
