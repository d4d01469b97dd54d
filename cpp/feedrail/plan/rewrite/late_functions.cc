// Rewrites that let an expensive function see fewer rows, or see them later.

#include <array>

#include "feedrail/operators/cast.h"
#include "feedrail/operators/decode_images.h"
#include "feedrail/operators/expression.h"
#include "feedrail/operators/key_split.h"
#include "feedrail/operators/projection.h"
#include "feedrail/operators/sample.h"
#include "feedrail/plan/rewrite/rewrite.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

/// Makes `top` the input of `target`, which is one of the steps that lead to it.
void MoveInFrontOf(Bound& top, Bound& target) {
  const PlanNode* moved = top.node;
  Bound* place = &top;
  for (; place != &target; place = place->inputs.data()) place->node = place->inputs[0].node;
  place->node = moved;
}

/// Whether it gives the same rows before decoding, and before the steps on columns that follow it.
bool OnlyReorders(const Bound& bound) {
  return bound.as<ShuffleStepOptions>() != nullptr || bound.as<SplitOptions>() != nullptr ||
         bound.as<Sharding>() != nullptr || bound.as<PlanOptions>() != nullptr;
}

bool WorksOnColumns(const Bound& bound) {
  return std::ranges::count(
             std::array{&kSelectStep, &kDropStep, &kRenameStep, &kCastStep, &kWithColumnStep},
             bound.node->type) > 0;
}

bool MayPrecede(const Bound& bound, const ImageOptions& decoding) {
  if (const auto* filter = bound.as<FilterOptions>()) {
    return std::ranges::all_of(arrow::compute::FieldsInExpression(*filter->expr),
                               [&](const arrow::FieldRef& column) {
                                 return column.IsName() && *column.name() != decoding.column;
                               });
  }
  if (bound.as<KeySplitOptions>() != nullptr || bound.as<SampleOptions>() != nullptr) {
    const Step& step = *bound.node->step;
    return !step.NeededColumns({})->contains(decoding.column) &&
           !(step.properties().repeats_rows && decoding.errors.skip);
  }
  const bool counts = bound.as<LimitOptions>() != nullptr || bound.as<RepeatOptions>() != nullptr;
  return OnlyReorders(bound) || (counts && !decoding.errors.skip);
}

}  // namespace

void DecodeLate(Bound& bound) {
  for (Bound& input : bound.inputs) DecodeLate(input);
  Bound* earliest = &bound;
  for (Bound* below = &bound; below->inputs.size() == 1;) {
    below = below->inputs.data();
    const auto* decoding = below->as<ImageOptions>();
    if (decoding != nullptr && MayPrecede(bound, *decoding)) {
      earliest = below;
    } else if (!WorksOnColumns(*below) || !OnlyReorders(bound)) {
      break;
    }
  }
  MoveInFrontOf(bound, *earliest);
}

void ShuffleBeforeLookups(Bound& bound) {
  for (Bound& input : bound.inputs) ShuffleBeforeLookups(input);
  if (bound.as<ShuffleStepOptions>() == nullptr) return;
  const FunctionOptions* function = FunctionOptionsOf(*bound.inputs[0].node->step);
  if (function != nullptr && function->looks_up_rows) MoveInFrontOf(bound, bound.inputs[0]);
}

}  // namespace feedrail::internal
