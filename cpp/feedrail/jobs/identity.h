#pragma once

#include <cstdint>

#include "feedrail/plan/bound.h"

namespace feedrail::internal {

/// What the rows of a step follow from, apart from the code of the user's functions.
struct RowsIdentity {
  uint64_t plan = 0;     ///< The steps, their options, and the names of the files.
  uint64_t content = 0;  ///< That, and the files' versions or the rows in memory.
  /// False if an input could change and leave `content` the same, since it has no versions.
  bool is_exact = true;
};

/// Of a step after the rewrites. It may list files, and reads the rows that are in memory.
Result<RowsIdentity> IdentifyRows(const Bound& bound, const Settings& settings,
                                  const Cancellation& cancellation);

}  // namespace feedrail::internal
