#pragma once

#include <memory>
#include <vector>

#include "feedrail/exec/operators/mix_state.h"

namespace feedrail::internal {

struct MixSource {
  NodePtr node;
  bool has_mix = false;
};

/// A mix in its place in an executable plan.
struct MixSetup : MixRules {
  std::vector<MixSource> inputs;
  int op = kNoOperator;

  StreamContext InputContext(const StreamContext& context, size_t i) const {
    StreamContext branch = Branch(context, static_cast<int64_t>(i));
    branch.kept = nullptr;
    if (!inputs[i].has_mix) branch.weighting = 0;
    return branch;
  }
};

/// The mix's rows from an encoded MixState on.
Result<StreamPtr> OpenMixStream(std::shared_ptr<const MixSetup> setup, const CursorPtr& state,
                                StreamContext context);

}  // namespace feedrail::internal
