#pragma once

// Sources that drop rows before ranks are dealt theirs, so that the kept rows can be counted and
// shared out equally.

#include <functional>
#include <vector>

#include "feedrail/formats/source.h"
#include "feedrail/operators/segment.h"

namespace feedrail::internal {

/// One side of a train_test_split.
struct Sample {
  uint64_t key = 0;
  double test_share = 0;
  bool is_test = false;

  bool Holds(Position position) const;

  /// The rows of this side among consecutive ones from `first` on.
  Result<BatchPtr> Filter(const BatchPtr& rows, Position first) const;
};

/// The rows on one side of a split, chosen by their position. Timed as operator `op`.
SourcePtr SampleOf(SourcePtr source, Sample sample, uint64_t position_key, int op);

/// The output of native `steps`. Counting runs `counting_steps`, which give the same rows with
/// fewer columns, over `counting_source`.
SourcePtr Through(SourcePtr source, std::vector<SegmentStep> steps, SchemaPtr schema,
                  SourcePtr counting_source, std::vector<SegmentStep> counting_steps);

}  // namespace feedrail::internal
