#pragma once

#include "feedrail/formats/row_access.h"
#include "feedrail/plan/bound.h"

namespace feedrail::internal {

/// Whether each of a step's rows can be read alone from its sources. Those must allow it, and only
/// unions, limits, splits and native steps that draw nothing may follow them.
bool IsReadInPlace(const Bound& bound);

/// The rows of such a step, numbered in the order in which it gives them. Finding those that pass a
/// filter reads its columns once, and keeps a bit for each row. Files may be mapped, up to half the
/// memory limit. What sources keep in memory to find their rows is added to `held_bytes`.
Result<RowAccessPtr> OpenInPlace(const Bound& bound, const Settings& settings,
                                 const Cancellation& cancellation, int64_t* held_bytes = nullptr);

/// From a sample. Larger rows that it missed are too rare to be in a random block of
/// `kMostRandomRows` more than a few times.
int64_t MeanRowBytes(int64_t rows, const std::function<int64_t(int64_t)>& bytes_of_row);
constexpr int64_t kMostRandomRows = int64_t{1} << 15;

}  // namespace feedrail::internal
