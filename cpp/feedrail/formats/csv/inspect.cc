#include "feedrail/formats/csv/inspect.h"

#include <arrow/type.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <span>
#include <unordered_set>
#include <utility>

#include "feedrail/formats/csv/column_inference.h"
#include "feedrail/formats/csv/stray_quotes.h"
#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::csv {
namespace {

using text::LineEnds;
using text::Shown;
using text::Trimmed;

constexpr size_t kMostRows = 200;
constexpr size_t kEnoughRows = 8;

struct Row {
  size_t begin = 0;
  size_t next = 0;
  std::string_view text;
  std::vector<Field> fields;  ///< None if its quotes are broken.
  size_t filled = 0;
  bool after_blank = false;
};
using Rows = std::span<const Row>;

/// The first rows that are not empty, as one delimiter cuts them.
struct FirstRows {
  Dialect dialect;
  size_t begin = 0;
  std::vector<Row> rows;
  size_t width = 1;  ///< The commonest number of fields.
  double merit = 0;  ///< How likely the delimiter is the right one.
};

bool IsComment(const Row& row) { return row.text.starts_with('#'); }

FirstRows ReadTable(std::string_view head, size_t at, bool ended, const Dialect& dialect) {
  FirstRows table{dialect, at};
  bool after_blank = false;
  while (at < head.size() && table.rows.size() < kMostRows) {
    const RowExtent extent = ScanRow(head.substr(at), dialect, ended);
    if (extent.kind == RowExtent::kIncomplete) break;
    Row row{at, at + extent.next, head.substr(at, extent.end)};
    at = row.next;
    if (extent.kind == RowExtent::kWhole) row.fields = SplitFields(row.text, dialect);
    row.filled = row.fields.size() - std::ranges::count_if(row.fields, &Field::blank);
    const bool blank = row.filled == 0 && !row.fields.empty();
    // A lone "" is a value, and sets no title apart.
    row.after_blank =
        std::exchange(after_blank, blank && !(row.fields.size() == 1 && row.fields[0].quoted));
    if (!blank) table.rows.push_back(std::move(row));
  }
  const auto below_comments = std::ranges::find_if_not(table.rows, IsComment);
  const Rows rows(below_comments == table.rows.end() ? table.rows.begin() : below_comments,
                  table.rows.end());
  std::map<size_t, size_t> widths;
  for (const Row& row : rows) ++widths[row.fields.size()];
  widths.erase(0);
  size_t most = 0;
  for (const Row& row : rows) {
    // Of equally common widths, the first that is not a single field.
    const size_t count = row.fields.empty() ? 0 : widths[row.fields.size()];
    if (count > most || (count == most && count > 0 && table.width == 1)) {
      most = count;
      table.width = row.fields.size();
    }
  }
  if (table.width == 1) return table;

  // What counts is that rows stay even once they have begun to, and then that the header is cut.
  const auto even =
      std::ranges::find(rows, table.width, [](const Row& row) { return row.fields.size(); });
  const Rows top = rows.first(std::min(rows.size(), kEnoughRows));
  const auto below_title = std::ranges::find_if(top, &Row::after_blank);
  const Row& header = below_title != top.end() ? *below_title : rows[0];
  const auto count = static_cast<double>(most);
  table.merit = count / static_cast<double>(rows.end() - even) +
                (header.fields.size() > 1 ? 0.5 : 0) +
                0.01 * count / static_cast<double>(rows.size());
  return table;
}

bool CommasAreDecimal(const FirstRows& table) {
  for (const Row& row : Rows(table.rows).subspan(1)) {
    const std::string_view line = row.text;
    for (size_t at = 0; (at = line.find(',', at)) != std::string_view::npos; ++at) {
      if (at == 0 || at + 1 == line.size()) return false;
      if (!text::IsDigit(line[at - 1]) || !text::IsDigit(line[at + 1])) return false;
    }
  }
  return true;
}

/// The table by the delimiter that gives the most rows the same number of fields.
Result<FirstRows> ChooseDelimiter(std::string_view head, size_t at, bool ended, Dialect dialect) {
  std::vector<FirstRows> tables;
  for (const char delimiter : {'\t', ';', ',', '|'}) {
    dialect.delimiter = delimiter;
    tables.push_back(ReadTable(head, at, ended, dialect));
  }
  FirstRows& best = *std::ranges::max_element(tables, {}, &FirstRows::merit);
  if (best.width == 1) {
    // No usual row is cut, but the header may be, above rows that are all damaged.
    for (FirstRows& table : tables) {
      if (!table.rows.empty() && table.rows[0].fields.size() > 1) return std::move(table);
    }
    return std::move(tables[2]);
  }
  for (const FirstRows& other : tables) {
    if (&other == &best || other.merit < best.merit || best.dialect.delimiter == '\t') continue;
    if (other.dialect.delimiter == ',' && CommasAreDecimal(best)) continue;
    return DataError("both '", best.dialect.delimiter, "' and '", other.dialect.delimiter,
                     "' cut the rows evenly. Pass the right one as delimiter=.");
  }
  return std::move(best);
}

/// The table below the lines that the options or Excel's hint say to skip.
Result<FirstRows> FindTable(std::string_view head, bool ended, const CsvOptions& options,
                            Dialect dialect) {
  size_t at = 0;
  const auto line = [&] { return *text::FindLineEnd(head, at, dialect.line_ends, true); };
  for (int64_t n = 0; n < options.skip_rows.value_or(0) && at < head.size(); ++n) at = line().next;
  std::optional<char> delimiter;
  if (head.substr(at).starts_with("sep=") && line().end == at + 5) {
    delimiter = head[at + 4];
    at = line().next;
  }
  if (options.delimiter) delimiter = options.delimiter;
  if (!delimiter) return ChooseDelimiter(head, at, ended, dialect);
  dialect.delimiter = *delimiter;
  return ReadTable(head, at, ended, dialect);
}

/// Whether a table that was cut at every CR shows that a CR alone ends rows: because no LF does,
/// or because it often stands between whole rows, and nowhere else.
bool CrEndsRows(std::string_view head, const FirstRows& table) {
  size_t by_cr = 0;
  size_t by_lf = 0;
  size_t by_lf_cr = 0;
  bool between_rows = table.width > 1;
  for (size_t i = 0; i + 1 < table.rows.size(); ++i) {
    const Row& row = table.rows[i];
    const size_t end = row.begin + row.text.size();
    const std::string_view gap = head.substr(end, table.rows[i + 1].begin - end);
    if (gap.find('\n') != std::string_view::npos) {
      ++by_lf;
      by_lf_cr += gap.ends_with("\n\r") ? 1 : 0;
    } else {
      ++by_cr;
      between_rows &=
          row.fields.size() == table.width && table.rows[i + 1].fields.size() == table.width;
    }
  }
  if (by_cr > 0) return by_lf == 0 || (between_rows && by_cr > 1 && 4 * by_cr >= by_lf);
  return by_lf > 1 && by_lf_cr == by_lf;
}

/// How a row compares with the columns of numbers, dates and truth values below it.
struct Contrast {
  size_t unlike = 0;
  size_t alike = 0;

  bool is_header() const { return unlike > 0 && alike == 0; }
  bool is_data() const { return alike > 0 && unlike == 0; }
};

Contrast Compare(Rows rows, size_t width, const CsvOptions& options) {
  Contrast contrast;
  for (size_t column = 0; column < std::min(width, rows[0].fields.size()); ++column) {
    const std::string_view cell = Trimmed(rows[0].fields[column].text);
    if (cell.empty() || cell == "?" || text::IsNa(cell) || IsGivenNull(cell, options)) continue;
    ColumnInference below;
    for (const Row& row : rows.subspan(1)) {
      if (row.fields.size() == width) below.Observe(row.fields[column].text, options);
    }
    if (below.is_typed()) ++(below.Admits(cell, options) ? contrast.alike : contrast.unlike);
  }
  return contrast;
}

/// Whether the numbers in a row count up from 0, as pandas names columns, or are rising years.
bool NumbersAreNames(const Row& row) {
  std::vector<int> numbers;
  for (const Field& field : row.fields) {
    const std::string_view cell = Trimmed(field.text);
    if (cell.empty() || !text::IsDigit(cell[0])) continue;
    const char* const end = cell.data() + cell.size();
    if (std::from_chars(cell.data(), end, numbers.emplace_back()).ptr != end) return false;
  }
  if (numbers.size() < 2) return false;
  if (std::ranges::adjacent_find(numbers, std::greater_equal()) != numbers.end()) return false;
  if (numbers.front() >= 1800 && numbers.back() <= 2100) return true;
  return numbers.back() + 1 == std::ssize(numbers) && numbers.size() == row.filled;
}

class Inspector {
 public:
  Inspector(std::string_view head, FirstRows table, const CsvOptions& options)
      : head_(head), table_(std::move(table)), options_(options), rows_(table_.rows) {}

  /// Sets all but the dialect's and the options' plain consequences.
  Status Run(CsvLayout& layout) {
    layout.has_header = options_.header.value_or(true);
    if (!options_.skip_rows) ARROW_RETURN_NOT_OK(SkipTitle(layout.has_header));
    const Row& first = rows_[0];
    if (first.fields.empty() && layout.has_header) {
      return At(first, "the quotes in the header ", Shown(first.text),
                " do not pair up. If they are ordinary text, pass quote=None.");
    }
    if (!options_.header && rows_.size() == 1 && !NumbersAreNames(first) &&
        Compare(std::vector(2, first), table_.width, options_).alike == first.filled) {
      return At(first, Shown(first.text), " is the only row, and does not look like column names. ",
                "Pass header=False if it is data, or header=True if it is not.");
    }
    if (!options_.header && Compare(rows_, table_.width, options_).is_data() &&
        !NumbersAreNames(first)) {
      return At(first, Shown(first.text), " looks like the rows below it, not like column names. ",
                "Pass header=False if it is data, or header=True if it is not.");
    }
    if (layout.has_header) {
      ARROW_ASSIGN_OR_RAISE(layout.preamble, EndOfHeader());
    } else if (rows_.size() < table_.rows.size()) {
      layout.preamble = static_cast<int64_t>(first.begin);
    }
    Name(layout);
    layout.footer = options_.footer;
    // Statistics use "Total" as a category like any other.
    const bool is_category = std::ranges::any_of(rows_.first(rows_.size() - 1), [](const Row& row) {
      return !row.fields.empty() && IsTotalsLabel(row.fields[0].text);
    });
    if (!layout.footer && (is_category || layout.names.size() == 1)) layout.footer = false;
    const auto all_fields = [&](size_t from, const auto& holds) {
      return std::ranges::all_of(rows_, [&](const Row& row) {
        return row.fields.size() <= from ||
               std::all_of(row.fields.begin() + from, row.fields.end(), holds);
      });
    };
    const auto has_idle_quotes = [&](const Row& row) {
      return std::ranges::any_of(row.fields, [&](const Field& field) {
        return field.quoted && !NeedsQuotes(field.text, table_.dialect.delimiter);
      });
    };
    layout.all_quoted = all_fields(0, [](const Field& field) { return field.quoted; }) &&
                        std::ranges::any_of(rows_, has_idle_quotes);
    layout.quotes_sparingly = !has_idle_quotes(first);
    layout.padded = first.fields.size() > 1 && all_fields(1, [](const Field& field) {
                      return field.quoted || field.text.empty() || field.text[0] == ' ';
                    });
    if (layout.rows_span_lines && options_.escape != options_.quote) {
      const auto strays = std::make_shared<StrayQuotes>(layout, options_);
      for (const Row& row : rows_)
        strays->Learn(row.text, row.fields, layout.has_header && &row == &first);
      layout.strays = strays;
    }
    return {};
  }

 private:
  template <typename... Args>
  Status At(const Row& row, Args&&... args) const {
    return DataError("line ", LineOf(row), ": ", std::forward<Args>(args)...);
  }

  int64_t LineOf(const Row& row) const {
    return text::CountLineEnds(head_.substr(0, row.begin), table_.dialect.line_ends) + 1;
  }

  /// Passes over comments, and over sparse rows if something shows that they are not the header.
  Status SkipTitle(bool has_header) {
    const size_t width = table_.width;
    const auto heads_data = [&](size_t row) {
      return row < rows_.size() && Compare(rows_.subspan(row), width, options_).is_header();
    };
    // One that is as wide as a row may be a row: of hashtags or colours, say.
    const size_t comments = std::ranges::find_if_not(rows_, IsComment) - rows_.begin();
    if (has_header && heads_data(comments)) rows_ = rows_.subspan(comments);
    while (rows_.size() > 1 && IsComment(rows_[0]) && rows_[0].fields.size() != width) {
      rows_ = rows_.subspan(1);
    }
    if (!has_header) return {};

    size_t full = 0;
    for (const Row& row : rows_) {
      if (row.fields.size() == width) full = std::max(full, row.filled);
    }
    const auto is_sparse = [&](const Row& row) {
      return !row.fields.empty() && !row.fields[0].blank() && row.filled * 2 <= full;
    };
    size_t title = std::ranges::find_if_not(rows_, is_sparse) - rows_.begin();
    // A row of group names, or a title above a single column.
    if (title == 0 && rows_.size() > 2 && !rows_[0].fields.empty() && !rows_[0].fields[0].blank() &&
        (rows_[0].filled < rows_[1].filled || (width == 1 && rows_[1].after_blank)) &&
        heads_data(1)) {
      title = 1;
    }
    if (title == 0 || title == rows_.size()) return {};
    // A blank line follows some headers too, so it settles nothing for a row that may be one.
    const bool may_be_header = title == 1 && rows_[0].fields.size() == width && width > 1 &&
                               (rows_[0].filled > 1 || width == 2) && !NumbersAreNames(rows_[1]);
    if ((rows_[title].after_blank && !may_be_header) || heads_data(title)) {
      rows_ = rows_.subspan(title);
      return {};
    }
    // A header, some of whose columns have no name.
    if (rows_[0].fields.size() == width && (options_.header || heads_data(0))) return {};
    return At(rows_[0], Shown(rows_[0].text), " has fewer names than the ", width, " fields that ",
              Shown({&table_.dialect.delimiter, 1}), " cuts the rows into. If it is a title, pass ",
              "skip_rows=", LineOf(rows_[title]) - 1,
              "; if it is the header, skip_rows=", LineOf(rows_[0]) - 1,
              " and the right delimiter=.");
  }

  Result<int64_t> EndOfHeader() {
    const size_t last = options_.skip_rows_after_header.value_or(0);
    if (last >= rows_.size()) return std::ssize(head_);
    if (!options_.skip_rows_after_header && rows_.size() > 3) {
      const Contrast second = Compare(rows_.subspan(1), table_.width, options_);
      const bool has_nothing_else = second.unlike == rows_[1].filled && table_.width > 1;
      if (second.is_header() && (second.unlike > 1 || has_nothing_else)) {
        return At(rows_[1], Shown(rows_[1].text), " is text above numbers or dates, like units ",
                  "or a second header. Pass skip_rows_after_header=1 to leave it out, or 0 to ",
                  "keep it as data.");
      }
    }
    return static_cast<int64_t>(rows_[last].next);
  }

  void Name(CsvLayout& layout) const {
    const std::vector<Field>& header = rows_[0].fields;
    size_t count = layout.has_header ? header.size() : table_.width;
    const auto is_unused = [&](size_t column) {
      return std::ranges::all_of(rows_, [&](const Row& row) {
        return column >= row.fields.size() || row.fields[column].blank();
      });
    };
    const SchemaPtr& schema = options_.schema;
    const size_t given = schema != nullptr && !layout.has_header ? schema->num_fields() : 0;
    while (count > std::max<size_t>(1, given) && is_unused(count - 1)) --count;
    count = std::max(count, given);
    layout.width = static_cast<int32_t>(std::max(count, table_.width));

    std::vector<std::string> wanted(count);
    for (size_t i = 0; i < count; ++i) {
      if (layout.has_header) wanted[i] = Trimmed(header[i].text);
      if (i < given) wanted[i] = schema->field(static_cast<int>(i))->name();
    }
    std::unordered_set<std::string> reserved(wanted.begin(), wanted.end());
    std::map<std::string, int> repeats;
    for (size_t i = 0; i < count; ++i) {
      const bool unnamed = wanted[i].empty();
      const std::string base = unnamed ? "f" + std::to_string(i) : wanted[i];
      std::string name = base;
      if (unnamed || !repeats.emplace(base, 0).second) {
        while (!reserved.insert(name).second) name = base + "." + std::to_string(++repeats[base]);
      }
      layout.names.push_back(std::move(name));
    }
  }

  std::string_view head_;
  FirstRows table_;
  const CsvOptions& options_;
  Rows rows_;  ///< From the header on, once that is found.
};

Status RespellNames(CsvLayout& layout, const text::Encoding& encoding) {
  text::Chunk names;
  for (const std::string& name : layout.names) names.Add(name, names.size(), 0);
  ARROW_RETURN_NOT_OK(MakeUtf8(names, encoding));
  if (!names.faults.empty()) return WithContext(names.faults.begin()->second.error, "the header");
  for (int64_t i = 0; i < names.size(); ++i) layout.names[i] = names.at(i);
  return {};
}

}  // namespace

Result<std::shared_ptr<const CsvLayout>> Inspect(std::string_view head, bool ended, bool must,
                                                 const CsvOptions& options, const Limits& limits,
                                                 const text::Encoding& encoding) {
  const bool final = ended || must;
  if (ended && head.ends_with('\x1A')) head.remove_suffix(1);  // As the framer does.
  const Ceiling columns = limits.columns;
  Dialect dialect{
      .quote = options.quote ? *options.quote : kNoMark,
      .escape = !options.escape || options.escape == options.quote ? kNoMark : *options.escape,
      .columns = columns,
      .line_ends = head.find('\r') == std::string_view::npos ? LineEnds::kLf : LineEnds::kAny,
      .longest_quote = static_cast<size_t>(std::max(limits.line_bytes.most, kLongQuote))};
  Result<FirstRows> table = FindTable(head, ended, options, dialect);
  if (dialect.line_ends == LineEnds::kAny && head.find('\n') != std::string_view::npos &&
      !(table.ok() && CrEndsRows(head, *table))) {
    dialect.line_ends = LineEnds::kLf;
    table = FindTable(head, ended, options, dialect);
  }
  ARROW_RETURN_NOT_OK(table.status());
  if (std::cmp_greater(table->width, columns.most)) return columns.Exceeded("the file");

  const size_t skipped = options.skip_rows_after_header.value_or(0);
  if (!final && table->rows.size() < std::min(kMostRows, kEnoughRows + skipped)) return nullptr;
  if (!ended && table->rows.size() <= skipped) {
    return DataError("the first ", head.size(), " bytes hold no whole row to take for the header.");
  }
  auto layout = std::make_shared<CsvLayout>();
  layout->dialect = table->dialect;
  layout->line_ends = dialect.line_ends;
  layout->rows_span_lines = options.quote.has_value();
  layout->drop_empty_rows = options.drop_empty_lines;
  layout->preamble = static_cast<int64_t>(table->rows.empty() ? head.size() : table->begin);
  if (table->rows.empty()) return layout;
  ARROW_RETURN_NOT_OK(Inspector(head, *std::move(table), options).Run(*layout));
  if (layout->width > columns.most) return columns.Exceeded("the header");
  ARROW_RETURN_NOT_OK(RespellNames(*layout, encoding));
  return layout;
}

}  // namespace feedrail::internal::csv
