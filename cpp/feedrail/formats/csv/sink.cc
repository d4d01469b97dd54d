#include <arrow/array.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "feedrail/formats/compress.h"
#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/csv/dialect.h"
#include "feedrail/formats/csv/formulas.h"
#include "feedrail/formats/csv/stray_quotes.h"
#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/printer.h"

namespace feedrail::internal {
namespace csv {
namespace {

bool IsUsualDelimiter(char c) {
  return std::string_view(",;\t|").find(c) != std::string_view::npos;
}

/// Whether readers take "" for null in a column of this type.
bool HasNoEmptyValue(const arrow::DataType& type) {
  if (type.id() == arrow::Type::DICTIONARY) {
    return HasNoEmptyValue(*static_cast<const arrow::DictionaryType&>(type).value_type());
  }
  return (arrow::is_primitive(type.id()) && !arrow::is_time(type.id())) ||
         arrow::is_decimal(type.id()) || type.id() == arrow::Type::NA;
}

// Arrow's writer would write 1.0 as 1, which reads back as an integer. It also quotes all text or
// none, and takes no lists.
class CsvWriter final : public FileWriter {
 public:
  CsvWriter(std::unique_ptr<FileOutput> output, const arrow::Schema& schema,
            CsvWriteOptions options)
      : output_(std::move(output)),
        options_(std::move(options)),
        dialect_{.delimiter = options_.delimiter, .line_ends = text::LineEnds::kLf} {
    const arrow::FieldVector& fields = schema.fields();
    dialect_.columns.most = schema.num_fields();
    const auto typed = std::ranges::find_if(
        fields, [](const auto& field) { return HasNoEmptyValue(*field->type()); });
    if (typed != fields.end()) {
      filled_column_ = typed - fields.begin();
    } else if (options_.null_value || options_.for_spreadsheet) {
      filled_column_ = 0;
    }
    null_ = options_.null_value.value_or("");
    // Bare, a word such as NA is null to readers.
    if (!null_.empty() &&
        (!text::IsNa(null_) || null_.find(dialect_.delimiter) != std::string::npos)) {
      Protect(0, null_);
    }
    std::string& out = output_->text();
    for (size_t i = 0; options_.header && i < fields.size(); ++i) {
      const size_t start = out.size();
      out += fields[i]->name();
      Protect(start, out);
      out += i + 1 < fields.size() ? dialect_.delimiter : '\n';
    }
  }

  Status Write(const arrow::RecordBatch& rows) override {
    ARROW_ASSIGN_OR_RAISE(const auto printers, text::PrintersOf(rows, NonFinite::kLiteral));
    std::string& out = output_->text();
    for (int64_t row = 0; row < rows.num_rows(); ++row) {
      const size_t row_start = out.size();
      spans_lines_ = false;
      for (int column = 0; column < rows.num_columns(); ++column) {
        const text::Printer& printer = *printers[column];
        if (printer.IsNull(row)) {
          out += null_;
        } else {
          const size_t start = out.size();
          ARROW_RETURN_NOT_OK(printer.Plain(row, out));
          if (!null_.empty() &&
              text::Trimmed(std::string_view(out).substr(start)) == options_.null_value) {
            return DataError("column ", text::Shown(rows.column_name(column)), " holds ",
                             text::Shown(*options_.null_value),
                             ", which would read as null. Pass another null_value=.");
          }
          // To a spreadsheet, -inf is a formula.
          const bool is_bare = printer.is_number() && has_usual_delimiter_ &&
                               (!options_.for_spreadsheet || text::IsDigit(out.back()));
          if (!is_bare) Protect(start, out);
        }
        out += dialect_.delimiter;
      }
      out.pop_back();
      if (out.size() - row_start + 1 == printers.size()) ARROW_RETURN_NOT_OK(Fill(row_start, out));
      if (spans_lines_) QuoteIfShapedLikeRows(row_start, printers.size(), out);
      out += '\n';
      ARROW_RETURN_NOT_OK(output_->FlushIfFull());
    }
    return {};
  }

  Status Finish() override { return output_->Finish(); }

 private:
  /// Puts the value that `out` ends with in quotes, if a reader could take it for anything else.
  /// For a spreadsheet always, so that no text continues a negative number before it as a formula.
  void Protect(size_t start, std::string& out) {
    const std::string_view value = std::string_view(out).substr(start);
    if (!options_.for_spreadsheet && !NeedsQuotes(value, dialect_.delimiter)) return;
    const std::string copy =
        options_.for_spreadsheet ? WithoutFormulas(value, dialect_.delimiter) : std::string(value);
    out.resize(start);
    out += '"';
    for (const char c : copy) {
      out += c;
      if (c == '"') out += c;
      spans_lines_ |= c == '\n';
    }
    out += '"';
  }

  /// Readers take bare delimiters for an empty line, not for a row of nulls.
  Status Fill(size_t row_start, std::string& out) const {
    if (!filled_column_) {
      return DataError(
          "a row holds only nulls, and CSV without a column of numbers or dates cannot tell that "
          "from an empty line or empty text. Pass null_value=\"NA\" and read with "
          "null_values=[\"NA\"], or pass null_value=\"\" to write empty text.");
    }
    out.insert(row_start + *filled_column_, "\"\"");
    return {};
  }

  /// Quotes around its other fields show that those of a value with line breaks are not stray.
  void QuoteIfShapedLikeRows(size_t row_start, size_t width, std::string& out) const {
    const std::string_view row = std::string_view(out).substr(row_start);
    if (options_.for_spreadsheet || !IsShapedLikeRows(row, dialect_, width, width)) return;
    std::vector<Field> fields = SplitFields(row, dialect_);
    for (Field& field : fields) field.quoted |= !field.text.empty() && !text::IsNa(field.text);
    std::string quoted;
    JoinFields(fields, dialect_, quoted);
    out.replace(row_start, std::string::npos, quoted);
  }

  std::unique_ptr<FileOutput> output_;
  CsvWriteOptions options_;
  Dialect dialect_;
  bool has_usual_delimiter_ = IsUsualDelimiter(dialect_.delimiter);
  std::string null_;
  std::optional<size_t> filled_column_;
  bool spans_lines_ = false;  ///< Of the row that is being written.
};

}  // namespace
}  // namespace csv

Result<SinkPtr> MakeCsvSink(const CsvWriteOptions& options) {
  ARROW_RETURN_NOT_OK(CheckCsvOptions({.delimiter = options.delimiter}));
  if (options.for_spreadsheet && !csv::IsUsualDelimiter(options.delimiter)) {
    return Status::Invalid(
        "for_spreadsheet needs a comma, semicolon, tab or '|' as the delimiter, not ",
        text::Shown({&options.delimiter, 1}), ".");
  }
  ARROW_ASSIGN_OR_RAISE(const FileCodec codec, FileCodecNamed(options.compression));
  const auto open = [=](Sink::Stream stream, const SchemaPtr& schema) -> Sink::Opened {
    if (schema->num_fields() == 0) return SchemaError("CSV cannot hold rows without columns.");
    ARROW_RETURN_NOT_OK(text::CheckPrintable(schema, false));
    ARROW_ASSIGN_OR_RAISE(auto output, FileOutput::Open(std::move(stream), codec));
    return std::make_unique<csv::CsvWriter>(std::move(output), *schema, options);
  };
  const char* const extension = options.delimiter == '\t' ? ".tsv" : ".csv";
  return std::make_shared<Sink>("write_csv", extension + codec.extension, open);
}

}  // namespace feedrail::internal
