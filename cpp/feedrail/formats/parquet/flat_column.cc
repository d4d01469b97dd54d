#include "feedrail/formats/parquet/flat_column.h"

#include <arrow/array.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/bitmap_ops.h>
#include <parquet/schema.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/formats/parquet/leaf_values.h"

namespace feedrail::internal::pq {
namespace {

using parquet::Encoding;

constexpr int64_t kObjectBytes = 1024;  // Of a column, its stream and its page.

Result<BufferPtr> NewCappedBuffer(int64_t bytes) {
  return arrow::AllocateBuffer(bytes, CappedPool());
}

}  // namespace

bool FlatColumn::Handles(const parquet::ColumnChunkMetaData& chunk,
                         const parquet::ColumnDescriptor& column, const arrow::DataType& type) {
  return column.max_repetition_level() == 0 && column.max_definition_level() <= 1 &&
         IsStoredAsIs(column, type) && HasUsualEncodings(chunk);
}

FlatColumn::FlatColumn(ChunkPages pages, TypePtr type, const Kernels& kernels)
    : pages_(std::move(pages)),
      type_(std::move(type)),
      width_(StoredWidth(*pages_.chunk().column)),
      optional_(pages_.chunk().column->max_definition_level() > 0),
      kernels_(kernels) {}

Status FlatColumn::NextPage(int64_t row) {
  do {
    page_ = {};
    ARROW_ASSIGN_OR_RAISE(page_, pages_.Next());
    if (!page_.data) {
      return Status::Invalid("it ends after ", page_.end_row, " of its ", pages_.chunk().rows,
                             " rows");
    }
  } while (page_.end_row <= row);
  row_ = page_.start.row;
  ARROW_ASSIGN_OR_RAISE(const PageParts parts, PartsOf(*page_.data, *pages_.chunk().column));
  levels_ = parts.definitions;
  indexed_ = IsIndexed(page_.data->encoding());
  if (indexed_) return StartIndices(parts);
  if (page_.data->encoding() != Encoding::PLAIN) {
    return Status::NotImplemented("the values' encoding");
  }
  // A writer whose dictionary is full goes on without it.
  pages_.DropDictionary();
  plain_ = parts.values;
  return {};
}

Status FlatColumn::StartIndices(const PageParts& parts) {
  ARROW_ASSIGN_OR_RAISE(const auto page, pages_.Dictionary());
  if (!page) return Status::Invalid("the dictionary page is missing");
  ARROW_ASSIGN_OR_RAISE(dictionary_, ValuesInDictionary(*page, width_));
  return parts.Indices().Value(&indices_);
}

Result<std::span<const uint8_t>> FlatColumn::TakePlain(int64_t count) {
  if (count * width_ > std::ssize(plain_)) return Status::Invalid("a page has too few values");
  return std::exchange(plain_, plain_.subspan(count * width_)).first(count * width_);
}

Result<int64_t> FlatColumn::Decode(int64_t count, uint8_t* validity, int64_t bit, uint8_t* values) {
  row_ += count;
  int64_t present = optional_ ? 0 : count;
  const auto repeat_level = [&](uint32_t level, int64_t length) {
    arrow::bit_util::SetBitsTo(validity, std::exchange(bit, bit + length), length, level != 0);
    present += level * length;
    return level <= 1;
  };
  // With one bit a level, packed levels are already a validity bitmap.
  const auto copy_levels = [&](const Packed& run) {
    arrow::internal::CopyBitmap(run.bytes.data(), run.first, run.count, validity,
                                std::exchange(bit, bit + run.count));
    present += arrow::internal::CountSetBits(run.bytes.data(), run.first, run.count);
    return true;
  };
  if (optional_ && !levels_.Read(count, repeat_level, copy_levels)) {
    return Status::Invalid("a page's definition levels are damaged");
  }
  if (!indexed_) {
    ARROW_ASSIGN_OR_RAISE(const auto bytes, TakePlain(present));
    std::copy_n(bytes.data(), bytes.size(), values);
  } else if (!LookUp(indices_, present, dictionary_, kernels_, values)) {
    return Status::Invalid("a page's dictionary indices are damaged");
  }
  return present;
}

Status FlatColumn::Skip(int64_t count) {
  row_ += count;
  const std::optional<int64_t> present = levels_.Count(count, optional_ ? 1 : 0);
  if (!present) return Status::Invalid("a page's definition levels are damaged");
  if (!indexed_) return TakePlain(*present).status();
  return indices_.Skip(*present) ? Status()
                                 : Status::Invalid("a page's dictionary indices are damaged");
}

Result<ArrayPtr> FlatColumn::Read(int64_t first, int64_t count) {
  if (first >= page_.end_row) ARROW_RETURN_NOT_OK(NextPage(first));
  ARROW_RETURN_NOT_OK(Skip(first - row_));
  ARROW_ASSIGN_OR_RAISE(BufferPtr values, NewCappedBuffer(count * width_));
  BufferPtr validity;
  if (optional_) {
    ARROW_ASSIGN_OR_RAISE(validity, arrow::AllocateEmptyBitmap(count, BufferPool()));
  }
  uint8_t* bits = validity ? validity->mutable_data() : nullptr;
  int64_t present = 0;
  while (row_ < first + count) {
    if (row_ == page_.end_row) ARROW_RETURN_NOT_OK(NextPage(row_));
    ARROW_ASSIGN_OR_RAISE(const int64_t found,
                          Decode(std::min(first + count, page_.end_row) - row_, bits, row_ - first,
                                 values->mutable_data() + present * width_));
    present += found;
  }
  if (present < count) {
    kernels_.spread(values->mutable_data(), width_, bits, count, present);
  } else {
    validity = nullptr;
  }
  if (const int width = type_->byte_width(); width < width_) {
    ARROW_ASSIGN_OR_RAISE(BufferPtr narrow, NewCappedBuffer(count * width));
    NarrowIntegers(values->data_as<uint32_t>(), count, width, narrow->mutable_data());
    values = std::move(narrow);
  }
  return arrow::MakeArray(arrow::ArrayData::Make(
      type_, count, {std::move(validity), std::move(values)}, count - present));
}

int64_t FlatColumn::HeldBytes() const {
  return kObjectBytes + pages_.HeldBytes() + BytesOfPage(page_.data.get());
}

void FlatColumn::Park() {
  pages_.Return(row_ < page_.end_row ? page_.start : pages_.position());
  page_ = {};
}

}  // namespace feedrail::internal::pq
