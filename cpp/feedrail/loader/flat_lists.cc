#include "feedrail/loader/flat_lists.h"

#include <arrow/buffer.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/loader/nested_rows.h"

namespace feedrail::internal {

Result<FlatLists> FlattenColumn(const std::string& name, std::span<const ColumnPart> parts,
                                std::optional<NumberType> type) {
  int64_t rows = 0;
  for (const ColumnPart& part : parts) rows += part.count;
  ARROW_ASSIGN_OR_RAISE(const BufferPtr buffer, NewBuffer((rows + 1) * sizeof(int64_t)));
  auto* offsets = buffer->mutable_data_as<int64_t>();
  *offsets = 0;
  std::vector<ColumnPart> runs;
  for (const ColumnPart& part : parts) {
    const NestedRows lists(part);
    if (!std::all_of(lists.axes.begin() + 1, lists.axes.end(), std::mem_fn(&RowAxis::is_fixed))) {
      return SchemaError("column '", name, "' has lists within lists, which one array of offsets ",
                         "cannot describe. Pad it with pad_value={'", name, "': value}.");
    }
    const arrow::ArrayData* items = part.data->child_data[0].get();
    for (int64_t row = part.first; row < part.first + part.count; ++row, ++offsets) {
      const auto [first, count] =
          lists.axes[0].IsNull(row) ? EntryRange() : lists.axes[0].Within({row, 1});
      offsets[1] = offsets[0] + count;
      if (count == 0) continue;
      if (runs.empty() || runs.back().data != items ||
          runs.back().first + runs.back().count != first) {
        runs.push_back({items, first, 0});
      }
      runs.back().count += count;
    }
  }
  if (runs.empty()) runs.push_back({parts[0].data->child_data[0].get(), 0, 0});
  ARROW_ASSIGN_OR_RAISE(NdArray values, JoinItems(name, runs, type));
  return FlatLists{std::move(values), {arrow::Type::INT64, {rows + 1}, buffer, buffer->data()}};
}

}  // namespace feedrail::internal
