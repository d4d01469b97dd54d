#pragma once

#include "feedrail/plan/bound.h"

namespace feedrail::internal {

/// Binds a plan and applies every rewrite.
Result<BoundPlan> Rewrite(const Plan& plan, const Settings& settings,
                          const Cancellation& cancellation);

/// The plan as a tree of Bounds that have only their nodes.
Bound TreeOf(const Plan& plan);

// The rewrites, in the order in which they are applied. The first three come before binding, and so
// decide the steps' numbers and the fingerprint.

/// Moves a shuffle, a split, a limit, a repeat or a filter in front of decode_images, where it
/// gives the same rows while the images are small.
void DecodeLate(Bound& bound);

/// Moves a shuffle in front of a function that only looks rows up.
void ShuffleBeforeLookups(Bound& bound);

/// Moves a permutation in front of the functions that work row by row, so that their output need
/// not be staged, and take_rows to the source.
void PickRowsEarly(Bound& bound);

/// Moves a shuffle with the default window in front of the `map`s of a source's rows. They may
/// enlarge those, and a window would then be full after a piece or two. A serial function keeps it
/// back, which changes the order and so the plan's `fingerprint`.
void ShuffleBeforeMaps(Bound& bound, const OrderingPolicy& ordering, uint64_t& fingerprint);

/// Tells each source of the later filters, so that it can leave out the splits in which they would
/// keep no row. The filters stay.
void PushPredicatesDown(Bound& bound, std::vector<Predicate> predicates = {});

/// Has each step produce only the columns that later ones use. `needed` are those wanted of
/// `bound` itself; nothing means all.
Status PushColumnsDown(Bound& bound, const std::optional<Names>& needed);

/// Moves into the scan stage what decides which rows are used, so that those rows can be counted
/// and shared out: a train_test_split, and in a sharded plan also a limit and the native filters
/// that directly follow a source.
Status PushRowsDown(Bound& root, const std::optional<Sharding>& sharding);

/// Moves a stack_columns that follows a shuffle in front of it, unless that enlarges the rows. The
/// shuffle then copies a row in one piece, not value by value from each column.
void StackBeforeShuffles(Bound& bound);

}  // namespace feedrail::internal
