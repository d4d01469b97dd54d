#include "feedrail/formats/row_access.h"

#include <algorithm>
#include <map>
#include <vector>

#include "feedrail/core/gather.h"

namespace feedrail::internal {

RowAccessPtr RowAccessOf(const SourcePtr& source) {
  RowAccessPtr access = std::dynamic_pointer_cast<const RowAccess>(source);
  return access && access->reads_rows_alone() ? access : nullptr;
}

size_t PartWithRow(RowList ends, int64_t row) {
  return std::ranges::upper_bound(ends, row) - ends.begin();
}

Result<BatchPtr> TakeFromParts(RowList ends, RowList rows,
                               const std::function<Result<BatchPtr>(size_t, RowList)>& take) {
  if (ends.size() == 1) return take(0, rows);
  struct Wanted {
    uint32_t batch = 0;
    std::vector<int64_t> rows;
  };
  std::map<size_t, Wanted> parts;
  std::vector<RowRef> order;
  order.reserve(rows.size());
  for (const int64_t row : rows) {
    const size_t part = PartWithRow(ends, row);
    order.push_back({static_cast<uint32_t>(part), static_cast<uint32_t>(parts[part].rows.size())});
    parts[part].rows.push_back(row - (part > 0 ? ends[part - 1] : 0));
  }
  std::vector<BatchPtr> batches;
  for (auto& [part, wanted] : parts) {
    wanted.batch = static_cast<uint32_t>(batches.size());
    ARROW_ASSIGN_OR_RAISE(batches.emplace_back(), take(part, wanted.rows));
  }
  if (batches.size() == 1) return batches[0];
  for (RowRef& each : order) each.source = parts[each.source].batch;
  ARROW_RETURN_NOT_OK(Unify(batches));
  return Gather(batches, order);
}

Result<BatchPtr> TakeFromBatch(const BatchPtr& batch, RowList rows) {
  std::vector<RowRef> order;
  order.reserve(rows.size());
  for (const int64_t row : rows) order.push_back({0, static_cast<uint32_t>(row)});
  return Gather({batch}, order);
}

}  // namespace feedrail::internal
