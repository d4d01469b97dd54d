#pragma once

#include <string>
#include <vector>

#include "feedrail/plan/plan.h"

namespace feedrail::internal {

/// A plan as it is pickled and sent to a cluster's workers. Both ends run the same version of
/// Feedrail, so this is no stored format.
struct PlanJson {
  /// A list of steps, inputs first: {"step": name, "arguments": {...}, "inputs": [earlier steps],
  /// "slots": how many of `slots` are its own}.
  std::string text;
  std::vector<Slot> slots;
};

Result<PlanJson> ToJsonForm(const Plan& plan);

Result<Plan> FromJsonForm(const PlanJson& form);

}  // namespace feedrail::internal
