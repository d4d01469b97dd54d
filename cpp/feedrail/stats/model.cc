#include "feedrail/stats/model.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace feedrail::internal {
namespace {

/// Fewer looks at the GIL than this say nothing about it.
constexpr int64_t kLeastGilSamples = 4;
constexpr double kSaturated = 0.8;

void SplitWall(Contributor& part, Nanos wall, Nanos cpu, Nanos core_wait) {
  part.cpu = Seconds(cpu);
  part.core_wait = Seconds(std::clamp<Nanos>(core_wait, 0, std::max<Nanos>(0, wall - cpu)));
  part.asleep = std::max(0.0, Seconds(wall - cpu) - part.core_wait);
  if (wall > 0) part.call_cores = std::max(1.0, part.cpu / Seconds(wall));
}

Contributor PartOf(const OperatorReport& op, const Report& report) {
  const OperatorInfo& info = op.info;
  Contributor part{.name = info.name, .op = &op, .blocked = Seconds(op.blocked)};
  SplitWall(part, op.wall.total, op.cpu.total, op.core_wait);
  part.items = static_cast<double>(std::max<int64_t>(1, op.wall.count));
  part.width = part.most_width = std::max(1, op.concurrency);
  part.is_python = info.runs_user_code && !info.in_processes;
  part.in_pool = !info.runs_user_code && op.concurrency > 0;
  const double overlap = std::max(1.0, Seconds(op.wall.total) / Seconds(op.elapsed + 1));
  if (info.kind == OperatorKind::kSource) {
    part.most_width = static_cast<double>(std::clamp<int64_t>(info.splits, 1, kMostAutomaticWidth));
    part.width = part.asleep > part.cpu ? overlap : part.most_width;
  } else if (info.kind == OperatorKind::kSink) {
    // Files are written in parallel, but each by one thread.
    part.most_width = kMostAutomaticWidth;
    part.width = overlap < 1.2 ? 1 : std::max(report.threads, op.concurrency);
  } else if (info.kind == OperatorKind::kFunction) {
    if (info.fixed_concurrency == 0 && !info.is_class && !info.in_processes) {
      part.most_width = std::max(kMostAutomaticWidth, report.threads);
    }
  } else {
    // Native work blocks on nothing; it only waits for helpers, or for a core.
    part.core_wait += std::exchange(part.asleep, 0);
    if (part.in_pool) part.width = part.most_width = std::max(report.cores, report.threads);
  }
  return part;
}

Contributor PartOf(Stage stage, const Report& report) {
  const IteratorReport& loop = report.iterator;
  const Summary& work = loop.work(stage);
  Contributor part{.name = kStageNames[static_cast<size_t>(stage)],
                   .stage = stage,
                   .blocked = Seconds(loop.blocked_by(stage)),
                   .rows = static_cast<double>(std::max<int64_t>(1, loop.rows)),
                   .items = static_cast<double>(std::max<int64_t>(1, work.count))};
  SplitWall(part, work.total, loop.cpu(stage) > 0 ? loop.cpu(stage) : work.total,
            loop.core_wait(stage));
  part.is_python = stage >= Stage::kFormat && stage <= Stage::kFinalize;
  part.in_loop = part.is_python && loop.workers == 0;
  if (stage == Stage::kDataTransfer) {
    part.width = part.most_width = std::max(report.cores, report.threads);
    part.in_pool = true;
  } else if (stage == Stage::kFormat || stage == Stage::kCollate) {
    part.width = std::max(1, loop.workers);
    part.most_width = loop.prefetch_is_fixed ? part.width : kMostAutomaticWidth;
  }
  return part;
}

/// Divides the GIL's busy time among the parts that run Python, the busiest first, and tells their
/// waiting for it from their sleeping. Returns the share of the time that none of them explains.
double ApportionGil(std::vector<Contributor>& parts, double busy, double duration) {
  std::vector<Contributor*> claimants;
  for (Contributor& part : parts) {
    if (part.is_python && part.wall() > 0) claimants.push_back(&part);
  }
  std::ranges::stable_sort(claimants, std::greater(), &Contributor::cpu);
  double left = busy;
  for (Contributor* part : claimants) {
    if (part->in_loop) {
      part->gil = part->cpu;  // Nobody was watching, so assume the worst.
      continue;
    }
    // A thread keeps the GIL while it waits for a core.
    const double ready = part->cpu + std::min(part->core_wait, 8 * part->cpu);
    const double running = std::max(part->cpu / duration, std::min(1.0, ready / duration));
    const double held = std::min(left, running);
    left -= held;
    if (running > 0) part->gil = part->cpu * held / running;

    // If another thread has the GIL whenever one of these calls is blocked, that is why it is.
    const double calls = std::max(1.0, part->wall() / duration);
    const double coincidence = (busy - held / calls) * part->wall() / (part->asleep + 1e-9);
    if (busy < 0.5) continue;
    part->gil_wait = part->asleep * std::clamp((coincidence - 0.6) / 0.3, 0.0, 1.0);
    part->asleep -= part->gil_wait;
    part->lacks_gil = held < busy / 3 && part->gil_wait > part->cpu;
  }
  return left;
}

/// A step that lets go of the GIL has to queue for it again: once, or as often as its thread was
/// seen to sleep, where that is more.
double QueuedInSteps(const GilReport& gil, int64_t batches, double step) {
  const double once = static_cast<double>(batches) * gil.delay.mean() * 1e-9;
  if (gil.sleeps == 0 || gil.stepped == 0) return once;
  const double sleeps = static_cast<double>(gil.step_sleeps) * step / Seconds(gil.stepped);
  return std::max(once, sleeps * Seconds(gil.delay.total) / static_cast<double>(gil.sleeps));
}

}  // namespace

bool Contributor::runs_user_code() const {
  if (op != nullptr) return op->info.runs_user_code;
  return stage == Stage::kCollate || stage == Stage::kFinalize;
}

Behaviour Contributor::behaviour() const {
  if (wall() == 0) return Behaviour::kIdle;
  // Waiting for a core is computing, slowed down, unless hardly anything is computed.
  const bool fills_cores = op != nullptr && 4 * cpu > Seconds(op->elapsed) && op->elapsed > 0;
  const double slowed = fills_cores ? core_wait : std::min(core_wait, 4 * cpu);
  if (asleep > cpu + gil_wait + slowed) return Behaviour::kSleeps;
  if (lacks_gil) return Behaviour::kWaitsForGil;
  return gil > 0.6 * cpu && !in_loop ? Behaviour::kHoldsGil : Behaviour::kComputes;
}

void Contributor::Scale(double factor) {
  cpu *= factor;
  gil *= factor;
  asleep *= factor;
}

Model::Model(const Report& report)
    : opening(Seconds(report.iterator.opening)),
      step(Seconds(report.iterator.user)),
      other_cpu(Seconds(report.cpu)),
      cores(std::max({1, report.cores, report.cluster_cores})),
      threads(report.cluster_cores > 0 ? cores : std::max(1, report.threads)) {
  const IteratorReport& loop = report.iterator;
  for (int64_t rows_before = 0; const OperatorReport& op : report.operators) {
    const int64_t taken = op.info.kind == OperatorKind::kSource ? 0 : rows_before;
    parts.emplace_back(PartOf(op, report)).rows =
        static_cast<double>(std::max<int64_t>({1, taken, op.rows.total}));
    rows_before = op.rows.total;
  }
  if (!parts.empty() && parts.back().is(OperatorKind::kSink)) {
    // Between blocks, a write does nothing but wait for its files.
    parts.back().blocked += std::exchange(step, 0);
  }
  for (size_t i = 1; i < kStageNames.size(); ++i) {
    parts.push_back(PartOf(static_cast<Stage>(i), report));
  }
  Contributor& handover = part(Stage::kOther);
  handover.items = static_cast<double>(std::max<int64_t>(1, loop.batches));
  handover.in_loop = true;

  for (const Contributor& each : parts) {
    if (each.op == nullptr || !each.op->info.in_processes) other_cpu -= each.cpu;
  }
  other_cpu = std::max(0.0, other_cpu);

  const GilReport& gil = report.gil;
  const double duration = std::max(1e-9, Seconds(loop.total - loop.opening));
  const double busy =
      gil.delay.count >= kLeastGilSamples ? Seconds(gil.held) / Seconds(gil.watched) : 0;
  const double unexplained = ApportionGil(parts, busy, duration);
  gil_is_saturated = busy >= kSaturated;
  if (gil_is_saturated) {
    other_gil = std::min(other_cpu, unexplained * duration);
    const double queued = QueuedInSteps(gil, loop.batches, step);
    const double unhindered = static_cast<double>(loop.batches) * Seconds(loop.shortest_step);
    step_gil_wait = std::max(0.0, std::min(step - unhindered, queued * (busy - unexplained)));
    step -= step_gil_wait;
  }

  // With every core busy, a worker process's time off the processor is not sleep.
  if (Cpu() > kSaturated * cores * duration) {
    for (Contributor& each : parts) {
      if (each.op == nullptr || !each.op->info.in_processes) continue;
      each.core_wait += std::exchange(each.asleep, 0);
    }
  }
}

double Model::Cpu() const {
  double cpu = other_cpu;
  for (const Contributor& part : parts) cpu += part.cpu;
  return cpu;
}

double Model::Predict() const {
  double loop = step;
  double pooled = 0;
  double gil = other_gil;
  double latency = 0;  // Of one item through all the parts.
  double slowest = 0;  // What the slowest part needs for its other items.
  for (const Contributor& part : parts) {
    const double cost = part.cpu / part.call_cores + part.asleep;
    gil += part.gil;
    if (part.in_pool) pooled += part.cpu;
    if (part.in_loop) {
      loop += cost;
      continue;
    }
    const double each = cost / part.items;
    double rounds = std::ceil(part.items / part.width - 1e-9);
    // The tuner takes about a round and a half for each step up, which is fourfold.
    if (part.is_python && part.asleep > part.cpu && part.most_width >= kMostAutomaticWidth) {
      rounds += 1.5 * std::max(0.0, std::log2(std::min(part.width, part.items / 2) / 2) / 2);
    }
    latency += each;
    slowest = std::max(slowest, each * (rounds - 1));
  }
  return opening + std::max({latency + std::max(slowest, loop), Cpu() / cores,
                             pooled / std::min(threads, cores), gil, 1e-9});
}

}  // namespace feedrail::internal
