#include "feedrail/formats/parquet/footer.h"

#include <arrow/type.h>
#include <parquet/arrow/schema.h>
#include <parquet/size_statistics.h>

#include <utility>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/parallel.h"
#include "feedrail/core/wide_rows.h"
#include "feedrail/formats/parquet/bounds.h"

namespace feedrail::internal::pq {
namespace {

constexpr int64_t kMostBlockRows = int64_t{1} << 17;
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

/// Whole bytes of a bitmap and whole groups of packed indices, unless rows are very large.
int64_t BlockRows(int64_t rows, double bytes, int columns) {
  const auto wanted = static_cast<double>(BlockBytesOfWidth(columns, kBlockBytes));
  const auto fitting = static_cast<int64_t>(
      std::clamp<double>(wanted / bytes * static_cast<double>(rows), 1, kMostBlockRows));
  return fitting < 64 ? fitting : fitting / 8 * 8;
}

Result<FooterPtr> ReadFooter(const FileList& files, size_t file, const Limits& limits,
                             std::shared_ptr<IoMeter> meter) {
  ARROW_ASSIGN_OR_RAISE(auto input, files.storage->Open(files.files[file], std::move(meter)));
  ARROW_ASSIGN_OR_RAISE(const auto metadata, ReadMetadata(input, limits));
  ARROW_ASSIGN_OR_RAISE(const auto reader, OpenWithArrow(std::move(input), metadata, 1 << 16));
  Footer footer{.metadata = reader->parquet_reader()->metadata()};
  ARROW_RETURN_NOT_OK(reader->GetSchema(&footer.schema));
  for (const auto& field : reader->manifest().schema_fields) {
    CollectLeaves(field, footer.leaves.emplace_back());
  }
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
    footer.groups.push_back(
        {file, index, rows, BlockRows(rows, bytes, group->num_columns()), 0, rows});
    footer.decoded_bytes += bytes;
  }
  return std::make_shared<const Footer>(std::move(footer));
}

/// An estimate. The schema takes about as much as two row groups.
int64_t ParsedBytes(const parquet::FileMetaData& metadata) {
  return metadata.size() + int64_t{1024} * metadata.num_columns() * (metadata.num_row_groups() + 2);
}

}  // namespace

Result<FooterPtr> Footers::Get(size_t file, const std::shared_ptr<IoMeter>& meter) const {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = kept_.find(file); found != kept_.end()) return found->second;
    if (const auto found = in_use_.find(file); found != in_use_.end()) {
      if (FooterPtr footer = found->second.lock()) return footer;
    }
  }
  const Result<FooterPtr> footer =
      Guarded([&] { return ReadFooter(*files_, file, limits_, meter); });
  if (!footer.ok()) return Classify(footer.status(), files_->Show(file), "");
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

Status Classify(const Status& status, const std::string& path, const std::string& where) {
  if (IsPastLimit(status) && !status.message().starts_with(path)) {
    return DataError(path, where, ": ", status.message());
  }
  // Parquet reports damaged files as I/O errors. Those of storage are told apart by their start.
  if (status.ok() || status.IsOutOfMemory() || status.IsCancelled() || KindOf(status) ||
      status.message().starts_with(path + ": ")) {
    return status;
  }
  std::string_view cause = status.message();
  // Passing through an exception of Parquet's, they gain a prefix.
  if (const size_t start = cause.find(path + ": "); start != std::string_view::npos) {
    return Status::IOError(cause.substr(start));
  }
  cause = cause.substr(0, cause.find_last_not_of(". \n") + 1);
  return DataError(path, where, ": ", cause,
                   ". Pass on_error='skip' to read past damaged Parquet files.");
}

Result<std::unique_ptr<parquet::arrow::FileReader>> OpenWithArrow(
    std::shared_ptr<arrow::io::RandomAccessFile> file,
    const std::shared_ptr<parquet::FileMetaData>& metadata, int64_t buffer_bytes) {
  parquet::ReaderProperties properties(CappedPool());
  properties.enable_buffered_stream();
  properties.set_buffer_size(buffer_bytes);
  properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties arrow_properties(/*use_threads=*/false);
  arrow_properties.set_pre_buffer(false);
  arrow_properties.set_arrow_extensions_enabled(true);
  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.Open(std::move(file), properties, metadata));
  return builder.memory_pool(CappedPool())->properties(arrow_properties)->Build();
}

}  // namespace feedrail::internal::pq
