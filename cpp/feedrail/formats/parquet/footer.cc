#include "feedrail/formats/parquet/footer.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <parquet/arrow/schema.h>
#include <parquet/size_statistics.h>

#include <utility>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/parallel.h"
#include "feedrail/formats/parquet/bounds.h"
#include "feedrail/formats/parquet/input.h"
#include "feedrail/formats/parquet/steering.h"
#include "feedrail/formats/parquet/tensors.h"

namespace feedrail::internal::pq {
namespace {

constexpr int64_t kMostGroupRows = int64_t{1} << 40;
constexpr int kRemoteFootersAtOnce = 32;

double DecodedBytes(const parquet::RowGroupMetaData& group) {
  double bytes = 0;
  for (int c = 0; c < group.num_columns(); ++c) {
    const auto chunk = group.ColumnChunk(c);
    const auto values = static_cast<double>(chunk->num_values());
    if (chunk->type() == parquet::Type::BYTE_ARRAY) {
      const auto sizes = chunk->size_statistics();
      const int64_t stated = sizes ? sizes->unencoded_byte_array_data_bytes.value_or(0) : 0;
      bytes += 4 * values + static_cast<double>(std::max(stated, chunk->total_uncompressed_size()));
    } else if (chunk->type() == parquet::Type::FIXED_LEN_BYTE_ARRAY) {
      bytes += values * group.schema()->Column(c)->type_length();
    } else {
      bytes += values * parquet::GetTypeByteSize(chunk->type());
    }
  }
  return std::clamp(bytes, 1.0, 0x1p50);
}

void CollectLeaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const auto& child : field.children) CollectLeaves(child, leaves);
}

void FindInt96(Footer& footer) {
  const auto is_int96 = [&](int leaf) {
    return footer.metadata->schema()->Column(leaf)->physical_type() == parquet::Type::INT96;
  };
  for (int field = 0; field < footer.stored->num_fields(); ++field) {
    const std::vector<int>& leaves = footer.leaves[field];
    if (std::ranges::none_of(leaves, is_int96)) continue;
    auto leaf = leaves.begin();
    MapFields(footer.stored->field(field), [&](const std::string& path, const FieldPtr& part) {
      if (StorageOf(part->type())->num_fields() > 0 || leaf == leaves.end()) return part;
      if (is_int96(*leaf)) footer.int96.push_back({field, *leaf, path});
      ++leaf;
      return part;
    });
  }
}

/// Reads what the writer said about the columns, beside their Parquet types.
Status Interpret(Footer& footer, int64_t rows, const Limits& limits) {
  Status status;
  footer.schema =
      MapFields(*footer.stored, [&](const std::string& /*path*/, const FieldPtr& field) {
        const Result<FieldPtr> meant = WithArrowTensor(field);
        status &= meant.status();
        return meant.ValueOr(field);
      });
  ARROW_RETURN_NOT_OK(status);
  const auto& pairs = footer.metadata->key_value_metadata();
  if (!pairs) return {};
  footer.calendar = Calendar(*footer.metadata);
  footer.classes = FindClassNames(*pairs, *footer.stored, limits);
  footer.index = FindRangeIndex(*pairs, *footer.stored, rows, limits);
  if (!footer.index || !footer.index->is_named) return {};
  return footer.schema
      ->AddField(footer.schema->num_fields(), arrow::field(footer.index->column, arrow::int64()))
      .Value(&footer.schema);
}

Result<Footer> ReadFooter(const std::shared_ptr<Input>& input, size_t file, const Limits& limits,
                          const OrderingPolicy& ordering) {
  ARROW_ASSIGN_OR_RAISE(const auto metadata, ReadMetadata(input, limits));
  HideForeignTypes(*metadata);
  ARROW_ASSIGN_OR_RAISE(const auto reader, OpenWithArrow(input, metadata, 1 << 16));
  Footer footer{.metadata = reader->parquet_reader()->metadata()};
  arrow::FieldVector fields;
  for (const auto& field : reader->manifest().schema_fields) {
    fields.push_back(field.field);
    CollectLeaves(field, footer.leaves.emplace_back());
  }
  footer.stored = arrow::schema(std::move(fields));
  if (const SchemaPtr& written = reader->manifest().origin_schema) {
    ARROW_RETURN_NOT_OK(WidenIndices(*footer.metadata, *written));
  }
  FindInt96(footer);
  int64_t rows_before = 0;
  for (int index = 0; index < footer.metadata->num_row_groups(); ++index) {
    const auto group = footer.metadata->RowGroup(index);
    const int64_t rows = group->num_rows();
    if (rows == 0) continue;
    if (rows < 0 || rows > kMostGroupRows ||
        group->num_columns() != footer.metadata->num_columns()) {
      return Status::Invalid("row group ", index, " claims ", rows, " rows and ",
                             group->num_columns(), " columns");
    }
    for (int c = 0; c < group->num_columns(); ++c) {
      const int64_t values = group->ColumnChunk(c)->num_values();
      if (values >= rows) continue;
      return Status::Invalid("row group ", index, " claims ", rows, " rows, but column '",
                             group->schema()->Column(c)->name(), "' has ", values, " values");
    }
    const double bytes = DecodedBytes(*group);
    footer.groups.push_back({.file = file,
                             .index = index,
                             .rows = rows,
                             .end = rows,
                             .rows_before = rows_before,
                             .decoded_bytes = bytes});
    footer.groups.back().AimAt(ordering.block_bytes, group->num_columns(), ordering);
    for (const Int96Column& column : footer.int96) {
      footer.groups.back().int96_values +=
          std::min(group->ColumnChunk(column.leaf)->num_values(), kMostGroupRows);
    }
    rows_before += rows;
    footer.decoded_bytes += bytes;
  }
  ARROW_RETURN_NOT_OK(Interpret(footer, rows_before, limits));
  return footer;
}

/// An estimate. The schema takes about as much as two row groups.
int64_t ParsedBytes(const parquet::FileMetaData& metadata) {
  return metadata.size() + int64_t{1024} * metadata.num_columns() * (metadata.num_row_groups() + 2);
}

}  // namespace

void RowGroup::AimAt(int64_t bytes, int columns, const OrderingPolicy& ordering) {
  block_bytes = ordering.BlockBytesOfWidth(columns, bytes);
  const auto fitting = static_cast<int64_t>(std::clamp<double>(
      static_cast<double>(block_bytes) / decoded_bytes * static_cast<double>(rows), 1,
      static_cast<double>(ordering.parquet.most_block_rows)));
  // Whole bytes of a bitmap and whole groups of packed indices, unless rows are very large.
  block_rows = fitting < 64 ? fitting : fitting / 8 * 8;
}

const RangeIndex* Footer::IndexFor(const arrow::Field& field) const {
  const bool gives = index && index->column == field.name() &&
                     (index->is_named || arrow::is_integer(field.type()->id()));
  return gives ? &*index : nullptr;
}

Result<FooterPtr> Footers::Get(size_t file, const std::shared_ptr<IoMeter>& meter) const {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = kept_.find(file); found != kept_.end()) return found->second;
    if (const auto found = in_use_.find(file); found != in_use_.end()) {
      if (FooterPtr footer = found->second.lock()) return footer;
    }
  }
  const auto input = std::make_shared<Input>(*files_, file);
  ARROW_RETURN_NOT_OK(input->Open(meter));
  if (with_paging_) input->KeepTail();
  const Result<FooterPtr> footer = Guarded([&]() -> Result<FooterPtr> {
    ARROW_ASSIGN_OR_RAISE(Footer read, ReadFooter(input, file, limits_, *ordering_));
    if (with_paging_) {
      ARROW_RETURN_NOT_OK(
          DescribePaging(input, files_->storage->remote(), *read.metadata, read.groups));
    }
    return std::make_shared<const Footer>(std::move(read));
  });
  if (!footer.ok()) return input->Classify(footer.status());
  const int64_t bytes = ParsedBytes(*(*footer)->metadata);
  FooterPtr spare = *footer;  // Freed after the lock is.
  const std::scoped_lock lock(mutex_);
  if (kept_bytes_ + bytes > budget_) {
    std::erase_if(in_use_, [](const auto& entry) { return entry.second.expired(); });
    in_use_[file] = spare;
    latest_.swap(spare);
  } else if (kept_.emplace(file, spare).second) {
    kept_bytes_ += bytes;
  }
  return *footer;
}

Status Footers::ForEach(
    const std::vector<size_t>& files, const OpenContext& context,
    const std::function<Status(size_t, const Result<FooterPtr>&)>& visit) const {
  const int threads =
      std::max(context.threads, files_->storage->remote() ? kRemoteFootersAtOnce : 1);
  return ParallelFor(std::ssize(files), threads, [&](int64_t place) -> Status {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    return visit(place, Get(files[place], NewMeter(context.session)));
  });
}

int64_t Footers::kept_bytes() const {
  const std::scoped_lock lock(mutex_);
  return kept_bytes_;
}

parquet::ReaderProperties StreamingProperties(int64_t buffer_bytes) {
  parquet::ReaderProperties properties(CappedPool());
  properties.enable_buffered_stream();
  properties.set_buffer_size(buffer_bytes);
  properties.set_page_checksum_verification(true);
  return properties;
}

parquet::ArrowReaderProperties DecodingProperties() {
  parquet::ArrowReaderProperties properties(/*use_threads=*/false);
  properties.set_pre_buffer(false);
  properties.set_arrow_extensions_enabled(true);
  return properties;
}

Result<std::unique_ptr<parquet::arrow::FileReader>> OpenWithArrow(
    std::shared_ptr<arrow::io::RandomAccessFile> file,
    const std::shared_ptr<parquet::FileMetaData>& metadata, int64_t buffer_bytes) {
  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.Open(std::move(file), StreamingProperties(buffer_bytes), metadata));
  return builder.memory_pool(CappedPool())->properties(DecodingProperties())->Build();
}

}  // namespace feedrail::internal::pq
