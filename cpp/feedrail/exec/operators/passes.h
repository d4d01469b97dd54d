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

  static PassTraits Of(const Bound& input);

  /// Fails if some of so many ranks could only get the rows of another.
  Status CheckShared(int64_t world) const;
};

}  // namespace feedrail::internal
