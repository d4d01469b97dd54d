#pragma once

#include <vector>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// Gives a column, which has one type in all the batches, the same dictionaries in all. Indices
/// widen where they must. Ordered categories stay ordered if one batch has them all, in an order
/// that no other contradicts.
Status UnifyDictionaries(std::vector<BatchPtr>& batches, int column);

}  // namespace feedrail::internal
