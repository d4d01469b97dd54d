#pragma once

#include <memory>
#include <vector>

#include "feedrail/loader/checkpoint.h"

namespace feedrail::internal {

/// Compiles a plan with the weights that loader states tell of, once for each set of them. Each
/// method gets the plan as it is, compiled with the state's ordering.
class OtherWeights {
 public:
  using Compiled = std::shared_ptr<const Executable>;

  /// The arguments must outlive it.
  OtherWeights(const Plan& plan, bool are_allowed, const Cancellation& cancellation)
      : plan_(plan), are_allowed_(are_allowed), cancellation_(cancellation) {}

  /// The plan with the `stored` weights, or as it is if those cannot be its own.
  Result<Compiled> AsSaved(const std::vector<MixHistory>& stored, const Compiled& own);

  /// What finishes the epoch of a state that fits `saved`, or null if that has not begun. Fails if
  /// the weights differ and may not.
  Result<Compiled> ToFinish(const Checkpoint& state, const Compiled& saved, const Compiled& own);

 private:
  Status CheckShardsStayEqual(const Checkpoint& state, const Executable& saved,
                              const Executable& own) const;

  const Plan& plan_;
  bool are_allowed_;
  const Cancellation& cancellation_;
  std::vector<Compiled> compiled_;
};

}  // namespace feedrail::internal
