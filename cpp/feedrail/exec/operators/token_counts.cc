#include "feedrail/exec/operators/token_counts.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "feedrail/operators/list_column.h"

namespace feedrail::internal {
namespace {

/// Null unless the column holds lists of integers, as a tensor of one axis does too.
std::shared_ptr<arrow::Array> AsTokenLists(std::shared_ptr<arrow::Array> column) {
  if (column && column->type_id() == arrow::Type::EXTENSION) {
    column = static_cast<const arrow::ExtensionArray&>(*column).storage();
  }
  const bool holds_integers = column && arrow::is_list(column->type_id()) &&
                              arrow::is_integer(column->type()->field(0)->type()->id());
  return holds_integers ? column : nullptr;
}

template <typename Integer>
int64_t CountZeroSegments(const arrow::ArrayData& items, int64_t first, int64_t count) {
  return std::ranges::count(std::span(items.GetValues<Integer>(1) + first, count), 0U);
}

std::vector<uint32_t> CountInLists(const ListColumn& lists, int64_t rows, bool leaves_out_zeros) {
  const int width = lists.items()->type->byte_width();
  const auto zeros = width == 1   ? CountZeroSegments<uint8_t>
                     : width == 2 ? CountZeroSegments<uint16_t>
                     : width == 4 ? CountZeroSegments<uint32_t>
                                  : CountZeroSegments<uint64_t>;
  std::vector<uint32_t> counts(rows);
  for (int64_t row = 0; row < rows; ++row) {
    int64_t count = lists.Length(row);
    if (leaves_out_zeros) count -= zeros(*lists.items(), lists.Start(row), count);
    counts[row] = static_cast<uint32_t>(count);
  }
  return counts;
}

}  // namespace

std::vector<uint32_t> CountTokens(const arrow::RecordBatch& rows) {
  auto lists = AsTokenLists(rows.GetColumnByName("segment_ids"));
  const bool has_segments = lists != nullptr;
  if (!lists) lists = AsTokenLists(rows.GetColumnByName("input_ids"));
  for (int i = 0; !lists && i < rows.num_columns(); ++i) {
    // The pixels of an image are a tensor of integers too.
    if (arrow::is_list(rows.schema()->field(i)->type()->id())) lists = AsTokenLists(rows.column(i));
  }
  const std::optional<ListColumn> column = lists ? ListColumn::Of(*lists->data()) : std::nullopt;
  return column ? CountInLists(*column, rows.num_rows(), has_segments) : std::vector<uint32_t>();
}

}  // namespace feedrail::internal
