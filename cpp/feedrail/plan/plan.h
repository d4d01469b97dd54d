#pragma once

#include <any>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/operators/step.h"
#include "feedrail/options/steps.h"
#include "feedrail/plan/options.h"

namespace feedrail::internal {

class Executor;
struct PlanNode;

struct Sharding {
  std::optional<int64_t> rank;  ///< Both are set, or both are left to the start of iteration.
  std::optional<int64_t> world;
  Remainder remainder = Remainder::kDrop;
  std::optional<int64_t> rows_per_rank;
  std::optional<int64_t> streams;
  std::optional<std::string> mask_column;  ///< The step makes another step of it.

  std::string Describe() const;
};

/// What holds for a plan as a whole, wherever in it that was written.
struct PlanScope {
  PlanOptions options;
  std::optional<Sharding> sharding;
  bool shuffles = false;
  bool is_bucketed = false;  ///< Each of its rows stands for a batch: see core/batch_rows.h.
};

/// A lazy, immutable description of a dataset: its steps as the user wrote them. It is the same
/// thing in C++, in Python, in a pickle and on a cluster. Building one reads nothing.
class Plan {
 public:
  /// Checks the options, which are of the type's own struct, and adds the step to the inputs.
  static Result<Plan> Make(const StepType& type, std::any options, std::vector<Plan> inputs = {});

  /// The same, by the step's name and with named arguments.
  static Result<Plan> Make(std::string_view name, const Arguments& arguments,
                           std::vector<Plan> inputs);

  Result<Plan> Then(const StepType& type, std::any options) const {
    return Make(type, std::move(options), {*this});
  }

  /// With shards that together hold each row once, unless they have `rows_per_rank`.
  Plan KeepingRemainder() const;

  /// The plan, to be run by this executor. Steps that are added later do not inherit it.
  Plan On(std::shared_ptr<const Executor> executor) const;

  const PlanNode& root() const { return *root_; }
  const PlanScope& scope() const;

  /// Null for this process's threads.
  const std::shared_ptr<const Executor>& executor() const { return executor_; }

 private:
  explicit Plan(std::shared_ptr<const PlanNode> root) : root_(std::move(root)) {}

  std::shared_ptr<const PlanNode> root_;
  std::shared_ptr<const Executor> executor_;
};

/// What a step that is being added may change. With several inputs, `scope` is not yet filled in.
struct PlanDraft {
  std::vector<Plan> inputs;
  PlanScope scope;
};

struct PlanNode : PlanDraft {
  const StepType* type = nullptr;
  std::any options;
  StepPtr step;  ///< Null if it only changed the scope.

  /// Null for a step with other options.
  template <typename Options>
  const Options* as() const {
    return std::any_cast<Options>(&options);
  }

  /// Lists the options' fields, for writing or hashing.
  void VisitOptions(Fields& field) const;

  /// The step's description as one printable line.
  std::string Show() const;
};

/// With a Sharding. It applies to the whole plan.
extern const StepType kShardStep;

/// With PlanOptions.
extern const StepType kOptionsStep;

}  // namespace feedrail::internal
