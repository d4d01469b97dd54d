#include "feedrail/formats/parquet/row_group_reader.h"

#include <arrow/array.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/compression.h>

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/nesting.h"
#include "feedrail/formats/parquet/flat_column.h"
#include "feedrail/formats/parquet/input.h"
#include "feedrail/formats/parquet/restoring.h"
#include "feedrail/formats/parquet/steering.h"

namespace feedrail::internal::pq {
namespace {

constexpr int64_t kUsualPageBytes = int64_t{1} << 20;
constexpr int64_t kLeastBufferBytes = int64_t{64} << 10;
constexpr int64_t kLargeDictionaryBytes = int64_t{128} << 10;
constexpr int64_t kMostGrowth = 2;  // of values decoded ahead, over their dictionary

Result<ArrayPtr> IndexValues(const RangeIndex& index, int64_t first_row, int64_t count) {
  ARROW_ASSIGN_OR_RAISE(auto values, NewBuffer(count * sizeof(int64_t)));
  std::generate_n(values->mutable_data_as<int64_t>(), count, [&] { return index.At(first_row++); });
  return std::make_shared<arrow::Int64Array>(count, std::move(values));
}

/// Widens the values of `own` to a type that the files' merging gave, or casts them to the user's.
Result<ArrayPtr> CastToDataset(const ArrayPtr& array, const FieldPtr& own, const FieldPtr& field,
                               bool is_given) {
  if (is_given) {
    Result<ArrayPtr> cast = CastArray(array, field->type());
    if (cast.ok()) return cast;
    return SchemaError("column '", field->name(), "' is ", *array->type(), " and cannot become ",
                       *field->type(), ": ", cast.status().message());
  }
  const BatchPtr column = arrow::RecordBatch::Make(arrow::schema({own->WithType(array->type())}),
                                                   array->length(), {array});
  ARROW_ASSIGN_OR_RAISE(const BatchPtr widened, Conform(column, arrow::schema({field})));
  return widened->column(0);
}

class RowGroupReader final : public SplitReader {
 public:
  RowGroupReader(std::shared_ptr<const Layout> layout, const Projection& projection,
                 FooterPtr footer, const RowGroup& group, int64_t first_row,
                 const ReadContext& context)
      : layout_(std::move(layout)),
        group_(group),
        footer_(std::move(footer)),
        schema_(projection.schema),
        has_given_types_(projection.has_given_types),
        first_row_(group_.begin + std::min(first_row, group_.rows)),
        context_(context),
        file_(std::make_shared<Input>(*layout_->files, group_.file)),
        row_(std::max(group_.begin, first_row_ / group_.block_rows * group_.block_rows)) {}

  Result<std::optional<SourceBlock>> Next() override {
    auto block = Guarded([&] { return ReadBlock(); });
    if (block.ok()) return block;
    std::string where = ", row group " + std::to_string(group_.index);
    if (!reading_.empty()) where += ", column '" + std::string(reading_) + "'";
    // Sound values that their type cannot hold are not skipped.
    if (!reading_.empty() && KindOf(block.status()) == ErrorKind::kSchema) {
      return WithContext(block.status(), layout_->files->Show(group_.file) + where);
    }
    const Status error = file_->Classify(block.status(), where);
    ARROW_RETURN_NOT_OK(IsDataError(error) ? context_.tolerate(error) : error);
    ended_ = true;
    return std::nullopt;
  }

  int64_t HeldBytes() const override { return row_ < group_.end ? held_bytes_ : 0; }

 private:
  /// One of the schema's fields.
  struct Column {
    int stored = -1;  ///< Among the file's fields; -1 if it has no such column.
    bool needs_restoring = false;
    std::unique_ptr<FlatColumn> flat;
    bool outgrew_dictionary = false;                    ///< Its later pages are plain.
    std::deque<Result<ArrayPtr>> ahead;                 ///< What `flat` gave for the next blocks.
    std::unique_ptr<arrow::RecordBatchReader> batches;  ///< Arrow's, if not `flat`.
    int64_t arrow_row = 0;                              ///< The next that `batches` gives.
    int64_t arrow_bytes = 0;                            ///< An estimate of what `batches` holds.
    ArrayPtr decoded;                                   ///< From the current row on, if any.
  };

  Status Start() {
    const FileList& files = *layout_->files;
    const bool has_int96 = group_.int96_values > 0;
    file_metadata_ = has_int96 ? WithRawInt96(*footer_->metadata, group_.index) : footer_->metadata;
    group_index_ = has_int96 ? 0 : group_.index;
    metadata_ = file_metadata_->RowGroup(group_index_);
    columns_.resize(schema_->num_fields());
    std::vector<arrow::io::ReadRange> ranges;
    for (int c = 0; c < schema_->num_fields(); ++c) {
      reading_ = schema_->field(c)->name();
      Column& column = columns_[c];
      column.stored = footer_->stored->GetFieldIndex(schema_->field(c)->name());
      if (column.stored < 0) continue;
      column.needs_restoring = NeedsRestoring(*footer_, column.stored);
      ARROW_RETURN_NOT_OK(file_->Open(context_.io));
      for (const int leaf : footer_->leaves[column.stored]) {
        const auto chunk = metadata_->ColumnChunk(leaf);
        const arrow::io::ReadRange range = RangeOf(*chunk);
        if (range.offset < 0 || range.length < 0 ||
            range.length > files.files[group_.file].size - range.offset) {
          return Status::Invalid(range.length, " bytes at offset ", range.offset,
                                 " are not within the file");
        }
        ranges.push_back(range);
        TypePtr type = footer_->stored->field(column.stored)->type();
        if (type->id() == arrow::Type::TIMESTAMP && chunk->type() == parquet::Type::INT96) {
          type = arrow::fixed_size_binary(sizeof(parquet::Int96));
        }
        if (!FlatColumn::Handles(*file_metadata_, *chunk, leaf, *type)) continue;
        auto [codec, fresh] = codecs_.try_emplace(chunk->compression());
        if (fresh) codec->second = parquet::GetCodec(chunk->compression());
        column.outgrew_dictionary = std::ranges::any_of(chunk->encoding_stats(), [](auto pages) {
          return pages.page_type != parquet::PageType::DICTIONARY_PAGE &&
                 pages.encoding == parquet::Encoding::PLAIN;
        });
        column.flat = std::make_unique<FlatColumn>(file_, range, *metadata_->schema()->Column(leaf),
                                                   type, group_.rows, codec->second);
      }
    }
    reading_ = {};
    return !ranges.empty() && files.storage->remote() ? file_->WillNeed(ranges) : Status();
  }

  Status StartArrow(Column& column) {
    const int64_t buffer_bytes =
        std::clamp(kBlockBytes / schema_->num_fields(), kLeastBufferBytes, kUsualPageBytes);
    if (!arrow_) {
      ARROW_ASSIGN_OR_RAISE(arrow_, OpenWithArrow(file_, file_metadata_, buffer_bytes));
      arrow_->set_batch_size(group_.block_rows);
    }
    const std::vector<int>& leaves = footer_->leaves[column.stored];
    for (const int leaf : leaves) {
      column.arrow_bytes +=
          std::clamp<int64_t>(metadata_->ColumnChunk(leaf)->total_uncompressed_size(), 0,
                              buffer_bytes + 2 * kUsualPageBytes);
    }
    return arrow_->GetRecordBatchReader({group_index_}, leaves).Value(&column.batches);
  }

  /// The column's next values, from the current row on and up to the block's end. Arrow stops
  /// short of that where strings would pass 2 GiB.
  Result<ArrayPtr> Decode(Column& column) {
    const AllocationCap cap(layout_->footers->limits().chunk_bytes,
                            "a page or a block of its values");
    const int64_t count = group_.BlockEnd(row_) - row_;
    if (!column.ahead.empty()) {
      auto values = std::move(column.ahead.front());
      column.ahead.pop_front();
      if (!values.status().IsNotImplemented()) return values;
    } else if (column.flat) {
      auto values = column.flat->Read(row_, count);
      if (values.ok()) DecodeAhead(column, (*values)->type()->byte_width());
      if (!values.status().IsNotImplemented()) return values;
      column.flat = nullptr;
    }
    if (!column.batches) ARROW_RETURN_NOT_OK(StartArrow(column));
    while (true) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, column.batches->Next());
      if (!batch || batch->num_columns() != 1) {
        return Status::Invalid("it ends after ", column.arrow_row, " of its ", group_.rows,
                               " rows");
      }
      const int64_t start = std::exchange(column.arrow_row, column.arrow_row + batch->num_rows());
      if (column.arrow_row <= row_) continue;
      ARROW_RETURN_NOT_OK(batch->Validate());
      return start == row_ ? batch->column(0) : batch->column(0)->Slice(row_ - start);
    }
  }

  /// The same, as their writer meant them.
  Result<ArrayPtr> DecodeAndRestore(Column& column, const TypePtr& wanted) {
    ARROW_ASSIGN_OR_RAISE(ArrayPtr decoded, Decode(column));
    if (!column.needs_restoring) return decoded;
    const AllocationCap cap(layout_->footers->limits().chunk_bytes, "a block of its values");
    return Restore(decoded, *footer_, column.stored, wanted);
  }

  /// Where few values repeat, they take about as much room as their dictionary. Decoding them at
  /// once uses it while it is in the cache, and frees it. A failure waits for its block's turn.
  void DecodeAhead(Column& column, int64_t width) {
    const int64_t dictionary = column.flat->DictionaryBytes();
    int64_t row = group_.BlockEnd(row_);
    const int64_t most_row = row + kMostGrowth * dictionary / width;
    if (dictionary < kLargeDictionaryBytes ||
        (most_row < group_.end && !column.outgrew_dictionary) ||
        !MayHold(held_bytes_ + (std::min(most_row, group_.end) - row) * width)) {
      return;
    }
    while (row < std::min(most_row, group_.end) && column.flat->DictionaryBytes() > 0) {
      const int64_t first = std::exchange(row, group_.BlockEnd(row));
      column.ahead.push_back(Guarded([&] { return column.flat->Read(first, row - first); }));
      if (!column.ahead.back().ok()) row = group_.end;
    }
    if (row == group_.end) column.flat = nullptr;
  }

  /// Fetching remote bytes again would cost more than the memory is worth.
  bool MayHold(int64_t bytes) const {
    return !context_.may_hold || layout_->files->storage->remote() || context_.may_hold(bytes);
  }

  /// Counts what the column keeps, or has it let go of that if the run has no room.
  void Hold(Column& column) {
    held_bytes_ += column.arrow_bytes;
    for (const auto& values : column.ahead) {
      if (values.ok()) held_bytes_ += (*values)->length() * (*values)->type()->byte_width();
    }
    if (!column.flat) return;
    if (!MayHold(held_bytes_ + column.flat->HeldBytes())) column.flat->Park();
    held_bytes_ += column.flat->HeldBytes();
  }

  Result<std::optional<SourceBlock>> ReadBlock() {
    if (ended_) return std::nullopt;
    while (std::max(row_, first_row_) < group_.end) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      if (!metadata_) ARROW_RETURN_NOT_OK(Start());
      int64_t count = group_.BlockEnd(row_) - row_;
      held_bytes_ = 0;
      for (int c = 0; c < schema_->num_fields(); ++c) {
        Column& column = columns_[c];
        if (column.stored < 0) continue;
        reading_ = schema_->field(c)->name();
        if (!column.decoded) {
          ARROW_ASSIGN_OR_RAISE(column.decoded,
                                DecodeAndRestore(column, schema_->field(c)->type()));
        }
        count = std::min(count, column.decoded->length());
        Hold(column);
      }
      reading_ = {};
      ARROW_ASSIGN_OR_RAISE(BatchPtr batch, Take(count));
      const int64_t start = std::exchange(row_, row_ + count);
      if (row_ <= first_row_) continue;
      CountNulls(*batch);
      if (start >= first_row_) return SourceBlock{std::move(batch), start - group_.begin};
      return SourceBlock{batch->Slice(first_row_ - start), first_row_ - group_.begin};
    }
    return std::nullopt;
  }

  /// Takes decoded rows, adds the index, the partition columns and those that the file lacks, and
  /// casts to the dataset's types.
  Result<BatchPtr> Take(int64_t count) {
    arrow::ArrayVector arrays(columns_.size());
    SchemaPtr schema = schema_;
    for (int c = 0; c < schema_->num_fields(); ++c) {
      const arrow::Field& field = *schema_->field(c);
      ArrayPtr& array = arrays[c] = std::move(columns_[c].decoded);
      if (array) {
        if (array->length() > count) {
          columns_[c].decoded = array->Slice(count);
          array = array->Slice(0, count);
        }
      } else if (const RangeIndex* index = footer_->IndexFor(field)) {
        ARROW_ASSIGN_OR_RAISE(array, IndexValues(*index, group_.rows_before + row_, count));
      } else if (const auto value = layout_->partitions.Find(field.name(), group_.file)) {
        ARROW_ASSIGN_OR_RAISE(array, arrow::MakeArrayFromScalar(*value, count, BufferPool()));
      } else {
        array = std::make_shared<arrow::NullArray>(count);
      }
      if (array->type()->Equals(*field.type(), /*check_metadata=*/true)) continue;
      const int stored = columns_[c].stored;
      const FieldPtr& own = stored < 0 ? schema_->field(c) : footer_->schema->field(stored);
      Result<ArrayPtr> cast = CastToDataset(array, own, schema_->field(c), has_given_types_);
      if (!cast.ok()) {
        // A dictionary may have outgrown its indices.
        const FieldPtr wide = MapFields(schema_->field(c), WithWideIndices);
        if (wide != schema_->field(c)) cast = CastToDataset(array, own, wide, has_given_types_);
        ARROW_RETURN_NOT_OK(WithContext(cast.status(), layout_->files->Show(group_.file)));
        ARROW_ASSIGN_OR_RAISE(schema, schema->SetField(c, wide));
      }
      array = *std::move(cast);
    }
    return arrow::RecordBatch::Make(std::move(schema), count, std::move(arrays));
  }

  std::shared_ptr<const Layout> layout_;
  RowGroup group_;
  FooterPtr footer_;
  SchemaPtr schema_;
  bool has_given_types_;
  int64_t first_row_;
  const ReadContext& context_;
  std::shared_ptr<parquet::FileMetaData> file_metadata_;  ///< To decode by.
  int group_index_ = 0;                                   ///< Within that.
  std::unique_ptr<parquet::RowGroupMetaData> metadata_;
  std::shared_ptr<Input> file_;
  std::map<arrow::Compression::type, std::shared_ptr<arrow::util::Codec>> codecs_;
  std::unique_ptr<parquet::arrow::FileReader> arrow_;
  std::vector<Column> columns_;
  std::string_view reading_;  ///< The column to name in an error.
  int64_t row_;
  int64_t held_bytes_ = 0;
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<SplitReader> ReadRowGroup(std::shared_ptr<const Layout> layout,
                                          const Projection& projection, FooterPtr footer,
                                          const RowGroup& group, int64_t first_row,
                                          const ReadContext& context) {
  return std::make_unique<RowGroupReader>(std::move(layout), projection, std::move(footer), group,
                                          first_row, context);
}

}  // namespace feedrail::internal::pq
