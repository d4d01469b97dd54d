#include "feedrail/core/ordering.h"

#include <algorithm>
#include <array>

namespace feedrail::internal {
namespace {

/// Oldest first. A later one is an earlier one with some members changed.
constexpr std::array kOrderings = {OrderingPolicy(), OrderingPolicy{.version = 2,
                                                                    .draws_pieces = true,
                                                                    .enters_files = true,
                                                                    .rows_have_identity = true,
                                                                    .cuts_by_bytes = true,
                                                                    .fills_batches = true,
                                                                    .makes_up_skips = true}};

}  // namespace

const OrderingPolicy& CurrentOrdering() { return kOrderings.back(); }

const OrderingPolicy* FindOrdering(int64_t version) {
  const auto* found = std::ranges::find(kOrderings, version, &OrderingPolicy::version);
  return found != kOrderings.end() ? found : nullptr;
}

}  // namespace feedrail::internal
