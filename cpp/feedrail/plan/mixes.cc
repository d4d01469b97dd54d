#include "feedrail/plan/mixes.h"

#include <arrow/util/string.h>

#include <algorithm>
#include <charconv>
#include <span>
#include <stdexcept>

#include "feedrail/plan/facts.h"
#include "feedrail/plan/random_access.h"

namespace feedrail::internal {
namespace {

template <typename Number>
Number NumberOfSchedule(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw std::invalid_argument("a schedule is not made of numbers");
  }
  return number;
}

/// Takes the histories that it uses from the front of `left`.
Result<Plan> Reweigh(const Plan& plan, std::span<const MixHistory>& left) {
  const PlanNode& node = plan.root();
  if (node.type == &kPermuteStep) return plan;
  const size_t before = left.size();
  std::vector<Plan> inputs;
  for (const Plan& input : node.inputs) {
    ARROW_ASSIGN_OR_RAISE(Plan rebuilt, Reweigh(input, left));
    inputs.push_back(std::move(rebuilt));
  }
  if (node.as<MixOptions>() == nullptr) {
    return left.size() == before ? plan : Plan::Make(*node.type, node.options, std::move(inputs));
  }
  const MixHistory& history = left.front();
  left = left.subspan(1);
  if (history.empty() || history.back().empty()) return Status::Invalid("mix needs weights.");
  MixOptions options = *node.as<MixOptions>();
  options.weights = history.back().front().weights;
  options.later.assign(history.back().begin() + 1, history.back().end());
  options.earlier.assign(history.begin(), history.end() - 1);
  return Plan::Make(kMixStep, std::move(options), std::move(inputs));
}

}  // namespace

MixHistory HistoryOf(const MixOptions& options) {
  MixHistory history = options.earlier;
  MixSchedule& own = history.emplace_back(options.later);
  own.insert(own.begin(), {0, options.weights});
  return history;
}

std::string ScheduleText(const MixSchedule& schedule) {
  std::string text;
  for (const auto& [rows_so_far, weights] : schedule) {
    text += (text.empty() ? "" : "; ") + std::to_string(rows_so_far) + ":";
    for (const double weight : weights) text += " " + ShortestText(weight);
  }
  return text;
}

MixSchedule ParseSchedule(std::string_view text) {
  MixSchedule schedule;
  for (std::string_view phase : arrow::internal::SplitString(text, ';')) {
    if (phase.starts_with(' ')) phase.remove_prefix(1);
    const size_t colon = std::min(phase.find(": "), phase.size());
    schedule.push_back({NumberOfSchedule<int64_t>(phase.substr(0, colon))});
    for (const std::string_view weight :
         arrow::internal::SplitString(phase.substr(colon + 2), ' ')) {
      schedule.back().weights.push_back(NumberOfSchedule<double>(weight));
    }
  }
  return schedule;
}

bool CutsDatasetShort(const MixSchedule& schedule) {
  return std::ranges::any_of(schedule, [&](const WeightsFrom& phase) {
    return !std::ranges::equal(phase.weights, schedule.back().weights,
                               [](double then, double last) { return then == 0 || last > 0; });
  });
}

bool NeverRunsOut(const MixSchedule& schedule, const std::vector<Plan>& datasets) {
  for (size_t i = 0; i < datasets.size(); ++i) {
    if (schedule.back().weights[i] > 0 && RepeatsWithoutLimit(datasets[i])) return true;
  }
  return false;
}

std::vector<const PlanNode*> MixesOf(const Plan& plan) {
  const PlanNode& node = plan.root();
  std::vector<const PlanNode*> mixes;
  if (node.type == &kPermuteStep) return mixes;
  for (const Plan& input : node.inputs) std::ranges::copy(MixesOf(input), back_inserter(mixes));
  if (node.as<MixOptions>() != nullptr) mixes.push_back(&node);
  return mixes;
}

Result<Plan> WithMixWeights(const Plan& plan, const std::vector<MixHistory>& histories) {
  if (histories.size() != MixesOf(plan).size()) return Status::Invalid("the mixes differ.");
  std::span<const MixHistory> left(histories);
  ARROW_ASSIGN_OR_RAISE(const Plan rebuilt, Reweigh(plan, left));
  return rebuilt.On(plan.executor());
}

int LastMixOf(const Bound& root) {
  if (root.as<MixOptions>() != nullptr) return root.id;
  const bool passes_rows_on =
      root.inputs.size() == 1 && root.node->type != &kPermuteStep &&
      (root.is_in_source || root.step().properties().count != CountEffect::kChanges);
  return passes_rows_on ? LastMixOf(root.inputs[0]) : kNoOperator;
}

}  // namespace feedrail::internal
