#include "feedrail/plan/scan_plan.h"

#include <arrow/record_batch.h>

#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"

namespace feedrail::internal {

bool SplitSide::Holds(Position position) const {
  return (ToUnit(Hash(key, position.key, position.row)) < test_share) == is_test;
}

Result<BatchPtr> SplitSide::Filter(const BatchPtr& rows, Position first) const {
  std::vector<RowRef> kept;
  for (uint32_t row = 0; row < rows->num_rows(); ++row) {
    if (Holds({first.key, first.row + row})) kept.push_back({0, row});
  }
  return Gather({rows}, kept);
}

}  // namespace feedrail::internal
