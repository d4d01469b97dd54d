#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/exec/compile/executable.h"

namespace feedrail::internal {

/// How the ranks of a plan in equal_counts came to where they are, so that any one of them can work
/// out the cursors of all. An epoch is a series of phases, one for each world size and weighting
/// that it ran at. A phase shares the rows out anew if its world size is new.
struct History {
  struct Phase {
    int64_t world = 1;
    int64_t rows = 0;  ///< That each rank delivered.
    int64_t weighting = 0;

    bool operator==(const Phase&) const = default;
  };

  Cursors origin = {nullptr};  ///< What the first phase shared out.
  std::vector<Phase> phases;   ///< Before the current one.
};

/// Where one rank stands.
struct Checkpoint {
  int64_t epoch = 0;
  Rank rank;
  bool begun = false;  ///< If not, the epoch is whole and the rest means nothing.
  CursorPtr cursor;
  /// Delivered in the current phase. After `bucket` it counts batches, in which ranks keep step.
  int64_t rows = 0;
  int64_t phase = 0;  ///< How often `rows` has begun anew in this epoch.
  std::optional<History> history;
  /// Of a stored state. Null if its epoch has not begun, and so gets the current ordering.
  const OrderingPolicy* ordering = nullptr;
  int64_t weighting = 0;  ///< Of a stored state.
  /// What a stored state's epoch is to be finished with, if it has begun.
  std::shared_ptr<const Executable> plan;
};

/// A loader state, as JSON. See docs/resuming.md for the format.
std::string EncodeState(const Checkpoint& checkpoint, const Executable& plan,
                        const Cancellation& cancellation);

/// Gives the plan as it is compiled with an ordering; for null, the one of a fresh epoch.
using PlanUnder = std::function<Result<std::shared_ptr<const Executable>>(const OrderingPolicy*)>;

/// Refuses a state that is damaged, newer than this version, or of another plan or other files.
/// With `allows_weights`, the weights of its mixes may differ from those of `plan`.
Result<std::vector<Checkpoint>> DecodeStates(const std::vector<std::string>& states,
                                             const Plan& plan, const PlanUnder& plan_under,
                                             bool allows_weights, const Cancellation& cancellation);

}  // namespace feedrail::internal
