#pragma once

#include <string>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/plan/bound.h"

namespace feedrail::internal {

/// What is known of an input that is read again and again.
struct PassTraits {
  /// How many passes in a row may have no rows by chance, before it is taken to have none.
  int64_t empty_by_chance = 0;
  /// The ranks that one pass can have rows for: few, if its splits cannot be divided.
  int64_t most_ranks = kEndless;

  /// With `is_permuted`, a shuffle further on has its sources change their order in each pass.
  static PassTraits Of(const Bound& input, bool is_permuted = false);

  /// Fails if some of so many ranks could only get the rows of another.
  Status CheckShared(int64_t world) const;
};

/// The context for a pass. One that searches for rows after empty passes reads ahead, however few
/// are wanted: going block by block would save little work, and costs a cluster a task for each.
StreamContext ForPass(StreamContext context, bool searches);

}  // namespace feedrail::internal
