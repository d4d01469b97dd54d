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

}  // namespace
}  // namespace json

Result<SinkPtr> MakeJsonSink(const JsonWriteOptions& options) {
  ARROW_ASSIGN_OR_RAISE(const FileCodec codec, FileCodecNamed(options.compression));
  const auto open = [=](Sink::Stream stream, const SchemaPtr& schema) -> Sink::Opened {
    ARROW_RETURN_NOT_OK(text::CheckPrintable(schema, true));
    ARROW_ASSIGN_OR_RAISE(auto output, FileOutput::Open(std::move(stream), codec));
    return std::make_unique<json::JsonWriter>(std::move(output), options.non_finite);
  };
  return std::make_shared<Sink>("write_json", ".jsonl" + codec.extension, open);
}

}  // namespace feedrail::internal
