#include "feedrail/stats/task_clock.h"

#include <algorithm>
#include <utility>

#include "feedrail/stats/core_wait.h"

namespace feedrail::internal {
namespace {

thread_local TaskClock* current_clock = nullptr;

/// The operator that took most of this thread's previous task. A thread serves only one run.
thread_local int previous_holder = kNoOperator;

bool RunsUserCodeHere(RunStats& stats, int op) {
  bool is_here = false;
  stats.Update([&](const Report& report) {
    const OperatorInfo& info = report.operators[op].info;
    is_here = info.runs_user_code && !info.in_processes;
  });
  return is_here;
}

}  // namespace

TaskClock::TaskClock(RunStats& stats, int op, Nanos queued_at)
    : stats_(stats), outer_(std::exchange(current_clock, this)) {
  if (queued_at != 0) {
    const int holder = previous_holder != kNoOperator ? previous_holder : op;
    timeline_.push_back({queued_at, Now(), Activity::kQueued, holder});
  }
}

TaskClock::~TaskClock() { current_clock = outer_; }

TaskClock* TaskClock::Current() { return current_clock; }

TaskClock::Scope::Scope(int op, Activity activity) : clock_(current_clock) {
  if (clock_ == nullptr) return;
  outer_ = clock_->current_;
  clock_->Switch(op, activity);
}

TaskClock::Scope::Scope(Activity activity)
    : Scope(current_clock != nullptr ? current_clock->current_.op : kNoOperator, activity) {}

TaskClock::Scope::~Scope() {
  if (clock_ != nullptr) clock_->Switch(outer_.op, outer_.activity);
}

void TaskClock::Switch(int op, Activity activity) {
  const Nanos cpu = ThreadCpuTime();
  const Nanos now = Now();
  if (current_.op != kNoOperator) {
    current_.end = now;
    timeline_.push_back(current_);
    BlockWork& work = WorkOf(current_.op);
    if (work.begin == 0) work.begin = current_.begin;
    work.end = now;
    if (current_.activity == Activity::kWork) {
      const Nanos wall = now - current_.begin;
      Nanos used = std::min(cpu - cpu_at_switch_, wall);
      Nanos queued = TakeCoreWait(wall - used);
      if (watched_) watched_->AddLibraryThreads(wall, used, queued);
      work.wall += wall;
      work.cpu += used;
      work.core_wait += queued;
    }
  }
  current_ = {.begin = now, .activity = activity, .op = op};
  cpu_at_switch_ = cpu;
  watched_.reset();
  if (op != kNoOperator && activity == Activity::kWork && RunsUserCodeHere(stats_, op)) {
    watched_.emplace(stats_, op);
  }
}

BlockWork& TaskClock::WorkOf(int op) {
  const auto found = std::ranges::find(work_, op, &BlockWork::op);
  return found != work_.end() ? *found : work_.emplace_back(BlockWork{.op = op, .is_block = false});
}

void TaskClock::CountOutput(int op, int64_t rows, int64_t bytes) {
  BlockWork& work = WorkOf(op);
  work.is_block = true;
  work.rows += rows;
  work.bytes += bytes;
}

void TaskClock::AddCpu(Nanos cpu) {
  if (current_.op != kNoOperator) WorkOf(current_.op).cpu += cpu;
}

void TaskClock::SetStorage(int op, Nanos storage) {
  BlockWork& work = WorkOf(op);
  work.storage = std::min(storage, work.wall);
  if (work.storage == 0) return;
  for (Span& span : timeline_) {
    if (span.op == op && span.activity == Activity::kWork) {
      span.storage_share = static_cast<float>(work.storage) / static_cast<float>(work.wall);
    }
  }
}

Timeline TaskClock::TakeTimeline() {
  stats_.RecordWork({}, timeline_);
  return std::exchange(timeline_, {});
}

BlockWork TaskClock::Commit() {
  std::erase_if(work_, [](const BlockWork& work) { return work.begin == 0; });
  stats_.RecordWork(work_, {});
  BlockWork sum;
  for (const BlockWork& work : work_) {
    sum.wall += work.wall;
    sum.cpu += work.cpu;
    sum.storage += work.storage;
    sum.core_wait += work.core_wait;
  }
  if (!work_.empty()) previous_holder = std::ranges::max(work_, {}, &BlockWork::wall).op;
  work_.clear();
  return sum;
}

}  // namespace feedrail::internal
