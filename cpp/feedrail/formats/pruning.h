#pragma once

#include <arrow/compute/type_fwd.h>

#include <map>
#include <string>
#include <vector>

#include "feedrail/formats/source.h"

namespace feedrail::internal {

/// For each split, false if its metadata proves that `predicate` is true of none of its rows.
/// `columns` maps the predicate's names to the source's; any other name may hold anything.
Result<std::vector<bool>> SplitsThatMayMatch(const Source& source,
                                             const arrow::compute::Expression& predicate,
                                             const std::map<std::string, std::string>& columns,
                                             const OpenContext& context);

}  // namespace feedrail::internal
