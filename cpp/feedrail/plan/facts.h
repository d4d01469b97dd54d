#pragma once

// What can be told of a plan without opening anything.

#include <string>

#include "feedrail/plan/plan.h"

namespace feedrail::internal {

/// "read_parquet -> shard -> shuffle(seed=7)", as far back as there is one input. Images are
/// shown as decoded where they will be.
std::string Outline(const Plan& plan);

bool IsEndlessRepeat(const PlanNode& node);

/// Whether it repeats for ever.
bool IsEndless(const Plan& plan);

/// Whether it would do so without `rows_per_rank`.
bool RepeatsWithoutLimit(const Plan& plan);

/// Whether a shard of it is several runs of its rows: one from each input, or each repetition.
bool HasSeveralRuns(const Plan& plan);

/// Whether a step takes the first rows of each rank, so that its rows depend on the world size.
bool HasLimitPerRank(const Plan& plan);

/// Whether shards could lack rows that it has unsharded: a limit is divided among the ranks, and
/// one of them may have fewer rows than its part.
bool LimitsUncountedRows(const Plan& plan);

/// Whether its unequal shards, one after the other, are its rows in their order.
bool ShardsFollowEachOther(const Plan& plan);

/// Whether each rank runs all of it and is dealt its rows at the end. That is the only way to equal
/// shards of rows whose number follows from the length of every document.
bool IsDealtAtEnd(const Plan& plan);

/// How its sources are shared out, if they are.
std::optional<Sharding> ShardingOfSources(const Plan& plan);

bool ReadsCache(const Plan& plan);

/// Whether all its sources are caches, and it has no limit. A split may then go before the caches.
bool ReadsOnlyWholeCaches(const Plan& plan);

/// Whether its first rows cost a block at most, and call nothing of the user's.
bool IsCheapToPreview(const Plan& plan);

}  // namespace feedrail::internal
