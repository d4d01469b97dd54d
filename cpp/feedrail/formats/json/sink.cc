#include <arrow/record_batch.h>

#include "feedrail/formats/compress.h"
#include "feedrail/formats/json/json.h"
#include "feedrail/formats/text/printer.h"

namespace feedrail::internal {
namespace json {
namespace {

class JsonWriter final : public FileWriter {
 public:
  JsonWriter(std::unique_ptr<FileOutput> output, NonFinite non_finite)
      : output_(std::move(output)), non_finite_(non_finite) {}

  Status Write(const arrow::RecordBatch& rows) override {
    ARROW_ASSIGN_OR_RAISE(const auto printer, text::RowPrinterOf(rows, non_finite_));
    for (int64_t row = 0; row < rows.num_rows(); ++row) {
      ARROW_RETURN_NOT_OK(printer->Json(row, output_->text()));
      output_->text() += '\n';
      ARROW_RETURN_NOT_OK(output_->FlushIfFull());
    }
    return {};
  }

  Status Finish() override { return output_->Finish(); }

 private:
  std::unique_ptr<FileOutput> output_;
  NonFinite non_finite_;
};

class JsonSink final : public Sink {
 public:
  JsonSink(FileCodec codec, NonFinite non_finite)
      : codec_(std::move(codec)), non_finite_(non_finite) {}

  std::string name() const override { return "write_json"; }
  std::string extension() const override { return ".jsonl" + codec_.extension; }

  Result<std::unique_ptr<FileWriter>> Open(std::shared_ptr<arrow::io::OutputStream> stream,
                                           const SchemaPtr& schema) const override {
    ARROW_RETURN_NOT_OK(text::CheckPrintable(schema, true));
    ARROW_ASSIGN_OR_RAISE(auto output, FileOutput::Open(std::move(stream), codec_));
    return std::make_unique<JsonWriter>(std::move(output), non_finite_);
  }

 private:
  FileCodec codec_;
  NonFinite non_finite_;
};

}  // namespace
}  // namespace json

Result<SinkPtr> MakeJsonSink(const JsonWriteOptions& options) {
  ARROW_ASSIGN_OR_RAISE(const FileCodec codec, FileCodecNamed(options.compression));
  return std::make_shared<json::JsonSink>(codec, options.non_finite);
}

}  // namespace feedrail::internal
