#include <arrow/buffer_builder.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/util/compression.h>

#include <optional>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/strings.h"
#include "feedrail/formats/tfrecord/example_encoder.h"
#include "feedrail/formats/tfrecord/framing.h"
#include "feedrail/formats/tfrecord/tfrecord.h"

namespace feedrail::internal {
namespace tfrecord {
namespace {

using arrow::util::GZipFormat;

constexpr int64_t kFlushBytes = int64_t{256} << 10;  // Still in cache when the system copies it.
constexpr int kCompressionLevel = 6;                 // zlib's and TensorFlow's default.

class TFRecordWriter final : public FileWriter {
 public:
  TFRecordWriter(std::shared_ptr<arrow::io::OutputStream> stream, ExampleEncoder encoder,
                 std::shared_ptr<arrow::util::Compressor> compressor)
      : stream_(std::move(stream)),
        encoder_(std::move(encoder)),
        compressor_(std::move(compressor)),
        records_(BufferPool()),
        compressed_(compressor_ != nullptr ? kFlushBytes : 0) {}

  Status Write(const arrow::RecordBatch& rows) override {
    ARROW_RETURN_NOT_OK(encoder_.Load(rows));
    for (int64_t row = 0; row < rows.num_rows(); ++row) {
      ARROW_ASSIGN_OR_RAISE(const int64_t length, encoder_.Measure(row));
      if (length > kMaxPayloadBytes) {
        return DataError("a row would be a record of ", length,
                         " bytes, which is over the limit of 1 GiB. Cut it into several rows.");
      }
      ARROW_RETURN_NOT_OK(records_.Reserve(length + kFramingBytes + kOutputSlack));
      uint8_t* const record = records_.mutable_data() + records_.length();
      encoder_.Write(record + kHeaderBytes);
      Frame(record, length);
      records_.UnsafeAdvance(length + kFramingBytes);
      if (records_.length() >= kFlushBytes) ARROW_RETURN_NOT_OK(Flush());
    }
    encoder_.Unload();
    return {};
  }

  Status Finish() override {
    ARROW_RETURN_NOT_OK(Flush());
    for (bool more = compressor_ != nullptr; more;) {
      ARROW_ASSIGN_OR_RAISE(const auto end, compressor_->End(kFlushBytes, compressed_.data()));
      ARROW_RETURN_NOT_OK(stream_->Write(compressed_.data(), end.bytes_written));
      more = end.should_retry;
    }
    return {};
  }

 private:
  Status Flush() {
    Bytes rest(records_.data(), records_.length());
    records_.Rewind(0);
    if (compressor_ == nullptr) return stream_->Write(rest.data(), std::ssize(rest));
    while (!rest.empty()) {
      ARROW_ASSIGN_OR_RAISE(
          const auto step,
          compressor_->Compress(std::ssize(rest), rest.data(), kFlushBytes, compressed_.data()));
      ARROW_RETURN_NOT_OK(stream_->Write(compressed_.data(), step.bytes_written));
      rest = rest.subspan(step.bytes_read);
    }
    return {};
  }

  std::shared_ptr<arrow::io::OutputStream> stream_;
  ExampleEncoder encoder_;
  std::shared_ptr<arrow::util::Compressor> compressor_;
  arrow::BufferBuilder records_;
  std::vector<uint8_t> compressed_;
};

class TFRecordSink final : public Sink {
 public:
  TFRecordSink(std::optional<GZipFormat> compression, bool raw)
      : compression_(compression), raw_(raw) {}

  std::string name() const override { return "write_tfrecords"; }

  std::string extension() const override {
    if (!compression_) return ".tfrecord";
    return compression_ == GZipFormat::GZIP ? ".tfrecord.gz" : ".tfrecord.zlib";
  }

  Result<std::unique_ptr<FileWriter>> Open(
      std::shared_ptr<arrow::io::OutputStream> stream,
      const std::shared_ptr<arrow::Schema>& schema) const override {
    ARROW_ASSIGN_OR_RAISE(auto encoder, ExampleEncoder::Make(*schema, raw_));
    std::shared_ptr<arrow::util::Compressor> compressor;
    if (compression_) {
      arrow::util::GZipCodecOptions options;
      options.compression_level = kCompressionLevel;
      options.gzip_format = *compression_;
      ARROW_ASSIGN_OR_RAISE(const auto codec,
                            arrow::util::Codec::Create(arrow::Compression::GZIP, options));
      ARROW_ASSIGN_OR_RAISE(compressor, codec->MakeCompressor());
    }
    return std::make_unique<TFRecordWriter>(std::move(stream), std::move(encoder),
                                            std::move(compressor));
  }

 private:
  std::optional<GZipFormat> compression_;
  bool raw_;
};

}  // namespace
}  // namespace tfrecord

Result<SinkPtr> MakeTFRecordSink(const TFRecordWriteOptions& options) {
  const std::string compression = Lowered(options.compression);
  std::optional<arrow::util::GZipFormat> format;
  if (compression == "gzip") {
    format = arrow::util::GZipFormat::GZIP;
  } else if (compression == "zlib") {
    format = arrow::util::GZipFormat::ZLIB;
  } else if (!compression.empty()) {
    return Status::Invalid("compression must be None, 'gzip' or 'zlib' for TFRecord, not ",
                           tfrecord::Quote(compression), ".");
  }
  return std::make_shared<tfrecord::TFRecordSink>(format, options.raw);
}

}  // namespace feedrail::internal
