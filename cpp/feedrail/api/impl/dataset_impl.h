#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "feedrail/api/dataset.h"
#include "feedrail/api/impl/user_function.h"
#include "feedrail/api/readers.h"
#include "feedrail/core/printable.h"
#include "feedrail/jobs/drain.h"

namespace feedrail::internal {

/// What a dataset inherits from those that it is made of, beside their plans.
struct Callbacks {
  std::set<std::shared_ptr<const UserFunction>> functions;
  std::function<void(const std::string&)> on_warning;  ///< Null for stderr.

  void PassOnWarnings(RunStats& stats) const;
  void AwaitStoppedCalls() const;
};

struct DatasetImpl {
  Result<Plan> plan;
  Callbacks callbacks;
  std::shared_ptr<StatsSlot> last_run = std::make_shared<StatsSlot>();

  /// The plan must be valid.
  Rank rank() const;
};

/// The way into the public classes.
struct Access {
  static const DatasetImpl& ImplOf(const Dataset& dataset) { return *dataset.impl_; }

  static const std::vector<std::string>& PatternsOf(const Paths& paths) { return paths.patterns_; }
  static bool IsList(const Paths& paths) { return paths.is_list_; }

  static Dataset MakeDataset(Result<Plan> plan, Callbacks callbacks = {}) {
    return Dataset(std::make_shared<const DatasetImpl>(
        DatasetImpl{Presented(std::move(plan)), std::move(callbacks)}));
  }

  /// Fails if `run` is null.
  static Result<Stats> MakeStats(std::shared_ptr<const RunStats> run);
};

}  // namespace feedrail::internal
