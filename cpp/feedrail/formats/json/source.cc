#include "feedrail/formats/text/source.h"

#include "feedrail/formats/json/decoder.h"
#include "feedrail/formats/json/flat_decoder.h"
#include "feedrail/formats/json/inference.h"
#include "feedrail/formats/json/json.h"
#include "feedrail/formats/json/layout.h"

namespace feedrail::internal {
namespace json {
namespace {

class JsonFormat final : public text::Format {
 public:
  JsonFormat(bool infer, const OpenContext& context)
      : infer_(infer), limits_(context.limits), ordering_(context.ordering) {}

  Result<std::shared_ptr<const text::Layout>> Inspect(
      std::string_view head, bool ended, bool must,
      const text::Encoding& /*encoding*/) const override {
    return LayoutOf(head, ended, must, ordering_->text.json_first_lines);
  }

  std::string Framing() const override {
    return "JSON, told by " + std::to_string(ordering_->text.json_first_lines) + " lines";
  }

  std::unique_ptr<text::TypeInference> NewInference() const override {
    return json::NewInference(infer_, limits_, ordering_->text.json_most_members);
  }

  Result<std::vector<ArrayPtr>> Decode(const text::Layout& /*layout*/,
                                       const text::Projection& projection,
                                       text::Chunk& chunk) const override {
    ARROW_ASSIGN_OR_RAISE(std::optional<arrow::ArrayVector> flat, DecodeFlat(projection, chunk));
    if (flat) return *std::move(flat);
    return DecodeAny(projection, limits_.nesting, chunk);
  }

 private:
  bool infer_;
  Limits limits_;
  const OrderingPolicy* ordering_;
};

}  // namespace
}  // namespace json

Result<SourcePtr> OpenJson(FileListPtr files, const JsonOptions& options,
                           const OpenContext& context) {
  return text::OpenText(std::move(files),
                        std::make_shared<json::JsonFormat>(options.schema == nullptr, context),
                        text::TypingOf(options), context);
}

void Visit(Fields& field, JsonOptions& x) { text::VisitTyping(field, x); }

void Visit(Fields& field, JsonWriteOptions& x) {
  field("compression", x.compression);
  field("non_finite", x.non_finite, {.choices = {"raise", "null", "literal"}});
}

FEEDRAIL_REGISTER(FileFormat, kJsonFormat,
                  {.name = "json",
                   .extensions = "json jsonl ndjson",
                   .reader = "read_json",
                   .new_reader = NewReader<JsonOptions, OpenJson>,
                   .writer = "write_json",
                   .new_sink = NewSink<JsonWriteOptions, MakeJsonSink>,
                   .contents = Contents::kJson});

}  // namespace feedrail::internal
