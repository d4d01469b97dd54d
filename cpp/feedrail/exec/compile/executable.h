#pragma once

#include <memory>
#include <string>
#include <vector>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/plan/plan.h"

namespace feedrail::internal {

/// A process's place among those that share a sharded plan.
struct Rank {
  int64_t rank = 0;
  int64_t world = 1;

  bool operator==(const Rank&) const = default;
};

struct BoundPlan;
struct Remote;

/// What a plan is compiled for. To be counted it needs no columns, and to be written its rows may
/// stay on a cluster.
enum class Purpose : uint8_t { kRows, kCount, kWrite };

/// A plan that is ready to run, any number of times. Thread-safe.
struct Executable {
  NodePtr root;
  std::vector<OperatorInfo> operators;
  Settings settings;
  std::shared_ptr<const Remote> remote;  ///< Null unless it runs on a cluster.
  SchemaPtr schema;                      ///< Null if only running can tell.
  uint64_t plan_fingerprint = 0;
  uint64_t files_fingerprint = 0;
  std::vector<std::shared_ptr<const ContentStamper>> contents;  ///< Of the sources with files.
  std::string explanation;
  bool has_rows_per_rank = false;  ///< It has `rows_per_rank`.
  bool has_equal_shards = false;
  /// Its shards are equal, and follow from counts alone. See StreamContext::equal_counts.
  bool is_foreseeable = false;
  bool splits_are_chosen = false;  ///< By the user, for every source.
  int64_t usual_block_rows = 1;

  /// The context for one epoch of `run`.
  StreamContext Context(std::shared_ptr<Run> run, int64_t epoch, Rank rank) const;

  /// The cursor at which a rank begins an epoch. May count the files' rows.
  Result<CursorPtr> Start(Rank rank, const StreamContext& context) const;
};

/// Opens the plan's sources, rewrites it and lowers it to nodes.
Result<std::shared_ptr<const Executable>> Compile(const Plan& plan,
                                                  const Cancellation& cancellation,
                                                  Purpose purpose = Purpose::kRows);

// The steps of Compile that a cluster's workers take too.
Result<Plan> PlanFor(const Plan& plan, Purpose purpose);
Result<BoundPlan> Rewrite(const Plan& plan, const Settings& settings,
                          const Cancellation& cancellation);

}  // namespace feedrail::internal
