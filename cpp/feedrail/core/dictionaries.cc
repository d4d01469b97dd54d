#include "feedrail/core/dictionaries.h"

#include <arrow/array.h>
#include <arrow/chunked_array.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/nesting.h"

namespace feedrail::internal {
namespace {

const arrow::Array& CategoriesOf(const ArrayPtr& coded) {
  return *static_cast<const arrow::DictionaryArray&>(*coded).dictionary();
}

bool ShareDictionaries(const ArrayDataPtr& one, const ArrayDataPtr& other) {
  return one->dictionary == other->dictionary &&
         std::ranges::equal(one->child_data, other->child_data, ShareDictionaries);
}

/// Whether the categories of each are among those of the first, and in their order.
Result<bool> FollowFirstOrder(const arrow::ArrayVector& chunks) {
  const arrow::Array& first = CategoriesOf(chunks[0]);
  ARROW_ASSIGN_OR_RAISE(const auto unifier, arrow::DictionaryUnifier::Make(first.type()));
  for (const ArrayPtr& chunk : chunks) {
    BufferPtr numbers;
    ARROW_RETURN_NOT_OK(unifier->Unify(CategoriesOf(chunk), &numbers));
    const auto places = numbers->span_as<int32_t>().first(CategoriesOf(chunk).length());
    if (!std::ranges::is_sorted(places) || (!places.empty() && places.back() >= first.length())) {
      return false;
    }
  }
  return true;
}

Result<std::shared_ptr<arrow::ChunkedArray>> UnifiedAs(arrow::ArrayVector chunks,
                                                       const TypePtr& type) {
  for (ArrayPtr& chunk : chunks) {
    ARROW_ASSIGN_OR_RAISE(chunk, CastArray(chunk, type));
  }
  return arrow::DictionaryUnifier::UnifyChunkedArray(
      std::make_shared<arrow::ChunkedArray>(std::move(chunks)), BufferPool());
}

}  // namespace

Status UnifyDictionaries(std::vector<BatchPtr>& batches, int column) {
  FieldPtr field = batches[0]->schema()->field(column);
  const arrow::DataType& type = *field->type();
  const auto is_coded = [](const arrow::DataType& of) {
    return of.id() == arrow::Type::DICTIONARY;
  };
  if (!is_coded(type) && (type.num_fields() == 0 || !AnyType(field->type(), is_coded))) return {};
  const auto is_as_first = [&](const BatchPtr& batch) {
    return ShareDictionaries(batch->column_data(column), batches[0]->column_data(column));
  };
  if (std::ranges::all_of(batches, is_as_first)) return {};
  // The first has no rows, and gives the categories their order.
  arrow::ArrayVector chunks = {batches[0]->column(column)->Slice(0, 0)};
  for (const BatchPtr& batch : batches) chunks.push_back(batch->column(column));
  if (const auto* coded = dynamic_cast<const arrow::DictionaryType*>(&type);
      coded != nullptr && coded->ordered()) {
    const auto count = [](const ArrayPtr& chunk) { return CategoriesOf(chunk).length(); };
    chunks[0] = std::ranges::max(chunks, {}, count)->Slice(0, 0);
    if (!FollowFirstOrder(chunks).ValueOr(true)) {
      field = field->WithType(arrow::dictionary(coded->index_type(), coded->value_type()));
    }
  }
  auto unified = UnifiedAs(chunks, field->type());
  if (!unified.ok()) {
    field = MapFields(field, WithWideIndices);
    unified = UnifiedAs(chunks, field->type());
  }
  if (!unified.ok()) {
    return SchemaError("the dictionaries of column '", field->name(), "' cannot be merged (",
                       unified.status().message(), "). Cast it to its value type.");
  }
  for (int chunk = 1; BatchPtr& batch : batches) {
    ARROW_ASSIGN_OR_RAISE(batch, batch->SetColumn(column, field, (*unified)->chunk(chunk++)));
  }
  return {};
}

}  // namespace feedrail::internal
