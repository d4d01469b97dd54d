// Rewrites that bring the steps which permute or pick rows close to the source.

#include "feedrail/plan/random_access.h"

#include "feedrail/core/random.h"
#include "feedrail/operators/decode_images.h"
#include "feedrail/plan/rewrite/rewrite.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

/// Whether a permutation of its input gives a permutation of its output: it makes at most one row
/// of each row, whatever the others are.
bool CommutesWithPermuting(const Bound& bound) {
  using Kind = FunctionOptions::Kind;
  const Step& step = *bound.node->step;
  if (const FunctionOptions* function = FunctionOptionsOf(step)) {
    return function->kind == Kind::kMap || function->kind == Kind::kFilter ||
           function->looks_up_rows;
  }
  if (bound.as<SplitOptions>() != nullptr) {
    return !bound.Any(
        [](const Bound& below) { return below.step().properties().picks_by_position; });
  }
  return bound.as<MaskOptions>() != nullptr ||
         (step.info().kind == OperatorInfo::Kind::kNative && !step.properties().repeats_rows);
}

void InsertAbove(Bound& place, const PlanNode* node) {
  Bound inserted{.node = node};
  inserted.inputs.push_back(std::move(place));
  place = std::move(inserted);
}

void RemoveStep(Bound& bound) { bound = Bound(std::move(bound.inputs[0])); }

bool DecodeAlike(const Bound& first, const Bound& second) {
  const auto* a = first.as<ImageOptions>();
  const auto* b = second.as<ImageOptions>();
  return a != nullptr && b != nullptr && first.node->Show() == second.node->Show() &&
         a->concurrency == b->concurrency && !a->errors.skip && !b->errors.skip;
}

/// Decodes after a union whose inputs are sources that all decode in the same way.
void DecodeAfterUnion(Bound& bound) {
  if (bound.as<UnionOptions>() == nullptr) return;
  const auto is_alike = [&](const Bound& input) {
    return DecodeAlike(bound.inputs[0], input) && !input.Any([](const Bound& below) {
      const auto* read = below.as<FileReadOptions>();
      return below.inputs.empty() && (read == nullptr || read->format->name != "images");
    });
  };
  if (!std::ranges::all_of(bound.inputs, is_alike)) return;
  const PlanNode* decoding = bound.inputs[0].node;
  std::ranges::for_each(bound.inputs, RemoveStep);
  InsertAbove(bound, decoding);
}

/// Where a permutation goes whose input is `input`: before the earliest step that it commutes with
/// and whose output differs between epochs, runs or ranks. Shuffles on the way add nothing, and go.
Bound& PlaceForPermuting(Bound& input) {
  Bound* place = &input;
  for (Bound* below = &input;; below = below->inputs.data()) {
    while (IsAnyShuffle(*below)) RemoveStep(*below);
    DecodeAfterUnion(*below);
    if (!CommutesWithPermuting(*below)) return *place;
    const Step& step = *below->node->step;
    if (step.info().runs_user_code || step.properties().draws_order ||
        below->as<MaskOptions>() != nullptr) {
      place = below->inputs.data();
    }
  }
}

Bound& SourceOfChain(Bound& input) {
  for (Bound* below = &input;; below = below->inputs.data()) {
    while (IsAnyShuffle(*below)) RemoveStep(*below);
    if (below->inputs.empty()) return *below;
  }
}

}  // namespace

void ShuffleBeforeMaps(Bound& bound, const OrderingPolicy& ordering, uint64_t& fingerprint) {
  for (Bound& input : bound.inputs) ShuffleBeforeMaps(input, ordering, fingerprint);
  const auto* options = bound.as<ShuffleStepOptions>();
  if (options == nullptr || options->window || options->by_chunk) return;
  Bound* place = nullptr;
  bool passes_serial = false;
  for (Bound* below = bound.inputs.data(); CommutesWithPermuting(*below);) {
    const FunctionOptions* function = FunctionOptionsOf(below->step());
    below = below->inputs.data();
    if (function == nullptr) continue;
    passes_serial = passes_serial || (function->is_serial && !function->looks_up_rows);
    if (function->kind != FunctionOptions::Kind::kFilter && !RunsUserCode(*below)) place = below;
  }
  if (place == nullptr) return;
  if (passes_serial) fingerprint = Hash(fingerprint, bound.id);
  if (passes_serial || !ordering.draws_pieces) return;
  Bound shuffle = std::move(bound);
  bound = std::move(shuffle.inputs[0]);
  shuffle.schema = place->schema;
  shuffle.inputs[0] = std::move(*place);
  *place = std::move(shuffle);
}

void PickRowsEarly(Bound& bound) {
  for (Bound& input : bound.inputs) PickRowsEarly(input);
  const bool permutes = bound.as<PermuteOptions>() != nullptr;
  if (!permutes && bound.as<TakeRowsOptions>() == nullptr) return;
  const PlanNode* node = bound.node;
  RemoveStep(bound);
  InsertAbove(permutes ? PlaceForPermuting(bound) : SourceOfChain(bound), node);
}

}  // namespace feedrail::internal
