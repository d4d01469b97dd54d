#include "feedrail/stats/run_stats.h"

#include <algorithm>

#include "feedrail/core/machine.h"
#include "feedrail/core/printable.h"
#include "feedrail/stats/attribution.h"
#include "feedrail/stats/mix_ledger.h"

namespace feedrail::internal {
namespace {

constexpr int64_t kFirstEvents = 8192;
constexpr int64_t kLatestEvents = 24576;
constexpr int64_t kWarningsPerOperator = 10;

int ThreadNumber() {
  static std::atomic<int> next = 0;
  thread_local const int number = ++next;
  return number;
}

Nanos ProcessCpuTime() { return ReadClock(CLOCK_PROCESS_CPUTIME_ID); }

}  // namespace

RunStats::RunStats(const std::vector<OperatorInfo>& operators, Nanos started, int threads,
                   int64_t memory_limit)
    : started_(started),
      cpu_at_start_(ProcessCpuTime()),
      first_work_(operators.size()),
      last_delivery_(started),
      mixes_(std::make_shared<MixLedger>()) {
  for (const OperatorInfo& info : operators) {
    report_.operators.push_back({.info = info});
    operator_memory_.push_back(std::make_shared<Gauge>());
  }
  report_.threads = threads;
  report_.cores = MachineShare().cores;
  report_.memory.limit = memory_limit;
}

void RunStats::RecordWork(std::span<const BlockWork> work, std::span<const Span> spans) {
  const std::scoped_lock lock(mutex_);
  for (const BlockWork& item : work) {
    OperatorReport& op = report_.operators[item.op];
    Nanos& first = first_work_[item.op];
    const Nanos last = std::max(first + op.elapsed, item.end);
    first = first == 0 ? item.begin : std::min(first, item.begin);
    op.elapsed = last - first;
    op.storage += item.storage;
    op.core_wait += item.core_wait;
    if (item.is_block) {
      op.wall.Add(item.wall);
      op.cpu.Add(item.cpu);
      op.rows.Add(item.rows);
      op.bytes.Add(item.bytes);
    } else {
      op.wall.total += item.wall;
      op.cpu.total += item.cpu;
    }
  }
  for (const Span& span : spans) {
    if (span.activity == Activity::kQueued) continue;
    if (span.activity == Activity::kTransfer) {
      report_.iterator.work(Stage::kDataTransfer).Add(span.end - span.begin);
    }
    AddEvent(span);
  }
}

void RunStats::RecordStage(const Span& span) {
  const std::scoped_lock lock(mutex_);
  report_.iterator.work(StageOf(span.activity)).Add(span.end - span.begin);
  AddEvent(span);
}

void RunStats::RecordGil(const GilReport& look) {
  const std::scoped_lock lock(mutex_);
  if (!finished_) report_.gil.Merge(look);
}

void RunStats::RecordMix(const MixDrawn& drawn) {
  const std::scoped_lock lock(mutex_);
  mixes_->Add(drawn);
  mixes_->CatchUp(report_.iterator.rows);
}

Nanos RunStats::Drain(IoCounts& meter) {
  const std::scoped_lock lock(mutex_);
  report_.io.requests += meter.requests.exchange(0);
  report_.io.bytes += meter.bytes.exchange(0);
  report_.io.retries += meter.retries.exchange(0);
  report_.io.missing_chunks += meter.missing_chunks.exchange(0);
  return meter.waited.exchange(0);
}

void RunStats::EndWait(Nanos now, std::span<const Span> spans, size_t first_own,
                       const Delivery& delivery) {
  const std::scoped_lock lock(mutex_);
  const Nanos begin = waiting_since_.exchange(0, std::memory_order_relaxed);
  if (finished_ || begin == 0) return;
  IteratorReport& loop = report_.iterator;
  const Nanos step = begin - last_delivery_;
  loop.user += step;
  loop.shortest_step = loop.batches <= 1 ? step : std::min(loop.shortest_step, step);
  loop.blocked += now - begin;
  last_delivery_ = now;
  ChargeWait(begin, now, spans, loop.blocked_by, report_.operators);
  AddEvent({begin, now, Activity::kQueued});
  for (const Span& span : spans.subspan(first_own)) {
    loop.work(StageOf(span.activity)).Add(span.end - span.begin);
    AddEvent(span);
  }
  loop.prefetched_bytes = delivery.prefetched_bytes;
  loop.peak_prefetched_bytes = std::max(loop.peak_prefetched_bytes, delivery.prefetched_bytes);
  if (delivery.rows == 0) return;
  if (loop.batches++ == 0) loop.first_batch = now - started_;
  loop.rows += delivery.rows;
  loop.bytes += delivery.bytes;
}

void RunStats::Finish() {
  const Nanos now = Now();
  const Nanos waiting_since = waiting_since_;
  EndWait(now, {}, 0, {});
  const std::scoped_lock lock(mutex_);
  if (std::exchange(finished_, true)) return;
  if (waiting_since != 0 && !report_.iterator.is_job) {
    report_.iterator.unanswered = std::max<Nanos>(0, now - waiting_since);
  }
  report_.iterator.user += std::max<Nanos>(0, now - last_delivery_);
  report_.iterator.prefetched_bytes = 0;
  report_.cpu = ProcessCpuTime() - cpu_at_start_;
}

Status RunStats::Tolerate(int op, const ErrorPolicy& policy, const Status& error,
                          const std::string& what) {
  if (!policy.skip) return error;
  std::unique_lock lock(mutex_);
  OperatorReport& report = report_.operators[op];
  if (report.skipped >= policy.max_errors) {
    return error.WithMessage(error.message(), error.message().empty() ? "" : " ",
                             "That is one error more than max_errors=", policy.max_errors,
                             " allows ", report.info.name, " to skip.");
  }
  const int64_t skipped = ++report.skipped;
  const std::string name = report.info.name;
  lock.unlock();
  if (on_skip_) {
    on_skip_(op, error, what);
  } else if (skipped <= kWarningsPerOperator) {
    Warn(name + " skipped bad input. " + what +
         (skipped == kWarningsPerOperator ? " Further skips are only counted in stats()." : ""));
  }
  return {};
}

void RunStats::Warn(std::string message) {
  message = Printable(message);
  const std::scoped_lock lock(mutex_);
  warnings_.push_back(std::move(message));
  has_warnings_ = true;
}

std::vector<std::string> RunStats::TakeWarnings() {
  const std::scoped_lock lock(mutex_);
  has_warnings_ = false;
  return std::exchange(warnings_, {});
}

Report RunStats::Snapshot() const {
  std::unique_lock lock(mutex_);
  Report report = report_;
  IteratorReport& loop = report.iterator;
  mixes_->CatchUp(loop.rows);
  report.mixes = mixes_->reports();
  if (!finished_) {
    const Nanos waiting_since = waiting_since_;
    loop.user += std::max<Nanos>(0, (waiting_since != 0 ? waiting_since : Now()) - last_delivery_);
    if (waiting_since != 0 && !loop.is_job) {
      loop.unanswered = std::max<Nanos>(0, Now() - waiting_since);
      loop.blocked += loop.unanswered;
      loop.blocked_by(Stage::kOther) += loop.unanswered;
    }
    report.cpu = std::max<Nanos>(0, ProcessCpuTime() - cpu_at_start_);
  }
  loop.opening = loop.first_batch;
  for (const Nanos first : first_work_) {
    if (first != 0) loop.opening = std::min(loop.opening, first - started_);
  }
  lock.unlock();
  loop.total = loop.user + loop.blocked;
  report.memory.peak = memory_->peak();
  for (size_t i = 0; i < report.operators.size(); ++i) {
    OperatorReport& op = report.operators[i];
    // Between fused operators a block is never reserved, though it does exist.
    const bool may_be_fused = op.info.kind == OperatorInfo::Kind::kNative ||
                              op.info.kind == OperatorInfo::Kind::kFunction;
    op.peak_memory = operator_memory_[i]->peak();
    if (op.peak_memory == 0 && may_be_fused) op.peak_memory = op.bytes.max;
  }
  return report;
}

Trace RunStats::Events() const {
  std::unique_lock lock(mutex_);
  Trace trace{started_, events_};
  if (events_seen_ > kFirstEvents + kLatestEvents) {
    const TraceEvent& oldest =
        events_[kFirstEvents + (events_seen_ - kFirstEvents) % kLatestEvents];
    trace.forgotten.begin = events_[kFirstEvents - 1].span.end;
    trace.forgotten.end = std::max(trace.forgotten.begin, oldest.span.end);
  }
  lock.unlock();
  std::ranges::stable_sort(trace.events, {},
                           [](const TraceEvent& event) { return event.span.begin; });
  return trace;
}

void RunStats::AddEvent(const Span& span) {
  const TraceEvent event{span, ThreadNumber()};
  if (events_seen_ < kFirstEvents + kLatestEvents) {
    events_.push_back(event);
  } else {
    events_[kFirstEvents + (events_seen_ - kFirstEvents) % kLatestEvents] = event;
  }
  ++events_seen_;
}

}  // namespace feedrail::internal
