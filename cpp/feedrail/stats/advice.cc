#include "feedrail/stats/advice.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "feedrail/stats/model.h"
#include "feedrail/stats/remedies.h"
#include "feedrail/stats/wording.h"

namespace feedrail::internal {
namespace {

/// A loop that waits less than this share of its time counts as kept fed.
constexpr double kFed = 0.1;

/// Returns the part that the loop waited for most, after moving waits that were only symptoms to
/// their causes.
size_t FindCulprit(Model& model, double total, double lost_in_step) {
  Contributor& holder = *std::ranges::max_element(model.parts, {}, &Contributor::gil);
  holder.blocked += lost_in_step;
  if (model.gil_is_saturated && holder.gil > model.other_gil) {
    for (Contributor& part : model.parts) {
      const bool queued_for_gil = part.stage == Stage::kOther || part.lacks_gil;
      if (queued_for_gil && part.gil < holder.gil / 3) {
        holder.blocked += std::exchange(part.blocked, 0);
      }
    }
  }
  // A loop that is late for a finished batch because the cores are busy waits for what uses them.
  Contributor& busiest = *std::ranges::max_element(model.parts, {}, &Contributor::cpu);
  if (!busiest.in_loop && busiest.cpu + busiest.core_wait > 0.4 * model.cores * total) {
    busiest.blocked += std::exchange(model.part(Stage::kOther).blocked, 0);
  }
  return std::ranges::max_element(model.parts, {}, &Contributor::blocked) - model.parts.begin();
}

std::string Symptom(const Contributor& part) {
  const bool sleeps = part.behaviour() == Behaviour::kSleeps;
  if (part.runs_user_code()) {
    switch (part.behaviour()) {
      case Behaviour::kHoldsGil:
        return ", which holds the GIL";
      case Behaviour::kWaitsForGil:
        return ", which waits for the GIL";
      case Behaviour::kSleeps:
        return ", which sleeps or waits for I/O";
      case Behaviour::kComputes:
        return ", which computes";
      case Behaviour::kIdle:
        return "";
    }
  }
  if (part.is(OperatorKind::kSink))
    return sleeps ? ", which waits for storage" : ", which is encoding";
  if (!part.is(OperatorKind::kSource) || part.op->storage == 0) return "";
  return sleeps ? ", which waits for storage" : ", which is decoding";
}

std::string Say(const Remedy& remedy) {
  if (remedy.speedup < 1.05) return remedy.action + ", though that alone would gain little.";
  return remedy.action + (remedy.at_best ? ": up to " : ": about ") +
         wording::Factor(remedy.speedup) + " faster.";
}

/// A remedy, if the waiting was over once the first batch had come.
std::optional<Remedy> ForSlowStart(const Report& report, const Contributor& culprit,
                                   double blocked) {
  const IteratorReport& loop = report.iterator;
  const auto without = [&](Nanos time) {
    return Seconds(loop.total) / Seconds(std::max<Nanos>(1, loop.total - time));
  };
  if (2 * Seconds(loop.opening) > blocked) {
    return Remedy{"Opening the dataset took " + wording::Time(Seconds(loop.opening)) +
                      ". Keep one Dataset for all epochs, so that its files are listed and "
                      "inspected once",
                  without(loop.opening), /*at_best=*/true};
  }
  const double later = blocked - Seconds(loop.first_batch);
  const bool then_fed = loop.batches > 2 && later < kFed * Seconds(loop.user) &&
                        Seconds(loop.user) > kFed * Seconds(loop.total);
  if (!then_fed || loop.is_job) return std::nullopt;
  std::string action = "Use repeat(), which prepares each epoch's start during the one before";
  if (culprit.op != nullptr && (culprit.op->info.is_class || culprit.op->info.in_processes)) {
    action = "Keep one Dataset for all epochs, so that its workers start once";
  } else if (std::ranges::any_of(report.operators, [](const OperatorReport& op) {
               return op.info.name.starts_with("shuffle");
             })) {
    action = "Use a smaller shuffle window, which fills sooner";
  }
  return Remedy{"The first batch took " + wording::Time(Seconds(loop.first_batch)) +
                    ", and the others came in time. " + action,
                without(loop.first_batch), /*at_best=*/true};
}

/// Also where only the start was slow, as long as the loop's own work outweighs that.
bool WasKeptFed(const IteratorReport& loop, double blocked) {
  if (blocked <= kFed * Seconds(loop.total)) return true;
  const double first = Seconds(loop.first_batch);
  return loop.batches > 1 && loop.first_batch < loop.user &&
         blocked - first <= kFed * (Seconds(loop.total) - first) && !loop.is_job;
}

std::string ForConsumer(const Model& model, double total) {
  const Contributor& holder = *std::ranges::max_element(model.parts, {}, &Contributor::gil);
  std::string text = "It was kept fed: the consumer, your own step, sets the pace.";
  if (holder.in_loop || holder.gil < 0.3 * total) return text;
  return text + " But " + holder.name + " held the GIL " + wording::Percent(holder.gil, total) +
         " of the time, which slows a step that needs it often." +
         (holder.is(OperatorKind::kFunction) ? " If yours does, pass compute='processes' to it."
                                             : "");
}

}  // namespace

Bottleneck FindBottleneck(const Report& report) {
  const IteratorReport& loop = report.iterator;
  const double unanswered = Seconds(loop.unanswered);
  if (2 * loop.unanswered > loop.blocked && unanswered > kFed * Seconds(loop.total)) {
    return {"other",
            "The loop has waited " + wording::Time(unanswered) + " for a batch that has not come.",
            "A wait is traced to its cause when it ends. If it does not, look for a function that "
            "hangs, or storage that does not answer."};
  }
  if (loop.batches == 0 && loop.blocked == 0) {
    return {"consumer", "The loop has not had a batch yet.", "Ask again later."};
  }
  Model model(report);
  const bool writes =
      !report.operators.empty() && report.operators.back().info.kind == OperatorKind::kSink;
  const double total = Seconds(loop.total);
  double blocked = writes ? total : Seconds(loop.blocked);
  std::string waited = std::string(loop.is_job ? "The run" : "The loop") + " waited " +
                       wording::Percent(blocked, total) + " of the time";
  // A function that holds the GIL also delays the loop inside its own step.
  const double lost = model.step_gil_wait > 2 * kFed * total ? model.step_gil_wait : 0;
  if (lost > 0) waited += " and about " + wording::Percent(lost, total) + " more inside its step";
  blocked += lost;
  if (WasKeptFed(loop, blocked)) {
    const bool for_start = Seconds(loop.first_batch) > 0.8 * blocked;
    return {"consumer", waited + (for_start ? ", nearly all of that for its first batch." : "."),
            loop.is_job ? "Its time went to keeping the rows." : ForConsumer(model, total)};
  }
  const size_t index = FindCulprit(model, total, lost);
  const Contributor& culprit = model.parts[index];
  const std::optional<Remedy> start = ForSlowStart(report, culprit, blocked);
  const Remedy remedy = start ? *start : FindRemedy(report, model, index);
  const std::string share = wording::Percent(culprit.blocked, blocked);
  const std::string cause = culprit.name + (start ? "" : Symptom(culprit)) + ".";
  return {culprit.name,
          writes ? "The write spent " + share + " of its time waiting for " + cause
                 : waited + ", " + share + " of that for " + cause,
          Say(remedy), remedy.speedup};
}

}  // namespace feedrail::internal
