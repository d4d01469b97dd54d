#include "feedrail/plan/json_form.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

namespace feedrail::internal {
namespace {

/// Each step once, after its inputs. A chain may be too long to recurse along.
std::vector<const PlanNode*> InputsFirst(const Plan& plan) {
  std::vector<const PlanNode*> nodes;
  std::set<const PlanNode*> seen;
  std::vector<std::pair<const PlanNode*, size_t>> path = {{&plan.root(), 0}};
  while (!path.empty()) {
    auto& [node, next_input] = path.back();
    if (next_input == node->inputs.size()) {
      nodes.push_back(node);
      path.pop_back();
    } else if (const PlanNode* input = &node->inputs[next_input++].root();
               seen.insert(input).second) {
      path.emplace_back(input, 0);
    }
  }
  return nodes;
}

}  // namespace

Result<PlanJson> ToJsonForm(const Plan& plan) {
  PlanJson form;
  nlohmann::json steps;
  std::map<const PlanNode*, size_t> numbers;
  for (const PlanNode* node : InputsFirst(plan)) {
    ARROW_ASSIGN_OR_RAISE(const Arguments arguments,
                          Fields::Write([&](Fields& field) { node->VisitOptions(field); }));
    numbers[node] = steps.size();
    nlohmann::json& step = steps.emplace_back(nlohmann::json{{"step", node->type->name},
                                                             {"arguments", *arguments.json},
                                                             {"slots", arguments.slots.size()}});
    for (const Plan& input : node->inputs) step["inputs"].push_back(numbers.at(&input.root()));
    form.slots.insert(form.slots.end(), arguments.slots.begin(), arguments.slots.end());
  }
  form.text = steps.dump();
  return form;
}

Result<Plan> FromJsonForm(const PlanJson& form) {
  return Guarded([&]() -> Result<Plan> {
    std::vector<Plan> plans;
    size_t next_slot = 0;
    for (const nlohmann::json& step : nlohmann::json::parse(form.text)) {
      Arguments arguments{std::make_shared<nlohmann::json>(step.at("arguments"))};
      while (arguments.slots.size() < step.at("slots"))
        arguments.slots.push_back(form.slots.at(next_slot++));
      std::vector<Plan> inputs;
      for (const size_t input : step.value("inputs", std::vector<size_t>()))
        inputs.push_back(plans.at(input));
      ARROW_ASSIGN_OR_RAISE(
          Plan plan, Plan::Make(step.at("step").get<std::string>(), arguments, std::move(inputs)));
      plans.push_back(std::move(plan));
    }
    return plans.at(plans.size() - 1);
  });
}

}  // namespace feedrail::internal
