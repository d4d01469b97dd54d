#include <arrow/buffer_builder.h>
#include <arrow/record_batch.h>

#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/strings.h"
#include "feedrail/formats/compress.h"
#include "feedrail/formats/tfrecord/example_encoder.h"
#include "feedrail/formats/tfrecord/framing.h"
#include "feedrail/formats/tfrecord/tfrecord.h"

namespace feedrail::internal {
namespace tfrecord {
namespace {

class TFRecordWriter final : public FileWriter {
 public:
  TFRecordWriter(std::unique_ptr<FileOutput> output, ExampleEncoder encoder)
      : output_(std::move(output)), encoder_(std::move(encoder)), records_(BufferPool()) {}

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
      if (records_.length() >= FileOutput::kFlushBytes) ARROW_RETURN_NOT_OK(Flush());
    }
    encoder_.Unload();
    return {};
  }

  Status Finish() override {
    ARROW_RETURN_NOT_OK(Flush());
    return output_->Finish();
  }

 private:
  Status Flush() {
    const std::string_view bytes(records_.data_as<char>(), records_.length());
    records_.Rewind(0);
    return output_->Write(bytes);
  }

  std::unique_ptr<FileOutput> output_;
  ExampleEncoder encoder_;
  arrow::BufferBuilder records_;
};

}  // namespace
}  // namespace tfrecord

Result<SinkPtr> MakeTFRecordSink(const TFRecordWriteOptions& options) {
  const std::string compression = Lowered(options.compression);
  FileCodec codec;
  if (compression == "gzip" || compression == "zlib") {
    constexpr int kLevel = 6;  // zlib's and TensorFlow's default.
    const bool is_zlib = compression == "zlib";
    codec = {arrow::Compression::GZIP, kLevel, is_zlib ? ".zlib" : ".gz", is_zlib};
  } else if (!compression.empty()) {
    return Status::Invalid("compression must be None, 'gzip' or 'zlib' for TFRecord, not ",
                           tfrecord::Quote(compression), ".");
  }
  const auto open = [=](Sink::Stream stream, const SchemaPtr& schema) -> Sink::Opened {
    ARROW_ASSIGN_OR_RAISE(auto encoder, tfrecord::ExampleEncoder::Make(*schema, options.raw));
    ARROW_ASSIGN_OR_RAISE(auto output, FileOutput::Open(std::move(stream), codec));
    return std::make_unique<tfrecord::TFRecordWriter>(std::move(output), std::move(encoder));
  };
  return std::make_shared<Sink>("write_tfrecords", ".tfrecord" + codec.extension, open);
}

}  // namespace feedrail::internal
