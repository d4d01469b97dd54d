#include "feedrail/formats/ipc/reader.h"

#include <arrow/array.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"
#include "feedrail/formats/ipc/batch_reader.h"
#include "feedrail/formats/parquet/tensors.h"

namespace feedrail::internal::ipc {
namespace {

/// A batch's arrays cost this much each beyond their values, which bounds how many are joined.
constexpr int64_t kArrayOverheadBytes = 512;

bool IsSmallBatch(const Layout::Batch& batch) { return batch.place.body_bytes < kSmallBatchBytes; }

class IpcReader final : public SplitReader {
 public:
  IpcReader(CatalogPtr catalog, SchemaPtr schema, const IpcSplit& split, int64_t first_row,
            int64_t block_bytes, ReadContext context)
      : catalog_(std::move(catalog)),
        file_(catalog_->files[split.file]),
        schema_(std::move(schema)),
        split_(split),
        first_row_(split.rows.offset + std::min(first_row, split.rows.length)),
        block_bytes_(block_bytes),
        context_(std::move(context)),
        row_(first_row_ < split.rows.end() ? split.rows.offset : first_row_) {
    if (!file_.schema) return;
    for (const FieldPtr& field : schema_->fields()) {
      stored_.push_back(file_.schema->meant->GetFieldIndex(field->name()));
      if (stored_.back() >= 0) chosen_.push_back(stored_.back());
    }
    std::ranges::sort(chosen_);
    chosen_.erase(std::unique(chosen_.begin(), chosen_.end()), chosen_.end());
  }

  Result<std::optional<SourceBlock>> Next() override {
    if (!file_.damage.ok()) ARROW_RETURN_NOT_OK(context_.tolerate(file_.damage));
    std::vector<BatchPtr> parts;
    while (parts.empty() && row_ < split_.rows.end()) ARROW_RETURN_NOT_OK(ReadBlock(parts));
    if (parts.empty()) return std::nullopt;
    ARROW_ASSIGN_OR_RAISE(BatchPtr rows, Concatenate(std::move(parts)));
    CountNulls(*rows);
    const int64_t first = row_ - rows->num_rows() - split_.rows.offset;
    return SourceBlock{std::move(rows), first};
  }

  int64_t HeldBytes() const override {
    return (batch_ ? batch_->HeldBytes() : 0) + (run_ ? run_extent_.length : 0);
  }

 private:
  /// A part of a large batch, or several small ones. It adds nothing for rows before the first.
  Status ReadBlock(std::vector<BatchPtr>& parts) {
    const Layout::Batch& first = file_.layout.BatchWith(row_);
    for (int64_t bytes = 0; row_ < split_.rows.end();) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      const Layout::Batch& batch = file_.layout.BatchWith(row_);
      const bool is_joined = &batch != &first;
      if (is_joined && (!IsSmallBatch(batch) || batch.dictionaries != first.dictionaries)) break;
      const int64_t end = RowsOf(batch).end();
      if (!IsSmallBatch(batch) && end <= first_row_) return Leave(end);
      Status status = OpenBatch(batch);
      Extent block;
      if (status.ok()) {
        block = UsualBlock(batch);
        bytes += batch_->decoded_bytes() + kArrayOverheadBytes * file_.schema->stored->num_fields();
        if (is_joined && (bytes > block_bytes_ || block.end() < end)) break;
        if (block.end() > first_row_) status = ReadPart(batch, block, parts);
      }
      if (!status.ok()) {
        batch_.reset();
        // The rows before it come first.
        return is_joined && IsDataError(status) ? Status() : Skip(status, batch);
      }
      row_ = block.end();
      if (row_ == end) batch_.reset();
      if (row_ < end || !IsSmallBatch(batch)) break;
    }
    return {};
  }

  Status Leave(int64_t end) {
    row_ = end;
    batch_.reset();
    return {};
  }

  Status Skip(const Status& failure, const Layout::Batch& batch) {
    if (!IsDataError(failure)) return failure;
    const int64_t end = RowsOf(batch).end();
    if (end > first_row_) {
      ARROW_RETURN_NOT_OK(context_.tolerate(WithContext(
          failure, catalog_->list->Show(split_.file) + ", in the record batch of rows " +
                       std::to_string(batch.first_row) + " to " +
                       std::to_string(batch.end_row() - 1))));
    }
    return Leave(end);
  }

  /// Those that are the split's.
  Extent RowsOf(const Layout::Batch& batch) const {
    const int64_t first = std::max(batch.first_row, split_.rows.offset);
    return {first, std::min(batch.end_row(), split_.rows.end()) - first};
  }

  /// The one with the next row, were all rows of one size. What is not much more than a block is
  /// not cut in two.
  Extent UsualBlock(const Layout::Batch& batch) const {
    const Extent rows = RowsOf(batch);
    const int64_t row_bytes = std::max<int64_t>(8, batch_->decoded_bytes() / batch.rows);
    const int64_t block_rows = std::max<int64_t>(1, block_bytes_ / row_bytes);
    if (rows.length <= block_rows * 3 / 2) return rows;
    const int64_t before = (std::max(row_, first_row_) - rows.offset) / block_rows * block_rows;
    return {rows.offset + before, std::min(block_rows, rows.length - before)};
  }

  Status OpenHandle() {
    const FileList& list = *catalog_->list;
    // A remote file keeps what was announced and not read, so each batch gets a handle of its own.
    if (handle_ && !list.storage->remote()) return {};
    ARROW_ASSIGN_OR_RAISE(handle_, list.storage->Open(list.files[split_.file], context_.io));
    return handle_->WillNeed({});
  }

  /// Reads a small batch together with the small ones that follow it.
  Status LoadRun(const Layout::Batch& batch) {
    constexpr int64_t kMostRunBytes = int64_t{1} << 20;
    const MessagePlace& place = batch.place;
    if (run_ && place.metadata.offset >= run_extent_.offset &&
        place.body().end() <= run_extent_.end()) {
      return {};
    }
    int64_t end = place.body().end();
    const Layout::Batch* const last = &file_.layout.BatchWith(split_.rows.end() - 1);
    for (const Layout::Batch* next = &batch + 1; next <= last && IsSmallBatch(*next); ++next) {
      const int64_t further = next->place.body().end();
      if (further < end || further - place.metadata.offset > kMostRunBytes) break;
      end = further;
    }
    run_.reset();
    run_extent_ = {place.metadata.offset, end - place.metadata.offset};
    ARROW_RETURN_NOT_OK(OpenHandle());
    ARROW_ASSIGN_OR_RAISE(BufferPtr bytes,
                          handle_->ReadAt(run_extent_.offset, run_extent_.length, false));
    run_ = std::make_shared<arrow::io::BufferReader>(std::move(bytes));
    return {};
  }

  Status OpenBatch(const Layout::Batch& batch) {
    if (batch_) return {};
    MessagePlace place = batch.place;
    if (IsSmallBatch(batch)) {
      ARROW_RETURN_NOT_OK(LoadRun(batch));
      place.metadata.offset -= run_extent_.offset;
    } else {
      run_.reset();
      ARROW_RETURN_NOT_OK(OpenHandle());
    }
    if (!chosen_.empty() && (!dictionaries_ || dictionaries_before_ != batch.dictionaries)) {
      ARROW_ASSIGN_OR_RAISE(dictionaries_, catalog_->DictionariesOf(split_.file, batch, *handle_));
      dictionaries_before_ = batch.dictionaries;
    }
    const bool is_all_wanted = first_row_ <= batch.first_row && RowsOf(batch).length == batch.rows;
    return BatchReader::Open(
               run_ ? run_ : handle_, place,
               {file_.schema.get(), &chosen_, &catalog_->limits, context_.cancellation,
                dictionaries_, batch.rows, is_all_wanted, context_.may_hold})
        .Value(&batch_);
  }

  /// Halves `block`, towards the next row, for as long as unusually long rows make it too large.
  Status ReadPart(const Layout::Batch& batch, Extent& block, std::vector<BatchPtr>& parts) {
    const int64_t first = std::max(row_, first_row_);
    const int64_t most_bytes = std::max(3 * block_bytes_, 4 * kSmallBatchBytes);
    std::optional<arrow::ArrayVector> arrays;
    while (true) {
      // One of which a part has been read was too large then.
      if (block.offset >= row_) {
        ARROW_ASSIGN_OR_RAISE(
            arrays, batch_->Read({block.offset - batch.first_row, block.length}, most_bytes));
        if (arrays) break;
      }
      const int64_t half = block.length / 2;
      block = first < block.offset + half ? Extent{block.offset, half}
                                          : Extent{block.offset + half, block.length - half};
    }
    ARROW_ASSIGN_OR_RAISE(BatchPtr rows, AsDatasetRows(*arrays, block.length));
    if (first > block.offset) {
      ARROW_ASSIGN_OR_RAISE(rows, Copy(rows->Slice(first - block.offset)));
    }
    parts.push_back(std::move(rows));
    return {};
  }

  /// Adds the partition columns and those that the file lacks, and casts to the dataset's types.
  Result<BatchPtr> AsDatasetRows(const arrow::ArrayVector& arrays, int64_t count) const {
    const AllocationCap cap(catalog_->limits.chunk_bytes, "a record batch");
    arrow::FieldVector fields;
    arrow::ArrayVector columns;
    for (int i = 0; i < schema_->num_fields(); ++i) {
      const std::string& name = schema_->field(i)->name();
      ArrayPtr& column = columns.emplace_back();
      if (const int stored = stored_[i]; stored >= 0) {
        ARROW_RETURN_NOT_OK(
            AsDamage(pq::ToArrowTensors(arrays[stored], *file_.schema->stored->field(stored))
                         .Value(&column)));
        fields.push_back(file_.schema->meant->field(stored)->WithType(column->type()));
        continue;
      }
      column = std::make_shared<arrow::NullArray>(count);
      if (const auto value = catalog_->partitions.Find(name, split_.file)) {
        ARROW_ASSIGN_OR_RAISE(column, arrow::MakeArrayFromScalar(*value, count, BufferPool()));
      }
      fields.push_back(arrow::field(name, column->type()));
    }
    return Conform(
        arrow::RecordBatch::Make(arrow::schema(std::move(fields)), count, std::move(columns)),
        schema_, catalog_->has_given_types ? Casting::kDeclared : Casting::kWiden);
  }

  CatalogPtr catalog_;
  const IpcFile& file_;
  SchemaPtr schema_;
  IpcSplit split_;
  int64_t first_row_;  ///< In the file, as `row_` is.
  int64_t block_bytes_;
  ReadContext context_;
  int64_t row_;
  std::vector<int> stored_;  ///< For each of the schema's columns, the file's or -1.
  std::vector<int> chosen_;

  FilePtr handle_;
  FilePtr run_;
  Extent run_extent_;
  DictionariesPtr dictionaries_;
  int64_t dictionaries_before_ = 0;
  std::unique_ptr<BatchReader> batch_;  ///< Null, or that of `row_`.
};

}  // namespace

std::unique_ptr<SplitReader> ReadIpcSplit(CatalogPtr catalog, SchemaPtr schema,
                                          const IpcSplit& split, int64_t first_row,
                                          int64_t block_bytes, const ReadContext& context) {
  return std::make_unique<IpcReader>(std::move(catalog), std::move(schema), split, first_row,
                                     block_bytes, context);
}

}  // namespace feedrail::internal::ipc
