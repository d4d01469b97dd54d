#include "feedrail/exec/operators/passes.h"

#include <algorithm>

#include "feedrail/exec/operators/block_requirements.h"
#include "feedrail/plan/facts.h"
#include "feedrail/plan/random_access.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

/// A small input is tried until about so many of its rows have given nothing.
constexpr int64_t kRowsTried = int64_t{1} << 12;
constexpr int64_t kFewestTries = 16;
constexpr int64_t kMostTries = 1024;

int64_t MostRanksOf(const Bound& bound) {
  if (bound.read != nullptr) {
    const SourceInfo& info = bound.scan->info();
    return info.counting == SourceInfo::Counting::kImpossible ? info.num_splits : kEndless;
  }
  if (bound.as<PermuteOptions>() != nullptr) return kEndless;
  int64_t ranks = 0;
  for (const Bound& input : bound.inputs) ranks = AddCounts(ranks, MostRanksOf(input));
  return ranks;
}

/// Whether it ends only once endless repeats have given up on all its sources.
bool HasTriedItself(const Bound& bound) {
  if (bound.inputs.empty() || bound.as<LimitOptions>() != nullptr) return false;
  return IsEndlessRepeat(*bound.node) || std::ranges::all_of(bound.inputs, HasTriedItself);
}

}  // namespace

PassTraits PassTraits::Of(const Bound& input, bool is_permuted) {
  const int64_t tries = kRowsTried / std::max<int64_t>(1, EstimateSize(input).rows);
  const bool by_chance = (is_permuted || VariesByEpoch(input)) && !HasTriedItself(input);
  return {by_chance ? std::clamp(tries, kFewestTries, kMostTries) : 0, MostRanksOf(input)};
}

Status PassTraits::CheckShared(int64_t world) const {
  if (most_ranks == 0 || world <= most_ranks) return {};
  return Status::Invalid(
      "shard() needs rows for ", world, " ranks or streams, but the source has only ", most_ranks,
      most_ranks == 1 ? " shard" : " shards",
      " that cannot be divided, so they would get the same rows. Give it at least as many shards, "
      "or cache() or materialize() it first.");
}

StreamContext ForPass(StreamContext context, bool searches) {
  context.read_ahead = context.read_ahead || searches;
  return context;
}

}  // namespace feedrail::internal
