#pragma once

// Filters on what a file's path tells, which are answered without opening the file.

#include <vector>

#include "feedrail/formats/source.h"
#include "feedrail/plan/scan_plan.h"

namespace feedrail::internal {

/// As SplitsThatMayMatch, where kPathColumn is each split's path.
Result<std::vector<bool>> SplitsThatMayMatchWithPaths(const Source& source,
                                                      const Predicate& predicate,
                                                      const OpenContext& context);

/// For a source whose rows are files: clears the entry of `kept` for each one that fails a
/// condition of the predicate on SourceInfo::listed_columns.
Status RuleOutFiles(const Source& source, const Predicate& predicate, const OpenContext& context,
                    std::vector<bool>& kept);

}  // namespace feedrail::internal
