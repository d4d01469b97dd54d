#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/table.h>
#include <arrow/type.h>

#include <algorithm>

#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/memory/memory.h"
#include "feedrail/formats/memory/row_source.h"
#include "feedrail/formats/parquet/annotations.h"

namespace feedrail::internal {
namespace {

class TableStore final : public RowStore {
 public:
  void Append(const BatchPtr& chunk) {
    constexpr int64_t kMostRows = UINT32_MAX;  // For TakeFromBatch.
    for (int64_t first = 0; first < chunk->num_rows(); first += kMostRows) {
      chunks_.push_back(chunk->num_rows() > kMostRows ? chunk->Slice(first, kMostRows) : chunk);
      ends_.push_back(rows() + chunks_.back()->num_rows());
    }
  }

  int64_t rows() const { return ends_.empty() ? 0 : ends_.back(); }

  Result<BatchPtr> Take(RowList rows, const std::vector<int>& columns,
                        const ReadContext& /*context*/) const override {
    return TakeFromParts(ends_, rows, [&](size_t chunk, RowList own) -> Result<BatchPtr> {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr selected, chunks_[chunk]->SelectColumns(columns));
      return TakeFromBatch(selected, own);
    });
  }

  Result<BatchPtr> Read(int64_t first, int64_t count, const std::vector<int>& columns,
                        const ReadContext& /*context*/) const override {
    std::vector<BatchPtr> parts = Slices(first, count);
    for (BatchPtr& part : parts) {
      ARROW_ASSIGN_OR_RAISE(part, part->SelectColumns(columns));
    }
    return parts.size() == 1 ? Copy(parts[0]) : Concatenate(std::move(parts));
  }

  int64_t Bytes(int64_t first, int64_t count) const override {
    int64_t bytes = 0;
    for (const BatchPtr& part : Slices(first, count)) bytes += BytesOf(*part);
    return bytes;
  }

  std::vector<BatchPtr> Slices(int64_t first, int64_t count) const {
    std::vector<BatchPtr> parts;
    for (auto i = std::ranges::upper_bound(ends_, first) - ends_.begin(); count > 0; ++i) {
      parts.push_back(chunks_[i]->Slice(first - (ends_[i] - chunks_[i]->num_rows()), count));
      first += parts.back()->num_rows();
      count -= parts.back()->num_rows();
    }
    return parts;
  }

 private:
  std::vector<BatchPtr> chunks_;
  std::vector<int64_t> ends_;
};

/// Hashes the start of one value.
uint64_t HashValue(const arrow::Array& array, int64_t row, uint64_t hash) {
  constexpr int64_t kMost = 16;
  const auto elements = [&](const auto& list) {
    const auto values = list.value_slice(row);
    for (int64_t i = 0; i < std::min(values->length(), kMost); ++i) {
      hash = HashValue(*values, i, hash);
    }
    return hash;
  };
  const auto text = [&](const auto& strings) {
    return HashText(strings.GetView(row).substr(0, 4 * kMost), hash);
  };
  if (array.IsNull(row)) return Hash(hash, 0);
  switch (array.type_id()) {
    case arrow::Type::EXTENSION:
      return HashValue(*static_cast<const arrow::ExtensionArray&>(array).storage(), row, hash);
    case arrow::Type::LIST:
      return elements(static_cast<const arrow::ListArray&>(array));
    case arrow::Type::LARGE_LIST:
      return elements(static_cast<const arrow::LargeListArray&>(array));
    case arrow::Type::FIXED_SIZE_LIST:
      return elements(static_cast<const arrow::FixedSizeListArray&>(array));
    case arrow::Type::STRING:
    case arrow::Type::BINARY:
      return text(static_cast<const arrow::BinaryArray&>(array));
    case arrow::Type::LARGE_STRING:
    case arrow::Type::LARGE_BINARY:
      return text(static_cast<const arrow::LargeBinaryArray&>(array));
    default:
      const int64_t width = array.type()->bit_width() / 8;
      if (width <= 0) return hash;
      const char* value = array.data()->GetValues<char>(1, (array.offset() + row) * width);
      return HashText({value, static_cast<size_t>(width)}, hash);
  }
}

}  // namespace

uint64_t SampleFingerprint(const arrow::RecordBatch& batch) {
  uint64_t hash = Hash(0, batch.num_rows());
  for (int c = 0; c < batch.num_columns(); ++c) {
    hash = HashText(batch.column_name(c), hash);
    if (batch.num_rows() > 0) hash = HashValue(*batch.column(c), 0, hash);
  }
  return hash;
}

Result<OpenSource> MakeTableSource(const std::vector<std::shared_ptr<arrow::Table>>& tables,
                                   bool split_per_table) {
  RowLayout layout{.schema = tables.empty() ? BareRows(0)->schema() : tables[0]->schema()};
  std::vector<SchemaPtr> schemas;
  for (const auto& table : tables) {
    ARROW_ASSIGN_OR_RAISE(layout.schema, CommonSchema(layout.schema, table->schema()));
    schemas.push_back(table->schema());
  }
  ARROW_RETURN_NOT_OK(pq::CheckClassNames(schemas, Limits()));
  for (const auto& field : layout.schema->fields()) {
    ARROW_RETURN_NOT_OK(FindColumn(*layout.schema, field->name()));
  }
  auto store = std::make_shared<TableStore>();
  for (const auto& table : tables) {
    arrow::TableBatchReader reader(table);
    ARROW_ASSIGN_OR_RAISE(const auto chunks, reader.ToRecordBatches());
    for (const BatchPtr& chunk : chunks) {
      if (chunk->num_rows() == 0) continue;
      ARROW_ASSIGN_OR_RAISE(const BatchPtr conformed, Conform(chunk, layout.schema));
      CountNulls(*conformed);
      store->Append(conformed);
    }
    if (split_per_table) layout.split_ends.push_back(store->rows());
  }
  layout.rows = store->rows();
  constexpr int64_t kSamples = 16;
  for (int64_t i = 0; i <= kSamples && layout.rows > 0; ++i) {
    const BatchPtr row = store->Slices((layout.rows - 1) * i / kSamples, 1)[0];
    layout.fingerprint = Hash(layout.fingerprint, SampleFingerprint(*row));
  }
  return MakeRowSource(std::move(store), std::move(layout));
}

}  // namespace feedrail::internal
