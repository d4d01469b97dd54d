#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "feedrail/plan/plan.h"
#include "feedrail/plan/read.h"
#include "feedrail/plan/scan_plan.h"

namespace feedrail::internal {

class Scan;

/// A plan's node with its source opened and its schema worked out: what the rewrites change and
/// the executor lowers. It refers to the plan, which must outlive it.
struct Bound {
  const PlanNode* node = nullptr;
  std::vector<Bound> inputs;
  int id = kNoOperator;  ///< Its number in the statistics.
  /// How many steps of its kind (sources, functions, shuffles, splits, ...) come before it. Random
  /// draws follow this, so that adding a step of another kind changes none.
  int ordinal = 0;
  SchemaPtr schema;  ///< Of its output; null if only running can tell.
  /// The columns that are needed of its output, if it gives others too.
  std::optional<std::vector<std::string>> keep;
  bool is_in_source = false;  ///< The scan stage does it, or for a limit knows of it.
  /// A later limit was applied at the source, and relies on this step to keep the row count.
  bool count_is_promised = false;

  OperatorPtr op;  ///< Set if it sees one block at a time.

  // Set if it reads.
  const ReadStep* read = nullptr;
  OpenedSource opened;
  ScanPlan scan_plan;
  std::shared_ptr<const Scan> scan;  ///< Made of `scan_plan` after the rewrites.

  const Step& step() const { return op ? *op : *node->step; }

  template <typename Options>
  const Options* as() const {
    return node->as<Options>();
  }

  /// Whether `test` holds for this step or one that leads to it.
  template <typename Test>
  bool Any(const Test& test) const {
    return test(*this) ||
           std::ranges::any_of(inputs, [&](const Bound& input) { return input.Any(test); });
  }
};

struct BoundPlan {
  Bound root;
  std::vector<OperatorInfo> operators;
  uint64_t plan_fingerprint = 0;      ///< Leaves out whatever cannot change the batches.
  uint64_t released_fingerprint = 0;  ///< As loader states of version 1 have it.
  uint64_t files_fingerprint = 0;
  std::vector<std::shared_ptr<const ContentStamper>> contents;  ///< Of the sources with files.
};

/// Numbers the steps of a tree that has only its nodes, opens its sources, and checks its columns
/// as far as they are known.
Result<BoundPlan> Bind(Bound root, const Settings& settings, const Cancellation& cancellation);

/// Whether this step or an earlier one runs any, so that its rows may be of any size.
bool RunsUserCode(const Bound& bound);

bool IsAnyShuffle(const Bound& bound);

/// Whether a step's rows, or their order, may be others in another epoch or another run.
bool VariesByEpoch(const Bound& bound);

/// The rows that a train_test_split keeps.
SplitSide SideOf(const Bound& split);

}  // namespace feedrail::internal
