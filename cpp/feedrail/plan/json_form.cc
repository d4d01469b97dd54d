#include "feedrail/plan/json_form.h"

#include <map>
#include <nlohmann/json.hpp>

namespace feedrail::internal {
namespace {

/// A step that several others read from is written once.
struct JsonFormWriter {
  Result<size_t> Add(const PlanNode& node) {
    if (const auto found = numbers.find(&node); found != numbers.end()) return found->second;
    std::vector<size_t> inputs;
    for (const Plan& input : node.inputs) {
      ARROW_ASSIGN_OR_RAISE(inputs.emplace_back(), Add(input.root()));
    }
    ARROW_ASSIGN_OR_RAISE(const Arguments arguments,
                          Fields::Write([&](Fields& field) { node.VisitOptions(field); }));
    std::vector<size_t> own_slots;
    for (const Slot& slot : arguments.slots) {
      own_slots.push_back(slots.size());
      slots.push_back(slot);
    }
    steps.push_back({{"step", node.type->name},
                     {"arguments", *arguments.json},
                     {"inputs", inputs},
                     {"slots", own_slots}});
    return numbers[&node] = steps.size() - 1;
  }

  nlohmann::json steps;
  std::vector<Slot> slots;
  std::map<const PlanNode*, size_t> numbers;
};

}  // namespace

Result<PlanJson> ToJsonForm(const Plan& plan) {
  JsonFormWriter writer;
  ARROW_RETURN_NOT_OK(writer.Add(plan.root()));
  return Guarded(
      [&]() -> Result<PlanJson> { return PlanJson{writer.steps.dump(), std::move(writer.slots)}; });
}

Result<Plan> FromJsonForm(const PlanJson& form) {
  return Guarded([&]() -> Result<Plan> {
    std::vector<Plan> plans;
    for (const nlohmann::json& step : nlohmann::json::parse(form.text)) {
      Arguments arguments{std::make_shared<nlohmann::json>(step.at("arguments"))};
      for (const size_t slot : step.at("slots")) arguments.slots.push_back(form.slots.at(slot));
      std::vector<Plan> inputs;
      for (const size_t input : step.at("inputs")) inputs.push_back(plans.at(input));
      ARROW_ASSIGN_OR_RAISE(
          Plan plan, Plan::Make(step.at("step").get<std::string>(), arguments, std::move(inputs)));
      plans.push_back(std::move(plan));
    }
    return plans.at(plans.size() - 1);
  });
}

}  // namespace feedrail::internal
