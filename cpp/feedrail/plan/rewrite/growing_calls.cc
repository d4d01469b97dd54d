#include "feedrail/plan/rewrite/growing_calls.h"

#include "feedrail/operators/function.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

bool BlocksAreTheUsers(const Bound& bound, const OrderingPolicy& ordering) {
  if (bound.read != nullptr) {
    const SourceInfo& info = bound.opened.source->info();
    return info.splits_are_chosen ||
           (info.estimated_rows > 0 && info.estimated_rows <= ordering.functions.usual_rows);
  }
  if (const auto* function = bound.as<FunctionOptions>();
      function != nullptr && function->kind == FunctionOptions::Kind::kFlatMap) {
    return false;
  }
  if (const auto* shuffle = bound.as<ShuffleStepOptions>(); shuffle != nullptr) {
    if (shuffle->by_chunk) return true;
    // A window joins blocks, so only a small dataset is still as the user knows it.
    if (bound.Any([&](const Bound& step) {
          if (step.read == nullptr) return false;
          const int64_t rows = step.opened.source->info().estimated_rows;
          return rows == 0 || rows > ordering.functions.usual_rows;
        })) {
      return false;
    }
  }
  return std::ranges::any_of(
      bound.inputs, [&](const Bound& input) { return BlocksAreTheUsers(input, ordering); });
}

}  // namespace

void SizeCallsByOutput(Bound& bound, const OrderingPolicy& ordering) {
  if (!ordering.cuts_by_bytes) return;
  for (Bound& input : bound.inputs) SizeCallsByOutput(input, ordering);
  const FunctionOptions* function = bound.op ? FunctionOptionsOf(*bound.op) : nullptr;
  if (function == nullptr || function->kind != FunctionOptions::Kind::kMapBatches ||
      function->batch_size || function->expands || BlocksAreTheUsers(bound.inputs[0], ordering)) {
    return;
  }
  FunctionOptions options = *function;
  options.sizes_calls = true;
  bound.op = std::make_shared<FunctionOperator>(std::move(options));
}

}  // namespace feedrail::internal
