#include "feedrail/formats/csv/stray_quotes.h"

#include <algorithm>

#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::csv {
namespace {

/// A file that does not quote has some damaged rows, and some with quotes in their text.
constexpr int kLinesPerOddity = 8;

/// Whether `holds` does for each line that is not blank.
template <typename Test>
bool EachLine(std::string_view row, const Dialect& dialect, const Test& holds) {
  while (!row.empty()) {
    const text::LineEnd line = *text::FindLineEnd(row, 0, dialect.line_ends, true);
    if (!text::Trimmed(row.substr(0, line.end)).empty() && !holds(row.substr(0, line.end))) {
      return false;
    }
    row.remove_prefix(line.next);
  }
  return true;
}

}  // namespace

bool IsShapedLikeRows(std::string_view row, const Dialect& dialect, size_t fewest, size_t most) {
  if (most == 1) return false;
  int64_t allowed = text::CountLineEnds(row, dialect.line_ends) / kLinesPerOddity;
  const auto is_row = [&](std::string_view line) {
    const size_t fields = std::ranges::count(line, dialect.delimiter) + 1;
    const bool is_inner = line.begin() != row.begin() && line.end() != row.end();
    return (fields >= fewest && fields <= most) || (is_inner && --allowed >= 0);
  };
  if (!EachLine(row, dialect, is_row)) return false;
  std::vector<Field> quoted = SplitFields(row, dialect);
  std::erase_if(quoted, [](const Field& field) { return !field.quoted; });
  return quoted.size() == 1 && std::ranges::count(quoted[0].text, dialect.quote) <= allowed;
}

StrayQuotes::StrayQuotes(const CsvLayout& layout, CsvOptions options)
    : dialect_(layout.dialect),
      width_(layout.width),
      padded_(layout.padded),
      options_(std::move(options)),
      columns_(layout.names.size()) {}

bool StrayQuotes::IsShaped(std::string_view row) const {
  return IsShapedLikeRows(row, dialect_, columns_.size(), width_);
}

void StrayQuotes::Learn(std::string_view row, std::span<const Field> fields, bool is_header) {
  constexpr int kEnoughForTypes = 16;
  if (text::CountLineEnds(row, dialect_.line_ends) > 0 && IsShaped(row)) return;
  quotes_are_used_ |= std::ranges::any_of(fields, [&](const Field& field) {
    return field.quoted && (is_header || text::FindAny(field.text, 0, dialect_.delimiter,
                                                       dialect_.quote, '\n') < field.text.size());
  });
  if (is_header || fields.size() < columns_.size() || ++typed_rows_ > kEnoughForTypes) return;
  for (size_t i = 0; i < columns_.size(); ++i) columns_[i].Observe(fields[i].text, options_);
}

bool StrayQuotes::Join(std::string_view row) const {
  if (!IsShaped(row)) return false;
  Dialect literal = dialect_;
  literal.quote = kNoMark;
  int64_t lines = 0;
  int64_t misfits = 0;
  int64_t lone_quotes = 0;
  int64_t indented = 0;
  int64_t left_open = 0;
  EachLine(row, dialect_, [&](std::string_view line) {
    const std::vector<Field> fields = SplitFields(line, literal);
    lone_quotes += std::ranges::count(fields, std::string{dialect_.quote}, &Field::text);
    indented += line.starts_with(dialect_.delimiter) ? 1 : 0;
    left_open += line.ends_with(dialect_.delimiter) ? 1 : 0;
    bool fits = fields.size() >= columns_.size();
    for (size_t i = 0; fits && i < columns_.size(); ++i) {
      fits = !columns_[i].is_typed() || columns_[i].Admits(fields[i].text, options_);
    }
    misfits += fits ? 0 : 1;
    ++lines;
    return true;
  });
  if (4 * misfits > lines) return false;
  // Prose has few tabs, and a space after each comma.
  const bool has_tabs = dialect_.delimiter == '\t';
  const bool has_spaces = !has_tabs && !padded_ &&
                          row.find(std::string{dialect_.delimiter, ' '}) != std::string_view::npos;
  // Each inner line of code may begin with a tab, and each of a letter end with a comma.
  const bool is_prose = has_spaces || (has_tabs ? indented : left_open) == lines - 1;
  const int signs = has_tabs + (lines > 2) + (lone_quotes == 2 && !quotes_are_used_) +
                    std::ranges::any_of(columns_, &ColumnInference::is_typed);
  return signs > is_prose + quotes_are_used_;
}

}  // namespace feedrail::internal::csv
