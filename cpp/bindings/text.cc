#include "bindings/module.h"
#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/json/json.h"
#include "feedrail/plan/reading.h"

namespace feedrail::internal {

void BindText(nb::module_& m) {
  using Files = std::shared_ptr<FileSet>;
  using Text = std::optional<std::string>;
  m.def(
      "knows_encoding", [](const std::string& name) { return CheckEncoding(name).ok(); }, "name"_a);
  m.def(
      "read_text",
      [](const Files& files, const ReadOptions& read, const std::string& encoding, bool splittable,
         bool drop_empty) {
        return ReadFiles(
            "read_text", files, read,
            [=](auto list, const OpenContext& context) {
              return OpenLines(std::move(list), encoding, drop_empty, context, splittable);
            },
            Contents::kLines);
      },
      "files"_a, "options"_a, "encoding"_a, "splittable"_a, "drop_empty_lines"_a);
  m.def(
      "read_json",
      [](const Files& files, const ReadOptions& read, const std::string& encoding, bool splittable,
         const std::optional<SchemaPtr>& schema, const std::optional<SchemaPtr>& types, bool all) {
        const TextOptions options{encoding, schema.value_or(nullptr), types.value_or(nullptr), all,
                                  splittable};
        return ReadFiles(
            "read_json", files, read,
            [options](auto list, const OpenContext& context) {
              return OpenJson(std::move(list), options, context);
            },
            Contents::kJson);
      },
      "files"_a, "options"_a, "encoding"_a, "splittable"_a, "schema"_a.none(),
      "column_types"_a.none(), "infer_from_all"_a);
  m.def(
      "read_csv",
      [](const Files& files, const ReadOptions& read, const std::string& encoding, bool splittable,
         const std::optional<SchemaPtr>& schema, const std::optional<SchemaPtr>& types, bool all,
         const Text& delimiter, const Text& decimal, std::optional<bool> header,
         std::optional<bool> footer, std::optional<int64_t> skip_rows,
         std::optional<int64_t> skip_rows_after_header, const Text& quote, const Text& escape,
         const std::optional<std::vector<std::string>>& null_values, const Text& date_format,
         bool drop_empty_lines) {
        const CsvOptions options{
            .text = {encoding, schema.value_or(nullptr), types.value_or(nullptr), all, splittable},
            .delimiter = delimiter,
            .decimal = decimal,
            .header = header,
            .footer = footer,
            .skip_rows = skip_rows,
            .skip_rows_after_header = skip_rows_after_header,
            .quote = quote.value_or(""),
            .escape = escape.value_or(""),
            .null_values = null_values,
            .date_format = date_format.value_or(""),
            .drop_empty_lines = drop_empty_lines};
        Unwrap(options.Check());
        return ReadFiles(
            "read_csv", files, read,
            [options](auto list, const OpenContext& context) {
              return OpenCsv(std::move(list), options, context);
            },
            Contents::kCsv);
      },
      "files"_a, "options"_a, "encoding"_a, "splittable"_a, "schema"_a.none(),
      "column_types"_a.none(), "infer_from_all"_a, "delimiter"_a.none(), "decimal"_a.none(),
      "header"_a.none(), "footer"_a.none(), "skip_rows"_a.none(), "skip_rows_after_header"_a.none(),
      "quote"_a.none(), "escape"_a.none(), "null_values"_a.none(), "date_format"_a.none(),
      "drop_empty_lines"_a);
  m.def(
      "csv_sink",
      [](const std::string& delimiter, bool header, const std::string& compression,
         const Text& null_value, bool for_spreadsheet) {
        return Unwrap(MakeCsvSink({delimiter, header, compression, null_value, for_spreadsheet}));
      },
      "delimiter"_a, "header"_a, "compression"_a, "null_value"_a.none(), "for_spreadsheet"_a);
  nb::enum_<text::NonFinite>(m, "NonFinite")
      .value("RAISE", text::NonFinite::kRaise)
      .value("NULL", text::NonFinite::kNull)
      .value("LITERAL", text::NonFinite::kLiteral);
  m.def(
      "json_sink",
      [](const std::string& compression, text::NonFinite non_finite) {
        return Unwrap(MakeJsonSink(compression, non_finite));
      },
      "compression"_a, "non_finite"_a);
}

}  // namespace feedrail::internal
