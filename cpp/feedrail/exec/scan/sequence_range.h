#pragma once

#include <deque>
#include <optional>
#include <utility>

#include "feedrail/exec/runtime/stream.h"

namespace feedrail::internal {

/// Part of the epoch's row sequence, from row `row` of the split at `position` up to row
/// `end_row` of the split at `end_position`.
struct SequenceRange {
  int64_t position = 0;
  int64_t row = 0;
  int64_t end_position = 0;
  int64_t end_row = 0;

  auto fields() { return std::tie(position, row, end_position, end_row); }

  bool empty() const { return std::pair(position, row) >= std::pair(end_position, end_row); }

  /// The splits that it touches.
  int64_t parts() const { return end_position - position + (end_row > 0 ? 1 : 0); }

  /// Whether it could be a range of a source with so many splits.
  bool LiesWithin(int64_t splits) const {
    return 0 <= position && position <= end_position && IsCount(row) && IsCount(end_row) &&
           std::pair(end_position, end_row) <= std::pair(splits, int64_t{0});
  }

  /// Removes and returns what lies in the first split.
  SequenceRange TakeSplit() {
    if (position == end_position) return std::exchange(*this, {});
    const SequenceRange first{position, row, position + 1, 0};
    ++position;
    row = 0;
    return first;
  }

  /// Of a range within one split.
  int64_t last_row() const { return end_position > position ? kEndless : end_row; }
};

using SequenceRanges = std::deque<SequenceRange>;

/// Removes and returns what lies in the first split of all.
inline std::optional<SequenceRange> TakeFirstPart(SequenceRanges& ranges) {
  while (!ranges.empty() && ranges.front().empty()) ranges.pop_front();
  return ranges.empty() ? std::nullopt : std::optional(ranges.front().TakeSplit());
}

inline int64_t CountPartsIn(const SequenceRanges& ranges) {
  int64_t parts = 0;
  for (const SequenceRange& range : ranges) parts += range.empty() ? 0 : range.parts();
  return parts;
}

/// Adds a range, as part of the last one if it follows that directly.
inline void AppendRange(SequenceRanges& ranges, const SequenceRange& range) {
  if (!ranges.empty() && ranges.back().end_position == range.position &&
      ranges.back().end_row == range.row) {
    ranges.back().end_position = range.end_position;
    ranges.back().end_row = range.end_row;
  } else {
    ranges.push_back(range);
  }
}

}  // namespace feedrail::internal
