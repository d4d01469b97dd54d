#pragma once

#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// Arrow's safe cast, with the checks that it lacks. For the leaves of core/cast.h.
Result<ArrayPtr> CastPlain(const ArrayPtr& array, const TypePtr& type, bool integers_may_round);

}  // namespace feedrail::internal
