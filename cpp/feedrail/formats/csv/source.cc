#include "feedrail/formats/text/source.h"

#include <arrow/csv/parser.h>
#include <arrow/type.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/formats/csv/column_inference.h"
#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/csv/inspect.h"
#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/column_builder.h"

namespace feedrail::internal {
namespace csv {
namespace {

using text::Chunk;
using text::Column;
using text::Shown;

/// Columns are gathered from this much text at a time, which stays in cache meanwhile.
constexpr size_t kParsedTextBytes = size_t{128} << 10;
constexpr int64_t kFewestParsedRows = 64;
/// Keeps Arrow from ending a row at a CR. No UTF-8 text holds it.
constexpr char kCrEscape = '\xFF';

/// Some of a chunk's rows, cut into fields by Arrow.
class ParsedRows {
 public:
  ParsedRows(const CsvLayout& layout, const CsvOptions& options)
      : layout_(layout), options_(options) {}

  /// Goes on to the next rows; false at the end. Takes the rows with too few or too many fields
  /// out of the chunk, none of which are among the earlier ones.
  Result<bool> Next(Chunk& chunk) {
    first_ = last_;
    if (first_ >= chunk.size()) return false;
    const size_t end = chunk.rows[first_].begin + kParsedTextBytes;
    last_ = std::ranges::lower_bound(chunk.rows, end, {}, &Chunk::Row::begin) - chunk.rows.begin();
    last_ = std::min(chunk.size(), std::max(last_, first_ + kFewestParsedRows));

    auto how = arrow::csv::ParseOptions::Defaults();
    how.delimiter = layout_.dialect.delimiter;
    how.quoting = layout_.dialect.quote != kNoMark;
    if (how.quoting) how.quote_char = layout_.dialect.quote;
    how.newlines_in_values = true;
    how.ignore_empty_lines = false;
    how.escaping = fitted_;
    how.escape_char = kCrEscape;
    parser_.emplace(BufferPool(), how, layout_.width, -1, static_cast<int32_t>(last_ - first_));
    const std::string_view rows = chunk.Span(first_, last_);
    uint32_t parsed = 0;
    const Status status = parser_->ParseFinal(rows, &parsed);
    if (status.ok() && parsed == rows.size() && parser_->num_rows() == last_ - first_) {
      ARROW_RETURN_NOT_OK(CheckSpareFields(chunk));
      return true;
    }
    if (!status.ok() && !status.IsInvalid()) return status;
    if (std::exchange(fitted_, true))
      return DataError("Arrow cannot parse the rows: ", status.message());
    chunk.Revise([this](std::string_view row, std::string& scratch) {
      return EscapeCrs(Fit(row, scratch), scratch);
    });
    last_ = first_;
    return Next(chunk);
  }

  int64_t first_row() const { return first_; }

  /// As where files were joined with `cat`.
  bool RepeatsHeader(std::string_view row) const {
    if (!layout_.has_header || layout_.names.size() < 2) return false;
    if (row.starts_with("\xEF\xBB\xBF")) row.remove_prefix(3);
    if (!row.substr(row.starts_with(layout_.dialect.quote) ? 1 : 0).starts_with(layout_.names[0])) {
      return false;
    }
    const auto fields = SplitFields(row, Unescaped());
    return fields.size() >= layout_.names.size() &&
           std::equal(layout_.names.begin(), layout_.names.end(), fields.begin(),
                      [](const std::string& name, const Field& field) {
                        return name == text::Trimmed(field.text);
                      });
  }

  /// Valid until the next call. All null for the field -1.
  Result<text::Cells> Cells(int32_t field) {
    cells_.resize(last_ - first_);
    if (field < 0) {
      std::ranges::fill(cells_, std::string_view());
      return text::Cells(cells_);
    }
    std::string_view* cell = cells_.data();
    const bool quotes_mean_text = !layout_.all_quoted;
    const bool padded = layout_.padded;
    ARROW_RETURN_NOT_OK(parser_->VisitColumn(
        field, [&](const uint8_t* data, uint32_t size, bool quoted, bool /*missing*/) {
          std::string_view value(reinterpret_cast<const char*>(data), size);
          if (padded && !quoted) value = text::Trimmed(value);
          *cell++ = value.empty() && !(quoted && quotes_mean_text) ? std::string_view() : value;
          return Status();
        }));
    if (options_.null_values) {
      for (std::string_view& value : cells_) {
        if (IsGivenNull(value, options_)) value = {};
      }
    }
    return text::Cells(cells_);
  }

  /// Calls `visit(cell)` with the index of each of the field's cells that has quotes.
  template <typename Visit>
  Status EachQuoted(int32_t field, const Visit& visit) const {
    int64_t cell = 0;
    return parser_->VisitColumn(
        field, [&](const uint8_t* /*data*/, uint32_t /*size*/, bool quoted, bool /*missing*/) {
          if (quoted) visit(cell);
          ++cell;
          return Status();
        });
  }

 private:
  static Result<std::string_view> EscapeCrs(Result<std::string_view> row, std::string& scratch) {
    if (!row.ok() || row->find('\r') == std::string_view::npos) return row;
    std::string escaped;
    for (const char c : *row) {
      if (c == '\r') escaped += kCrEscape;
      escaped += c;
    }
    scratch = std::move(escaped);
    return std::string_view(scratch);
  }

  /// The framer has dealt with the escapes.
  Dialect Unescaped() const {
    Dialect dialect = layout_.dialect;
    dialect.escape = kNoMark;
    return dialect;
  }

  Status WrongWidth(std::string_view row, size_t fields) const {
    return DataError("the row has ", fields, fields == 1 ? " field" : " fields", " where ",
                     layout_.has_header ? "the header has " : "the others have ",
                     layout_.names.size(), ": ", Shown(row), ". A value that holds ",
                     Shown({&layout_.dialect.delimiter, 1}), " or a line break needs quotes; ",
                     "check delimiter= and skip_rows=, or pass on_error=\"skip\".");
  }

  /// Adds or removes empty fields beyond the named ones.
  Result<std::string_view> Fit(std::string_view row, std::string& scratch) const {
    const bool plain = row.find(layout_.dialect.quote) == std::string_view::npos;
    if (plain && std::ranges::count(row, layout_.dialect.delimiter) + 1 == layout_.width)
      return row;
    const Dialect dialect = Unescaped();
    std::vector<Field> fields = SplitFields(row, dialect);
    if (std::ssize(fields) > dialect.columns.most) return dialect.columns.Exceeded("the row");
    if (std::ssize(fields) == layout_.width) return row;
    if (fields.size() < layout_.names.size() ||
        !std::all_of(fields.begin() + std::ssize(layout_.names), fields.end(),
                     std::mem_fn(&Field::blank))) {
      return WrongWidth(row, fields.size());
    }
    fields.resize(layout_.width);
    JoinFields(fields, dialect, scratch);
    return std::string_view(scratch);
  }

  Status CheckSpareFields(Chunk& chunk) {
    for (auto field = static_cast<int32_t>(layout_.names.size()); field < layout_.width; ++field) {
      ARROW_ASSIGN_OR_RAISE(const text::Cells cells, Cells(field));
      for (int64_t i = 0; i < std::ssize(cells); ++i) {
        if (text::Trimmed(cells[i]).empty()) continue;
        chunk.Fail(first_ + i, WrongWidth(chunk.at(first_ + i), layout_.width));
      }
    }
    return {};
  }

  const CsvLayout& layout_;
  const CsvOptions& options_;
  std::optional<arrow::csv::BlockParser> parser_;
  std::vector<std::string_view> cells_;
  int64_t first_ = 0;
  int64_t last_ = 0;
  bool fitted_ = false;
};

class CsvInference final : public text::TypeInference {
 public:
  CsvInference(const CsvOptions& options, Ceiling columns) : options_(options), columns_(columns) {}

  Status Observe(const text::Layout& any, Chunk& chunk) override {
    const auto& layout = static_cast<const CsvLayout&>(any);
    if (layout.names.empty()) return {};
    if (!delimiter_) delimiter_ = layout.dialect.delimiter;
    for (const std::string& name : layout.names) InferenceOf(name);
    for (ParsedRows piece(layout, options_);;) {
      ARROW_ASSIGN_OR_RAISE(const bool more, piece.Next(chunk));
      if (!more) return {};
      for (int32_t field = 0; field < std::ssize(layout.names); ++field) {
        ColumnInference& inference = InferenceOf(layout.names[field]);
        ARROW_ASSIGN_OR_RAISE(const text::Cells cells, piece.Cells(field));
        for (int64_t i = 0; i < std::ssize(cells); ++i) {
          // A repeated header would turn every column into text. It fails when it is decoded.
          if (cells[i].ends_with(layout.names[field]) &&
              piece.RepeatsHeader(chunk.at(piece.first_row() + i))) {
            continue;
          }
          inference.Observe(cells[i], options_);
        }
        if (!layout.quotes_sparingly) continue;
        ARROW_RETURN_NOT_OK(piece.EachQuoted(field, [&](int64_t i) {
          // With nothing else in its row, "" is how writers keep a row of nulls from being blank.
          const bool is_filler =
              cells[i].empty() && std::ssize(chunk.at(piece.first_row() + i)) <= layout.width + 1;
          if (cells[i].data() != nullptr && !is_filler) inference.ObserveQuotes(cells[i], options_);
        }));
      }
    }
  }

  void Merge(const text::TypeInference& any) override {
    const auto& later = static_cast<const CsvInference&>(any);
    if (!delimiter_) delimiter_ = later.delimiter_;
    for (const std::string& name : later.names_) InferenceOf(name).Merge(later.by_name_.at(name));
  }

  void EndFile(bool whole) override {
    for (auto& [name, inference] : by_name_) inference.EndFile(whole);
  }

  Result<std::vector<Column>> Infer(bool complete) const override {
    if (options_.schema == nullptr) {
      ARROW_RETURN_NOT_OK(columns_.Check(std::ssize(names_), "the dataset"));
    }
    ColumnInference::Habits habits{.delimiter = delimiter_.value_or(',')};
    for (const auto& [name, inference] : by_name_) inference.AddTo(habits);
    std::vector<Column> columns;
    columns.reserve(names_.size());
    for (const std::string& name : names_) {
      columns.push_back(by_name_.at(name).Conclude(name, options_, habits, complete));
    }
    return columns;
  }

  // Informal dates weigh what text does, whether or not they have one reading.
  std::optional<int64_t> FixedBytesOf(const std::string& column) const override {
    return by_name_.at(column).has_informal_dates() ? std::optional<int64_t>(4) : std::nullopt;
  }

  Result<Column> Bind(FieldPtr field, const Column* inferred) const override {
    if (inferred == nullptr && !names_.empty()) {
      return SchemaError("the files have no column ", Shown(field->name()), ", but ",
                         Listed(names_, Shown, 30, " and more"), ".");
    }
    Column column = inferred ? *inferred : ColumnInference().Conclude("", options_, {}, false);
    column.field = std::move(field);
    column.notation.inferred = false;
    column.notation.doubt.clear();
    ARROW_RETURN_NOT_OK(text::ColumnBuilder::Make(*column.field, column.notation, 0));
    return column;
  }

 private:
  ColumnInference& InferenceOf(const std::string& name) {
    const auto [entry, added] = by_name_.try_emplace(name);
    if (added) names_.push_back(name);
    return entry->second;
  }

  const CsvOptions& options_;
  Ceiling columns_;
  std::optional<char> delimiter_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, ColumnInference> by_name_;
};

class CsvFormat final : public text::Format {
 public:
  CsvFormat(CsvOptions options, const Limits& limits)
      : options_(std::move(options)), limits_(limits) {}

  Result<std::shared_ptr<const text::Layout>> Inspect(
      std::string_view head, bool ended, bool must, const text::Encoding& encoding) const override {
    return csv::Inspect(head, ended, must, options_, limits_, encoding);
  }

  std::string Framing() const override {
    std::string framing = "CSV";
    const auto add = [&](const auto& option) {
      framing += option ? " " + std::to_string(static_cast<int64_t>(*option)) : " -";
    };
    const CsvOptions& x = options_;
    std::apply([&](const auto&... each) { (add(each), ...); },
               std::tuple(x.delimiter, x.decimal, x.quote, x.escape, x.skip_rows, x.header,
                          x.skip_rows_after_header, x.footer, std::optional(x.drop_empty_lines),
                          std::optional(limits_.columns.most)));
    // Telling a header or a title from data goes by these.
    for (const std::string& null : x.null_values.value_or(std::vector<std::string>())) {
      framing += " " + std::to_string(null.size()) + ":" + null;
    }
    return framing + (x.null_values ? " nulls " : " ") + x.date_format;
  }

  std::unique_ptr<text::TypeInference> NewInference() const override {
    return std::make_unique<CsvInference>(options_, limits_.columns);
  }

  Result<std::vector<ArrayPtr>> Decode(const text::Layout& any, const text::Projection& projection,
                                       Chunk& chunk) const override {
    const auto& layout = static_cast<const CsvLayout&>(any);
    std::unordered_map<std::string_view, int32_t> fields;
    for (const std::string& name : layout.names) {
      fields.emplace(name, static_cast<int32_t>(fields.size()));
      if (projection.known != nullptr && projection.known->GetFieldIndex(name) < 0) {
        return SchemaError("the file has a column ", Shown(name), " that the sampled files lack. ",
                           "Pass infer=\"all\", or a schema= of the columns to read.");
      }
    }
    std::vector<std::unique_ptr<text::ColumnBuilder>> builders;
    std::vector<int32_t> sources;
    for (const Column& column : projection.columns) {
      ARROW_ASSIGN_OR_RAISE(
          builders.emplace_back(),
          text::ColumnBuilder::Make(*column.field, column.notation, chunk.size()));
      const auto found = fields.find(column.field->name());
      sources.push_back(found != fields.end() ? found->second : -1);
    }
    for (ParsedRows piece(layout, options_);;) {
      ARROW_ASSIGN_OR_RAISE(const bool more, piece.Next(chunk));
      if (!more) break;
      for (size_t i = 0; i < builders.size(); ++i) {
        ARROW_ASSIGN_OR_RAISE(const text::Cells cells, piece.Cells(sources[i]));
        if (piece.first_row() == 0) {
          ARROW_RETURN_NOT_OK(builders[i]->Forecast(cells, chunk.ShareOf(std::ssize(cells))));
        }
        ARROW_RETURN_NOT_OK(builders[i]->Append(cells, [&](int64_t cell) {
          const auto& [field, notation] = projection.columns[i];
          if (piece.RepeatsHeader(chunk.at(piece.first_row() + cell))) {
            chunk.Fail(piece.first_row() + cell,
                       DataError("the row repeats the header, as where files were joined. Remove "
                                 "it, or pass on_error=\"skip\"."));
          }
          chunk.Fail(piece.first_row() + cell, text::Misfit(field->name(), field->name(),
                                                            cells[cell], *field->type(), notation));
        }));
      }
    }
    return text::FinishAll(std::move(builders));
  }

 private:
  CsvOptions options_;
  Limits limits_;
};

}  // namespace
}  // namespace csv

Status CheckCsvOptions(const CsvOptions& options) {
  std::string marks("\0\r\n", 3);
  for (const auto& [name, mark] :
       {std::pair{"quote", options.quote},
        {"escape", options.escape == options.quote ? std::nullopt : options.escape},
        {"delimiter", options.delimiter}}) {
    if (!mark) continue;
    if (marks.find(*mark) != std::string::npos) {
      return Status::Invalid(name, " must be one ASCII character that has no other role, not ",
                             text::Shown({&*mark, 1}), ".");
    }
    marks += *mark;
  }
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    return Status::Invalid("decimal must be '.' or ',', not ", text::Shown({&*options.decimal, 1}),
                           ".");
  }
  if (options.skip_rows_after_header > 0 && options.header == false) {
    return Status::Invalid("skip_rows_after_header needs a header. Use skip_rows=.");
  }
  return {};
}

Result<SourcePtr> OpenCsv(FileListPtr files, const CsvOptions& options,
                          const OpenContext& context) {
  return text::OpenText(std::move(files), std::make_shared<csv::CsvFormat>(options, context.limits),
                        text::TypingOf(options), context);
}

void Visit(Fields& field, CsvOptions& x) {
  text::VisitTyping(field, x);
  field("delimiter", x.delimiter);
  field("decimal", x.decimal, kUnhashed);
  field("skip_rows", x.skip_rows, {.least = 0});
  field("header", x.header);
  field("skip_rows_after_header", x.skip_rows_after_header, {.least = 0, .most = 100});
  field("footer", x.footer);
  field("null_values", x.null_values, kUnhashed);
  field("date_format", x.date_format, kUnhashed);
  field("quote", x.quote);
  field("escape", x.escape);
  field("drop_empty_lines", x.drop_empty_lines);
  field.Require(CheckCsvOptions(x));
}

void Visit(Fields& field, CsvWriteOptions& x) {
  field("compression", x.compression);
  field("delimiter", x.delimiter);
  field("header", x.header);
  field("null_value", x.null_value);
  field("for_spreadsheet", x.for_spreadsheet);
}

FEEDRAIL_REGISTER(FileFormat, kCsvFormat,
                  {.name = "csv",
                   .extensions = "csv tsv tab psv",
                   .reader = "read_csv",
                   .new_reader = NewReader<CsvOptions, OpenCsv>,
                   .writer = "write_csv",
                   .new_sink = NewSink<CsvWriteOptions, MakeCsvSink>,
                   .contents = Contents::kCsv});

}  // namespace feedrail::internal
