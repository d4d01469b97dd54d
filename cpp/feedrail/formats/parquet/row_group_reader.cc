#include "feedrail/formats/parquet/row_group_reader.h"

#include <arrow/array.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/byte_size.h>

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>
#include <numeric>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/nesting.h"
#include "feedrail/formats/parquet/fed_column.h"
#include "feedrail/formats/parquet/flat_column.h"
#include "feedrail/formats/parquet/input.h"
#include "feedrail/formats/parquet/leaf_feed.h"
#include "feedrail/formats/parquet/leaf_values.h"
#include "feedrail/formats/parquet/restoring.h"
#include "feedrail/formats/parquet/steering.h"

namespace feedrail::internal::pq {
namespace {

/// A block is cut short only if its strings and lists take this many times its aim.
constexpr int64_t kMostOvershoot = 2;
constexpr int64_t kStretchesInBlock = 8;
/// Larger pages would be decompressed again for so many blocks that reading would all but stop.
constexpr int64_t kMostParkedBytes = int64_t{16} << 20;
/// About what the objects take that a reader has of its own, and for each leaf that is fed.
constexpr int64_t kReaderObjectBytes = int64_t{8} << 10;
constexpr int64_t kLargeDictionaryBytes = int64_t{128} << 10;
constexpr int64_t kMostGrowth = 2;  // of values decoded ahead, over their dictionary

Result<ArrayPtr> IndexValues(const RangeIndex& index, int64_t first_row, int64_t count) {
  ARROW_ASSIGN_OR_RAISE(auto values, NewBuffer(count * sizeof(int64_t)));
  std::generate_n(values->mutable_data_as<int64_t>(), count, [&] { return index.At(first_row++); });
  return std::make_shared<arrow::Int64Array>(count, std::move(values));
}

/// Arrow has two levels of two bytes for each value within a list, in buffers that grow by
/// doubling.
int64_t LevelBytesOf(const arrow::ArrayData& data, bool is_nested = false) {
  int64_t bytes = is_nested && data.child_data.empty() ? 6 * data.length : 0;
  for (const auto& child : data.child_data) bytes += LevelBytesOf(*child, true);
  return bytes;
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
                 FooterPtr footer, const RowGroup& group, int64_t first_row, PageCache* cache,
                 const ReadContext& context)
      : layout_(std::move(layout)),
        group_(group),
        footer_(std::move(footer)),
        schema_(projection.schema),
        has_given_types_(projection.has_given_types),
        first_row_(group_.begin + std::min(first_row, group_.rows)),
        cache_(cache),
        context_(context),
        file_(std::make_shared<Input>(*layout_->files, group_.file)),
        row_(group_.BlockStart(first_row_)),
        block_end_(row_) {}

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
    bool outgrew_dictionary = false;     ///< Its later pages are plain.
    std::deque<Result<ArrayPtr>> ahead;  ///< What `flat` gave for the next blocks.
    std::vector<LeafFeed*> feeds;        ///< If not `flat`. One of the next two decodes them.
    std::unique_ptr<FedColumn> fed;
    std::unique_ptr<arrow::RecordBatchReader> batches;
    bool needs_arrow = false;
    bool has_dictionary_type = false;
    int64_t level_bytes = 0;  ///< Of the buffers in which Arrow decodes the levels of lists.
    ArrayPtr decoded;         ///< From the current row on, if any.
  };

  /// A leaf whose rows differ in size.
  struct Measured {
    LeafFeed* feed = nullptr;
    int column = 0;
  };

  bool IsRemote() const { return layout_->files->storage->remote(); }

  /// Finds the pages of the leaves, unless reading starts at their first and goes to their last.
  /// Walking a remote chunk is worth it only if other pieces will use the table too.
  Status FindPages(const std::vector<int>& leaves) {
    const bool is_part = group_.end - group_.begin < group_.rows;
    if (!layout_->page_tables || (!is_part && (row_ == 0 || IsRemote()))) return {};
    return layout_->page_tables->Get(*footer_, group_, leaves, context_).Value(&tables_);
  }

  Result<ChunkPages> OpenPages(int leaf) {
    ARROW_ASSIGN_OR_RAISE(Chunk chunk, LocateChunk(file_, *file_metadata_, *metadata_, leaf));
    ChunkPages pages(std::move(chunk));
    if (const auto table = tables_.find(leaf); table != tables_.end()) {
      pages.Narrow(table->second, row_, group_.end);
      pages.Share(cache_, group_.file, group_.end - group_.begin);
    }
    return pages;
  }

  Status Start() {
    const bool has_int96 = group_.int96_values > 0;
    file_metadata_ = has_int96 ? WithRawInt96(*footer_->metadata, group_.index) : footer_->metadata;
    group_index_ = has_int96 ? 0 : group_.index;
    metadata_ = file_metadata_->RowGroup(group_index_);
    columns_.resize(schema_->num_fields());
    std::vector<int> leaves;
    for (int c = 0; c < schema_->num_fields(); ++c) {
      const int stored = footer_->stored->GetFieldIndex(schema_->field(c)->name());
      columns_[c].stored = stored;
      if (stored >= 0) std::ranges::copy(footer_->leaves[stored], std::back_inserter(leaves));
    }
    if (leaves.empty()) return {};
    ARROW_RETURN_NOT_OK(file_->Open(context_.io));
    ARROW_RETURN_NOT_OK(FindPages(leaves));
    const int64_t varying = std::ranges::count_if(
        leaves, [&](int leaf) { return LeafFeed::Varies(*metadata_->schema()->Column(leaf)); });
    if (varying > 0 && layout_->footers->ordering().cuts_by_bytes) {
      grain_ = std::max<int64_t>(1, group_.block_bytes / kStretchesInBlock / varying);
    }

    std::vector<arrow::io::ReadRange> ranges;
    for (int c = 0; c < schema_->num_fields(); ++c) {
      Column& column = columns_[c];
      if (column.stored < 0) continue;
      reading_ = schema_->field(c)->name();
      column.needs_restoring = NeedsRestoring(*footer_, column.stored);
      ARROW_RETURN_NOT_OK(StartFlat(column));
      if (!column.flat) ARROW_RETURN_NOT_OK(StartFeeds(c));
      if (!IsRemote()) continue;
      if (column.flat) column.flat->pages().AddRanges(ranges);
      for (const LeafFeed* feed : column.feeds) feed->pages().AddRanges(ranges);
    }
    reading_ = {};
    return IsRemote() ? file_->WillNeed(ranges) : Status();
  }

  /// Does nothing unless FlatColumn handles the column.
  Status StartFlat(Column& column) {
    if (footer_->leaves[column.stored].size() != 1) return {};
    const int leaf = footer_->leaves[column.stored][0];
    const auto chunk = metadata_->ColumnChunk(leaf);
    TypePtr type = footer_->stored->field(column.stored)->type();
    if (type->id() == arrow::Type::TIMESTAMP && chunk->type() == parquet::Type::INT96) {
      type = arrow::fixed_size_binary(sizeof(parquet::Int96));
    }
    if (!FlatColumn::Handles(*chunk, *metadata_->schema()->Column(leaf), *type)) return {};
    ARROW_ASSIGN_OR_RAISE(ChunkPages pages, OpenPages(leaf));
    const std::optional<PageCounts>& counts = pages.chunk().pages;
    column.outgrew_dictionary = counts && counts->indexed < counts->all;
    column.flat = std::make_unique<FlatColumn>(std::move(pages), std::move(type));
    return {};
  }

  Status StartFeeds(int c) {
    Column& column = columns_[c];
    const auto has_dictionary = [](const arrow::Field& field) {
      return AnyType(field.type(),
                     [](const auto& type) { return arrow::is_dictionary(type.id()); });
    };
    const std::vector<int>& leaves = footer_->leaves[column.stored];
    column.has_dictionary_type = has_dictionary(*footer_->stored->field(column.stored));
    for (const int leaf : leaves) {
      column.needs_arrow |= !HasUsualEncodings(*metadata_->ColumnChunk(leaf));
      ARROW_ASSIGN_OR_RAISE(ChunkPages pages, OpenPages(leaf));
      const bool is_measured = grain_ > 0 && LeafFeed::Varies(*pages.chunk().column);
      const LeafFeed::Options options{.begin = group_.begin,
                                      .end = group_.end,
                                      .needs_dictionary = column.has_dictionary_type,
                                      .stays_indexed = column.has_dictionary_type &&
                                                       leaves.size() == 1 &&
                                                       has_dictionary(*schema_->field(c)),
                                      .grain = is_measured ? grain_ : 0,
                                      .small_page = group_.block_bytes};
      LeafFeed& feed = feeds_.try_emplace(leaf, std::move(pages), options).first->second;
      feed.Advance(row_);
      column.feeds.push_back(&feed);
      if (is_measured) measured_.push_back({&feed, c});
    }
    return {};
  }

  Status StartArrow(Column& column) {
    if (!arrow_) ARROW_RETURN_NOT_OK(OpenOnFeeds(file_metadata_, feeds_).Value(&arrow_));
    return arrow_->GetRecordBatchReader({group_index_}, footer_->leaves[column.stored])
        .Value(&column.batches);
  }

  /// The end of the block that starts at the current row. Each leaf looks only as far ahead as the
  /// earlier ones leave room for.
  Result<int64_t> FindBlockEnd() {
    const AllocationCap cap(layout_->footers->limits().chunk_bytes, "a page");
    const int64_t most_bytes = kMostOvershoot * group_.block_bytes;
    int64_t end = group_.BlockEnd(row_);
    int64_t bytes = 0;
    for (size_t i = 0; i < measured_.size() && end > row_ + 1; ++i) {
      reading_ = schema_->field(measured_[i].column)->name();
      ARROW_ASSIGN_OR_RAISE(end, measured_[i].feed->LookAhead(end, most_bytes));
      bytes += measured_[i].feed->BytesUpTo(end);
      if (bytes <= most_bytes) continue;
      const auto bytes_up_to = [&](int64_t row) {
        int64_t sum = 0;
        for (size_t j = 0; j <= i; ++j) sum += measured_[j].feed->BytesUpTo(row);
        return sum;
      };
      for (int64_t too_far = std::exchange(end, row_ + 1); too_far - end > 1;) {
        const int64_t middle = std::midpoint(end, too_far);
        (bytes_up_to(middle) <= group_.block_bytes ? end : too_far) = middle;
      }
      bytes = bytes_up_to(end);
    }
    return end;
  }

  /// The column's next values, from the current row on and up to the block's end. Arrow stops
  /// short of that where strings would pass 2 GiB, and a FlatColumn goes on to RowGroup::BlockEnd.
  Result<ArrayPtr> Decode(int c) {
    Column& column = columns_[c];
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
    if (column.feeds.empty()) ARROW_RETURN_NOT_OK(StartFeeds(c));
    if (!column.needs_arrow && !column.fed) {
      column.fed = FedColumn::Make(footer_->stored->field(column.stored), column.feeds);
    }
    if (column.fed) {
      auto values = column.fed->Read(block_end_ - row_);
      if (!values.status().IsNotImplemented()) return values;
      Park(column);
    }
    column.needs_arrow = true;
    return DecodeByArrow(column);
  }

  Result<ArrayPtr> DecodeByArrow(Column& column) {
    if (!column.batches) ARROW_RETURN_NOT_OK(StartArrow(column));
    arrow_->set_batch_size(block_end_ - row_);
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, column.batches->Next());
    if (!batch || batch->num_columns() != 1 || batch->num_rows() == 0) {
      return Status::Invalid("it ends after ", row_, " of its ", group_.rows, " rows");
    }
    ARROW_RETURN_NOT_OK(batch->Validate());
    column.level_bytes = std::max(column.level_bytes, LevelBytesOf(*batch->column_data(0)));
    // Arrow makes room for all the rest of a page, which a small block must not keep.
    const bool is_small = group_.block_bytes < layout_->footers->ordering().block_bytes;
    if (!is_small || column.has_dictionary_type) return batch->column(0);
    return arrow::Concatenate({batch->column(0)}, CappedPool());
  }

  /// The same, as their writer meant them.
  Result<ArrayPtr> DecodeAndRestore(int c) {
    const Column& column = columns_[c];
    ARROW_ASSIGN_OR_RAISE(ArrayPtr decoded, Decode(c));
    if (!column.needs_restoring) return decoded;
    const AllocationCap cap(layout_->footers->limits().chunk_bytes, "a block of its values");
    return Restore(decoded, *footer_, column.stored, schema_->field(c)->type());
  }

  /// Where few values repeat, they take about as much room as their dictionary. Decoding them at
  /// once uses it while it is in the cache, and frees it. A failure waits for its block's turn.
  void DecodeAhead(Column& column, int64_t width) {
    const int64_t dictionary = column.flat->pages().DictionaryBytes();
    int64_t row = group_.BlockEnd(row_);
    const int64_t most_row = row + kMostGrowth * dictionary / width;
    if (dictionary < kLargeDictionaryBytes ||
        (most_row < group_.end && !column.outgrew_dictionary) ||
        !MayHold(held_bytes_ + (std::min(most_row, group_.end) - row) * width)) {
      return;
    }
    while (row < std::min(most_row, group_.end) && column.flat->pages().DictionaryBytes() > 0) {
      const int64_t first = std::exchange(row, group_.BlockEnd(row));
      column.ahead.push_back(Guarded([&] { return column.flat->Read(first, row - first); }));
      if (!column.ahead.back().ok()) row = group_.end;
    }
    if (row == group_.end) column.flat = nullptr;
  }

  /// Fetching remote bytes again would cost more than the memory is worth.
  bool MayHold(int64_t bytes) const {
    return !context_.may_hold || IsRemote() || context_.may_hold(bytes);
  }

  /// Counts what the column keeps after the rows before `row`, or has it let go of that if the run
  /// has no room. Arrow's dictionary arrays would then come out with other dictionaries.
  void Hold(Column& column, int64_t row) {
    for (const auto& values : column.ahead) {
      if (values.ok()) held_bytes_ += (*values)->length() * (*values)->type()->byte_width();
    }
    if (column.flat) {
      if (!MayHold(held_bytes_ + column.flat->HeldBytes())) column.flat->Park();
      held_bytes_ += column.flat->HeldBytes();
    }
    int64_t bytes = column.level_bytes;
    for (LeafFeed* feed : column.feeds) {
      feed->Advance(row);
      bytes += feed->HeldBytes();
    }
    if ((!column.fed && !column.batches) || column.has_dictionary_type || row != block_end_ ||
        MayHold(held_bytes_ + bytes) || bytes > kMostParkedBytes) {
      held_bytes_ += bytes;
      return;
    }
    Park(column);
  }

  static void Park(Column& column) {
    column.fed = nullptr;
    column.batches = nullptr;
    column.level_bytes = 0;
    for (LeafFeed* feed : column.feeds) feed->Park();
  }

  Result<std::optional<SourceBlock>> ReadBlock() {
    if (ended_) return std::nullopt;
    while (std::max(row_, first_row_) < group_.end) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      if (!metadata_) ARROW_RETURN_NOT_OK(Start());
      for (auto& [leaf, feed] : feeds_) feed.Advance(row_);
      if (row_ == block_end_) ARROW_RETURN_NOT_OK(FindBlockEnd().Value(&block_end_));
      if (block_end_ <= first_row_) {
        row_ = block_end_;
        continue;
      }
      int64_t count = block_end_ - row_;
      held_bytes_ = kReaderObjectBytes * (1 + std::ssize(feeds_));
      for (int c = 0; c < schema_->num_fields(); ++c) {
        Column& column = columns_[c];
        if (column.stored < 0) continue;
        reading_ = schema_->field(c)->name();
        if (!column.decoded) ARROW_RETURN_NOT_OK(DecodeAndRestore(c).Value(&column.decoded));
        count = std::min(count, column.decoded->length());
        Hold(column, row_ + count);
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

  /// Leaves the rest in `decoded`. Values of a FlatColumn get buffers of their own, lest a short
  /// block keep those of a long one.
  Result<ArrayPtr> TakeFront(Column& column, const ArrayPtr& array, int64_t count) {
    if (array->length() == count && array->offset() == 0) return array;
    ArrayPtr front = array->Slice(0, count);
    if (array->length() > count) column.decoded = array->Slice(count);
    if (!column.feeds.empty()) return front;
    if (column.decoded) held_bytes_ += arrow::util::TotalBufferSize(*array);
    return arrow::Concatenate({front}, BufferPool());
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
        ARROW_ASSIGN_OR_RAISE(array, TakeFront(columns_[c], array, count));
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
  PageCache* cache_;
  const ReadContext& context_;
  std::shared_ptr<parquet::FileMetaData> file_metadata_;  ///< To decode by.
  int group_index_ = 0;                                   ///< Within that.
  std::unique_ptr<parquet::RowGroupMetaData> metadata_;
  std::shared_ptr<Input> file_;
  PageTables::OfGroup tables_;
  std::map<int, LeafFeed> feeds_;  ///< By leaf.
  std::vector<Measured> measured_;
  int64_t grain_ = 0;  ///< See LeafFeed::Options.
  std::unique_ptr<parquet::arrow::FileReader> arrow_;
  std::vector<Column> columns_;
  std::string_view reading_;  ///< The column to name in an error.
  int64_t row_;
  int64_t block_end_;
  int64_t held_bytes_ = 0;
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<SplitReader> ReadRowGroup(std::shared_ptr<const Layout> layout,
                                          const Projection& projection, FooterPtr footer,
                                          const RowGroup& group, int64_t first_row,
                                          PageCache* cache, const ReadContext& context) {
  return std::make_unique<RowGroupReader>(std::move(layout), projection, std::move(footer), group,
                                          first_row, cache, context);
}

}  // namespace feedrail::internal::pq
