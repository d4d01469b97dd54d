#include "feedrail/formats/text/source.h"

#include <arrow/type_traits.h>

#include <algorithm>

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
  JsonFormat(const JsonOptions& options, const OpenContext& context)
      : infer_(options.schema == nullptr),
        raw_(options.raw_columns.begin(), options.raw_columns.end()),
        limits_(context.limits),
        ordering_(context.ordering) {}

  Result<std::shared_ptr<const text::Layout>> Inspect(
      std::string_view head, bool ended, bool must,
      const text::Encoding& /*encoding*/) const override {
    return LayoutOf(head, ended, must, ordering_->text.json_first_lines);
  }

  std::string Framing() const override {
    return "JSON, told by " + std::to_string(ordering_->text.json_first_lines) + " lines";
  }

  std::unique_ptr<text::TypeInference> NewInference() const override {
    return json::NewInference(infer_, limits_, ordering_->text.json_most_members, raw_);
  }

  Result<std::vector<ArrayPtr>> Decode(const text::Layout& /*layout*/,
                                       const text::Projection& projection,
                                       text::Chunk& chunk) const override {
    const auto is_raw = [&](const text::Column& each) { return raw_.contains(each.field->name()); };
    if (std::ranges::none_of(projection.columns, is_raw)) {
      ARROW_ASSIGN_OR_RAISE(std::optional<arrow::ArrayVector> flat, DecodeFlat(projection, chunk));
      if (flat) return *std::move(flat);
    }
    return DecodeAny(projection, limits_.nesting, chunk, raw_);
  }

 private:
  bool infer_;
  RawKeys raw_;
  Limits limits_;
  const OrderingPolicy* ordering_;
};

Status CheckRawColumns(const JsonOptions& options) {
  const SchemaPtr& given = options.schema ? options.schema : options.column_types;
  for (const std::string& key : options.raw_columns) {
    const FieldPtr field = given ? given->GetFieldByName(key) : nullptr;
    if (!field || arrow::is_string(field->type()->id())) continue;
    return Status::Invalid("raw_columns reads ", text::Shown(key), " as a string, but ",
                           options.schema ? "schema" : "column_types", " gives it the type ",
                           *field->type(), ". Leave it out of one of them.");
  }
  return {};
}

}  // namespace
}  // namespace json

Result<SourcePtr> OpenJson(FileListPtr files, const JsonOptions& options,
                           const OpenContext& context) {
  text::Typing typing = text::TypingOf(options);
  SchemaPtr& schema = typing.schema;
  for (const std::string& key : options.raw_columns) {
    if (!schema || !schema->GetAllFieldIndices(key).empty()) continue;
    ARROW_ASSIGN_OR_RAISE(schema,
                          schema->AddField(schema->num_fields(), arrow::field(key, arrow::utf8())));
  }
  return text::OpenText(std::move(files), std::make_shared<json::JsonFormat>(options, context),
                        typing, context);
}

void Visit(Fields& field, JsonOptions& x) {
  text::VisitTyping(field, x);
  field("raw_columns", x.raw_columns);
  field.Require(json::CheckRawColumns(x));
}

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
