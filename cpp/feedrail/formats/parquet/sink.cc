#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <arrow/util/compression.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/schema.h>
#include <parquet/arrow/writer.h>
#include <parquet/properties.h>

#include <functional>

#include "feedrail/core/batches.h"
#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/strings.h"
#include "feedrail/formats/parquet/annotations.h"
#include "feedrail/formats/parquet/parquet.h"
#include "feedrail/formats/parquet/steering.h"
#include "feedrail/formats/parquet/storable.h"

namespace feedrail::internal {
namespace {

/// A row group is the unit of reading, shuffling and resuming, and is buffered while written.
constexpr int64_t kRowGroupBytes = int64_t{16} << 20;

/// Floats seldom repeat, so a dictionary would make them larger, and slower to write and to read.
Status StoreFloatsPlain(const arrow::Schema& schema, parquet::WriterProperties::Builder& builder) {
  std::shared_ptr<parquet::SchemaDescriptor> stored;
  const Status status = parquet::arrow::ToParquetSchema(&schema, *builder.build(), &stored);
  if (!status.ok())
    return SchemaError("Parquet cannot hold one of the columns: ", status.message());
  for (int c = 0; c < stored->num_columns(); ++c) {
    const parquet::Type::type type = stored->Column(c)->physical_type();
    if (type == parquet::Type::FLOAT || type == parquet::Type::DOUBLE) {
      builder.disable_dictionary(stored->Column(c)->path());
    }
  }
  return {};
}

Result<std::shared_ptr<arrow::KeyValueMetadata>> FooterMetadata(const arrow::Schema& schema) {
  std::shared_ptr<arrow::KeyValueMetadata> pairs = pq::WithoutStaleAnnotations(schema);
  ARROW_ASSIGN_OR_RAISE(std::string encoded,
                        pq::EncodeArrowSchema(*pq::StatedSchema(schema)->WithMetadata(pairs)));
  pairs->Append(pq::kArrowSchemaKey, std::move(encoded));
  return pairs;
}

void CollectOrders(const arrow::ArrayData& data, arrow::ArrayVector& orders) {
  const auto* type = dynamic_cast<const arrow::DictionaryType*>(data.type.get());
  if (type != nullptr && type->ordered()) orders.push_back(arrow::MakeArray(data.dictionary));
  for (const auto& child : data.child_data) CollectOrders(*child, orders);
}

class ParquetWriter final : public FileWriter {
 public:
  explicit ParquetWriter(std::unique_ptr<parquet::arrow::FileWriter> writer)
      : writer_(std::move(writer)) {}

  Status Write(const arrow::RecordBatch& rows) override {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr writable, pq::MakeWritable(rows, writer_->schema()));
    if (ChangesOrder(rows) || group_bytes_ >= kRowGroupBytes) {
      ARROW_RETURN_NOT_OK(writer_->NewBufferedRowGroup());
      group_bytes_ = 0;
    }
    group_bytes_ += BytesOf(rows);
    Status status = writer_->WriteRecordBatch(*writable);
    if (!status.IsInvalid() && !status.IsNotImplemented()) return status;
    return SchemaError("Parquet cannot hold one of the values: ", status.message());
  }

  Status Finish() override { return writer_->Close(); }

 private:
  /// A row group has one dictionary for a column, to whose end any other's values are added. That
  /// would give ordered categories another order.
  bool ChangesOrder(const arrow::RecordBatch& rows) {
    arrow::ArrayVector orders;
    for (const auto& column : rows.column_data()) CollectOrders(*column, orders);
    orders_.swap(orders);
    return !orders.empty() &&
           !std::ranges::equal(orders, orders_,
                               [](const ArrayPtr& a, const ArrayPtr& b) { return a->Equals(b); });
  }

  std::unique_ptr<parquet::arrow::FileWriter> writer_;
  arrow::ArrayVector orders_;  ///< The ordered dictionaries of the latest rows.
  int64_t group_bytes_ = 0;
};

Sink::Opened OpenParquetWriter(arrow::Compression::type codec, Sink::Stream stream,
                               const SchemaPtr& schema) {
  parquet::WriterProperties::Builder properties;
  properties.memory_pool(BufferPool())->compression(codec)->enable_page_checksum();
  ARROW_RETURN_NOT_OK(StoreFloatsPlain(*schema, properties));
  auto writer = parquet::arrow::FileWriter::Open(*pq::WritableSchema(*schema), BufferPool(),
                                                 std::move(stream), properties.build());
  if (writer.status().IsNotImplemented()) {
    return SchemaError("Parquet cannot hold one of the columns: ", writer.status().message());
  }
  ARROW_RETURN_NOT_OK(writer);
  ARROW_ASSIGN_OR_RAISE(const auto metadata, FooterMetadata(*schema));
  ARROW_RETURN_NOT_OK((*writer)->AddKeyValueMetadata(metadata));
  return std::make_unique<ParquetWriter>(*std::move(writer));
}

}  // namespace

Result<SinkPtr> MakeParquetSink(const ParquetWriteOptions& options) {
  const std::string compression = Lowered(options.compression);
  std::string name = compression == "lz4" ? "lz4_raw" : compression;
  if (name.empty() || name == "none") name = "uncompressed";
  const auto codec = arrow::util::Codec::GetCompressionType(name);
  if (!codec.ok() || !parquet::IsCodecSupported(*codec)) {
    return Status::Invalid("compression must be 'snappy', 'zstd', 'gzip', 'brotli', 'lz4' or ",
                           "None, not '", compression, "'.");
  }
  return std::make_shared<Sink>("write_parquet", ".parquet",
                                std::bind_front(OpenParquetWriter, *codec));
}

}  // namespace feedrail::internal
