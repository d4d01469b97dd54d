#include "feedrail/formats/tokens/documents.h"

#include <arrow/array/data.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <cstring>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal::tok {

const SchemaPtr& TokenSchema() {
  static const SchemaPtr schema =
      arrow::schema({arrow::field("input_ids", arrow::list(arrow::int32()))});
  return schema;
}

Result<DocumentBatch> DocumentBatch::Make(const Catalog& catalog,
                                          std::span<const Stretch> documents) {
  DocumentBatch batch;
  batch.catalog_ = &catalog;
  ARROW_ASSIGN_OR_RAISE(batch.offsets_, NewBuffer(4 * (std::ssize(documents) + 1)));
  auto* offset = batch.offsets_->mutable_data_as<int32_t>();
  int64_t tokens = *offset = 0;
  for (const Stretch& document : documents) {
    tokens += document.size();
    if (tokens > INT32_MAX) {
      return Status::CapacityError("the documents have over 2^31 tokens. Take fewer at a time.");
    }
    *++offset = static_cast<int32_t>(tokens);
  }
  ARROW_ASSIGN_OR_RAISE(batch.values_, NewBuffer(4 * tokens));
  if (catalog.separator) batch.is_ended_.resize(documents.size());
  return batch;
}

bool DocumentBatch::Fill(size_t row, const TokenFile& file, const uint8_t* stored) {
  const int32_t* offsets = offsets_->data_as<int32_t>() + row;
  const int32_t count = offsets[1] - offsets[0];
  int32_t* out = values_->mutable_data_as<int32_t>() + offsets[0];
  if (!Widen(file.type, stored, count, out)) return false;
  if (catalog_->separator && count > 0) is_ended_[row] = out[count - 1] == *catalog_->separator;
  return true;
}

BatchPtr DocumentBatch::Finish(int64_t rows) {
  auto* offsets = offsets_->mutable_data_as<int32_t>();
  auto* values = values_->mutable_data_as<int32_t>();
  if (std::ranges::find(is_ended_, 1) != is_ended_.end()) {
    for (int64_t row = 0, begin = 0; row < rows; ++row) {
      const int64_t count = offsets[row + 1] - begin - is_ended_[row];
      std::memmove(values + offsets[row], values + begin, 4 * count);
      begin = offsets[row + 1];
      offsets[row + 1] = static_cast<int32_t>(offsets[row] + count);
    }
  }
  auto tokens =
      arrow::ArrayData::Make(arrow::int32(), offsets[rows], {nullptr, std::move(values_)}, 0);
  return arrow::RecordBatch::Make(
      TokenSchema(), rows,
      {arrow::ArrayData::Make(TokenSchema()->field(0)->type(), rows, {nullptr, std::move(offsets_)},
                              {std::move(tokens)}, 0)});
}

Status MisfitError(const Catalog& catalog, const TokenFile& file, Stretch document,
                   const uint8_t* stored) {
  int64_t place = document.begin;
  for (int32_t token = 0; place + 1 < document.end && Widen(file.type, stored, 1, &token);
       ++place) {
    stored += file.type.width;
  }
  return DataError(catalog.Show(file), ": token ", place, " is ", ShowToken(file.type, stored),
                   ", which does not fit int32. The file is damaged, or its tokens are not ",
                   file.type.name(), ".");
}

}  // namespace feedrail::internal::tok
