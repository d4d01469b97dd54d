#include "feedrail/operators/result_collector.h"

#include <arrow/array/data.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>

#include <utility>

#include "feedrail/core/gather.h"

namespace feedrail::internal {
namespace {

/// A part is a sliver if a block would hold more than this many.
constexpr int64_t kSliversInBlock = 16;

/// A view of both arrays as one, if their values are of one width and follow each other in memory.
ArrayDataPtr ViewOfNeighbours(const arrow::ArrayData& head, const arrow::ArrayData& tail) {
  if (head.MayHaveNulls() || tail.MayHaveNulls()) return nullptr;
  const arrow::DataType* type = head.type.get();
  if (type->id() == arrow::Type::EXTENSION) {
    type = static_cast<const arrow::ExtensionType*>(type)->storage_type().get();
  }
  const int64_t length = head.length + tail.length;
  if (type->id() == arrow::Type::FIXED_SIZE_LIST) {
    const int64_t size = static_cast<const arrow::FixedSizeListType*>(type)->list_size();
    const auto values = [size](const arrow::ArrayData& lists) {
      return lists.child_data[0]->Slice(lists.offset * size, lists.length * size);
    };
    ArrayDataPtr both = size > 0 ? ViewOfNeighbours(*values(head), *values(tail)) : nullptr;
    if (!both) return nullptr;
    return arrow::ArrayData::Make(head.type, length, {nullptr}, {std::move(both)}, 0);
  }
  const int64_t width = arrow::is_primitive(type->id()) ? type->byte_width() : 0;
  if (width <= 0) return nullptr;
  const auto* start = head.GetValues<uint8_t>(1, head.offset * width);
  if (start + head.length * width != tail.GetValues<uint8_t>(1, tail.offset * width))
    return nullptr;
  return arrow::ArrayData::Make(
      head.type, length, {nullptr, std::make_shared<arrow::Buffer>(start, length * width)}, 0);
}

/// The batches end to end, at the cost of owning `tail` alone: a column that the function left
/// where it was in `given` is not copied, and any other once. `given` may be null.
Result<BatchPtr> JoinBorrowed(const BatchPtr& head, const BatchPtr& tail, const BatchPtr& given) {
  if (!given || !head->schema()->Equals(*tail->schema(), /*check_metadata=*/true)) {
    return Concatenate({head, tail});
  }
  std::vector<int> moved;
  std::vector<bool> is_view;
  arrow::FieldVector fields;
  arrow::ArrayDataVector views;
  for (int c = 0; c < head->num_columns(); ++c) {
    ArrayDataPtr view = ViewOfNeighbours(*head->column_data(c), *tail->column_data(c));
    is_view.push_back(view != nullptr);
    if (view) {
      fields.push_back(head->schema()->field(c));
      views.push_back(std::move(view));
    } else {
      moved.push_back(c);
    }
  }
  const int64_t rows = head->num_rows() + tail->num_rows();
  ARROW_ASSIGN_OR_RAISE(
      const BatchPtr kept,
      TakeOwnership(arrow::RecordBatch::Make(arrow::schema(std::move(fields)), rows, views),
                    given));
  ARROW_ASSIGN_OR_RAISE(const BatchPtr first, head->SelectColumns(moved));
  ARROW_ASSIGN_OR_RAISE(const BatchPtr second, tail->SelectColumns(moved));
  ARROW_ASSIGN_OR_RAISE(const BatchPtr copied, Concatenate({first, second}));
  arrow::FieldVector all_fields;
  arrow::ArrayDataVector columns;
  for (int next_kept = 0, next_copied = 0; const bool was_kept : is_view) {
    const arrow::RecordBatch& from = was_kept ? *kept : *copied;
    const int c = was_kept ? next_kept++ : next_copied++;
    all_fields.push_back(from.schema()->field(c));
    columns.push_back(from.column_data(c));
  }
  return arrow::RecordBatch::Make(arrow::schema(std::move(all_fields), head->schema()->metadata()),
                                  rows, std::move(columns));
}

}  // namespace

ResultCollector::ResultCollector(BatchPtr input, const OperatorContext& context)
    : input_(std::move(input)), context_(context), ordering_(*context.ordering) {}

Status ResultCollector::Add(BatchPtr part) {
  CountNulls(*part);
  if (part->num_rows() == 0) {
    empty_ = std::move(part);
    return {};
  }
  const int64_t bytes = BytesOf(*part);
  if (IsFull() || (count_ > 0 && !HasSliver() && bytes_ + bytes > 2 * context_.block_bytes)) {
    ARROW_RETURN_NOT_OK(Emit());
  }
  Count(part->num_rows(), bytes);
  parts_.push_back(std::move(part));
  return {};
}

Status ResultCollector::AddBorrowed(const BatchPtr& part, const BatchPtr& given) {
  // What follows the first few rows of a block, as a rule, is all the rest.
  if (!HasSliver() || part->num_rows() <= total_rows_) {
    ARROW_ASSIGN_OR_RAISE(BatchPtr own, TakeOwnership(part, given));
    return Add(std::move(own));
  }
  CountNulls(*part);
  Count(part->num_rows(), BytesOf(*part));
  ARROW_ASSIGN_OR_RAISE(parts_[0], JoinBorrowed(parts_[0], part, given ? input_ : nullptr));
  CountNulls(*parts_[0]);
  return {};
}

Status ResultCollector::Flush() { return HasFullBlock() ? Emit() : Status(); }

Result<BatchPtr> ResultCollector::Take() {
  count_ = bytes_ = 0;
  if (parts_.empty()) return empty_;
  return Concatenate(std::exchange(parts_, {}));
}

bool ResultCollector::IsFull() const {
  return count_ >= ordering_.functions.most_joined_results ||
         (ordering_.cuts_by_bytes && bytes_ >= context_.block_bytes);
}

/// Whether all that waits is one part which is too small to be a block.
bool ResultCollector::HasSliver() const {
  return ordering_.cuts_by_bytes && count_ == 1 && bytes_ * kSliversInBlock < context_.block_bytes;
}

void ResultCollector::Count(int64_t rows, int64_t bytes) {
  ++count_;
  bytes_ += bytes;
  total_rows_ += rows;
  total_bytes_ += bytes;
}

Status ResultCollector::Emit() {
  ARROW_ASSIGN_OR_RAISE(BatchPtr block, Take());
  return context_.emit(std::move(block));
}

}  // namespace feedrail::internal
