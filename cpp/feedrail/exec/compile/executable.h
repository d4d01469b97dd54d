#pragma once

#include <memory>
#include <string>
#include <vector>

#include "feedrail/exec/runtime/executor.h"
#include "feedrail/plan/mixes.h"

namespace feedrail::internal {

/// A process's place among those that share a sharded plan.
struct Rank {
  int64_t rank = 0;
  int64_t world = 1;

  bool operator==(const Rank&) const = default;
};

class ContentStamper;

/// A plan that is ready to run, any number of times. Thread-safe.
struct Executable {
  NodePtr root;
  /// Set after `bucket`, when each of the root's blocks is a batch. It has the root's cursors, and
  /// a row for each batch.
  NodePtr batches;
  std::vector<OperatorInfo> operators;
  Settings settings;
  ExecutorPtr executor;
  Purpose purpose = Purpose::kRows;
  SchemaPtr schema;  ///< Null if only running can tell.
  uint64_t plan_fingerprint = 0;
  uint64_t state_fingerprint = 0;  ///< Also tells the streams, which no worker knows of.
  uint64_t released_fingerprint = 0;
  uint64_t files_fingerprint = 0;
  std::vector<std::shared_ptr<const ContentStamper>> contents;  ///< Of the sources with files.
  std::string explanation;
  std::optional<int64_t> rows_per_rank;
  std::optional<int64_t> streams;
  bool has_equal_shards = false;
  bool is_dealt_at_end = false;  ///< See IsDealtAtEnd. One rank's cursor then stands for all.
  /// Its shards are equal, and follow from counts alone. See StreamContext::equal_counts.
  bool is_foreseeable = false;
  bool has_expected_count = false;  ///< See EqualShardsOptions.
  bool has_split = false;
  bool splits_are_chosen = false;  ///< By the user, for every source.
  int64_t usual_block_rows = 1;
  std::vector<MixHistory> mixes;  ///< As MixesOf lists them.
  int last_mix = kNoOperator;

  int64_t weighting() const { return mixes.empty() ? 0 : std::ssize(mixes[0]) - 1; }

  /// Whether its rows are shared out to several ranks or streams.
  bool IsShared(Rank rank) const { return streams.value_or(rank.world) > 1; }

  /// The context for one epoch of `run`.
  StreamContext Context(std::shared_ptr<Run> run, int64_t epoch, Rank rank) const;

  /// The cursor at which a rank begins an epoch. May count the files' rows.
  Result<CursorPtr> Start(Rank rank, const StreamContext& context) const;

  /// What so many ranks share out when they begin an epoch, whatever `rows_per_rank` is later.
  CursorPtr Whole(int64_t world) const;
};

/// Opens the plan's sources, rewrites it and lowers it to nodes. `ordering` is by default the one
/// for epochs that start afresh.
Result<std::shared_ptr<const Executable>> Compile(const Plan& plan,
                                                  const Cancellation& cancellation,
                                                  Purpose purpose = Purpose::kRows,
                                                  const OrderingPolicy* ordering = nullptr);

}  // namespace feedrail::internal
