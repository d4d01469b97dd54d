#include "feedrail/core/ordering.h"

#include <algorithm>
#include <array>

namespace feedrail::internal {
namespace {

/// Oldest first. A later one is an earlier one with some members changed.
constexpr std::array kOrderings = {OrderingPolicy()};

}  // namespace

const OrderingPolicy& CurrentOrdering() { return kOrderings.back(); }

const OrderingPolicy* FindOrdering(int64_t version) {
  const auto* found = std::ranges::find(kOrderings, version, &OrderingPolicy::version);
  return found != kOrderings.end() ? found : nullptr;
}

}  // namespace feedrail::internal
