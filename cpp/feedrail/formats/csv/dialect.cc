#include "feedrail/formats/csv/dialect.h"

#include <algorithm>
#include <array>

#include "feedrail/formats/csv/stray_quotes.h"
#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::csv {
namespace {

using text::FindAny;
using text::FindLineEnd;
using text::Frame;

bool IsLineEnd(char c) { return c == '\n' || c == '\r'; }

/// The end of the CRs at `at` if they are text, else `at`.
size_t SkipLoneCrs(std::string_view text, size_t at, const Dialect& dialect) {
  if (dialect.line_ends == text::LineEnds::kAny || text[at] != '\r') return at;
  const size_t after = text.find_first_not_of('\r', at);
  return after == std::string_view::npos || text[after] == '\n' ? at : after;
}

size_t SkipSpaces(std::string_view text, size_t at, const Dialect& dialect) {
  while (dialect.delimiter != ' ' && at < text.size() && text[at] == ' ') ++at;
  return at;
}

class CsvFramer final : public text::Framer {
 public:
  explicit CsvFramer(const CsvLayout& layout) : layout_(layout), dialect_(layout.dialect) {}

  Frame Next(std::string_view text, bool ended) override {
    if (ended && text.ends_with('\x1A')) {  // Ctrl-Z, with which DOS programs end a file.
      if (text.size() == 1) return {Frame::kGap, 1};
      text.remove_suffix(1);
    }
    const RowExtent row = ScanRow(text, dialect_, ended);
    if (row.kind == RowExtent::kIncomplete) return {};
    Frame frame = Frame::Row(text, {row.end, row.next});
    frame.line_ends = row.line_ends;
    frame.spans_lines = row.spans_lines;
    if (layout_.footer != false && MayBeFooter(frame.text) && IsBlank(text.substr(row.next))) {
      if (!ended) return {};
      if (layout_.footer) return {Frame::kGap, frame.size, frame.line_ends};
      scratch_ = text::Shown(frame.text) +
                 " looks like a row of totals. Pass footer=True to leave out each file's last row, "
                 "or footer=False if it is data.";
      frame.kind = Frame::kBadRow;
    } else if (row.kind != RowExtent::kWhole) {
      scratch_ = (row.kind == RowExtent::kUnclosed ? "a quote is never closed in "
                                                   : "text follows a closing quote in ") +
                 text::Shown(frame.text) +
                 ". If quotes are ordinary text in this file, pass quote=None; if backslashes "
                 "escape them, escape=\"\\\\\".";
      frame.kind = Frame::kBadRow;
    } else if (row.line_ends > 1 && layout_.strays && layout_.strays->Join(frame.text)) {
      scratch_ = "quotes make one row of " + std::to_string(row.line_ends) +
                 " lines that each look like a row: " + text::Shown(frame.text) +
                 ". If quotes are ordinary text in this file, pass quote=None; if they enclose "
                 "one value, escape='" +
                 dialect_.quote + "'.";
      frame.kind = Frame::kBadRow;
    } else if (IsEmpty(frame.text)) {
      if (layout_.drop_empty_rows) frame.kind = Frame::kGap;
      scratch_.assign(std::max(layout_.width, 1) - 1, dialect_.delimiter);
    } else if (row.irregular) {
      JoinFields(SplitFields(frame.text, dialect_), dialect_, scratch_);
    } else {
      return frame;
    }
    frame.text = scratch_;
    return frame;
  }

 private:
  /// Whether it has only the characters that empty rows are made of.
  bool IsBlank(std::string_view text) const {
    const char quote = layout_.all_quoted && layout_.width > 1 ? dialect_.quote : kNoMark;
    return std::ranges::all_of(text, [&](char c) {
      return c == dialect_.delimiter || c == ' ' || c == '\t' || c == quote || IsLineEnd(c);
    });
  }

  bool IsEmpty(std::string_view row) const {
    return IsBlank(row) && std::ranges::all_of(SplitFields(row, dialect_), &Field::blank);
  }

  bool MayBeFooter(std::string_view row) const {
    if (IsBlank(row)) return false;
    if (layout_.footer) return true;
    if (layout_.all_quoted && row.size() > 1 && row[0] == dialect_.quote) row.remove_prefix(1);
    return !text::IsDigit(row[0]) &&
           IsTotalsLabel(row.substr(0, FindAny(row, 0, dialect_.delimiter, dialect_.quote)));
  }

  const CsvLayout& layout_;
  Dialect dialect_;
  std::string scratch_;
};

}  // namespace

RowExtent ScanRow(std::string_view text, const Dialect& dialect, bool ended, bool in_quotes) {
  RowExtent row;
  const auto end_from = [&](size_t at, RowExtent::Kind kind) {
    if (const std::optional<text::LineEnd> line = FindLineEnd(text, at, dialect.line_ends, ended)) {
      row.kind = kind;
      row.end = line->end;
      row.next = line->next;
    }
    return row;
  };
  const auto broken = [&](RowExtent::Kind kind) {
    row.line_ends = 1;
    row.spans_lines = false;
    return end_from(0, kind);
  };
  for (size_t at = 0;;) {
    if (!in_quotes) {
      at = FindAny(text, at, '\n', '\r', dialect.quote);
      if (at == text.size()) return end_from(at, RowExtent::kWhole);
      if (IsLineEnd(text[at])) {
        const size_t after = SkipLoneCrs(text, at, dialect);
        if (after == at) return end_from(at, RowExtent::kWhole);
        at = after;
        continue;
      }
      size_t start = at++;
      while (dialect.delimiter != ' ' && start > 0 && text[start - 1] == ' ') --start;
      in_quotes = start == 0 || text[start - 1] == dialect.delimiter;
      row.irregular |= in_quotes && start + 1 != at;
      continue;
    }
    at = FindAny(text, at, '\n', '\r', dialect.quote, dialect.escape);
    if (at > dialect.longest_quote && row.spans_lines) return broken(RowExtent::kUnclosed);
    if (at == text.size()) return ended ? broken(RowExtent::kUnclosed) : row;
    const char c = text[at++];
    if (at == text.size() && !ended) return row;
    const char following = at < text.size() ? text[at] : '\0';
    if (IsLineEnd(c)) {
      row.spans_lines = true;
      row.line_ends +=
          c == '\n' || (following != '\n' && dialect.line_ends == text::LineEnds::kAny);
    } else if (c != dialect.quote) {
      row.irregular = true;
      if (following == dialect.quote || following == dialect.escape) ++at;
    } else if (following == dialect.quote) {
      ++at;
    } else {
      row.met_closing_quote = true;
      const size_t after = SkipSpaces(text, at, dialect);
      if (after < text.size() && text[after] != dialect.delimiter &&
          (!IsLineEnd(text[after]) || SkipLoneCrs(text, after, dialect) != after)) {
        return broken(RowExtent::kTextAfterQuote);
      }
      row.irregular |= after != at;
      at = after;
      in_quotes = false;
    }
  }
}

bool IsTotalsLabel(std::string_view value) {
  if (value.ends_with(':')) value.remove_suffix(1);
  return std::ranges::any_of(std::array{"total", "totals", "grand total"},
                             [&](const char* word) { return EqualsInAnyCase(value, word); });
}

bool NeedsQuotes(std::string_view value, char delimiter) {
  if (value.empty() || text::Trimmed(value).size() != value.size() ||
      FindAny(value, 0, delimiter, '"', '\n', '\r', ',', ';', '\t', '|') < value.size()) {
    return true;
  }
  return !text::IsDigit(value[0]) &&
         (value[0] == '#' || value.starts_with("\xEF\xBB\xBF") || value.starts_with("sep=") ||
          IsTotalsLabel(value) || (value.size() <= 4 && text::IsNa(value)));
}

bool Field::blank() const { return text::Trimmed(text).empty(); }

std::vector<Field> SplitFields(std::string_view row, const Dialect& dialect) {
  std::vector<Field> fields;
  for (size_t at = 0; at <= row.size() && std::ssize(fields) <= dialect.columns.most; ++at) {
    Field& field = fields.emplace_back();
    const size_t first = SkipSpaces(row, at, dialect);
    field.quoted = first < row.size() && row[first] == dialect.quote;
    if (!field.quoted) {
      const size_t end = FindAny(row, at, dialect.delimiter);
      field.text = row.substr(at, end - at);
      at = end;
      continue;
    }
    for (at = first + 1; at < row.size(); ++at) {
      const char following = at + 1 < row.size() ? row[at + 1] : '\0';
      const bool escapes = dialect.escape != kNoMark && row[at] == dialect.escape &&
                           (following == dialect.quote || following == dialect.escape);
      if (escapes || (row[at] == dialect.quote && following == dialect.quote)) {
        ++at;
      } else if (row[at] == dialect.quote) {
        break;
      }
      field.text += row[at];
    }
    at = FindAny(row, std::min(at, row.size()), dialect.delimiter);
  }
  return fields;
}

void JoinFields(const std::vector<Field>& fields, const Dialect& dialect, std::string& row) {
  row.clear();
  for (const Field& field : fields) {
    if (&field != fields.data()) row += dialect.delimiter;
    if (field.quoted) row += dialect.quote;
    for (const char c : field.text) row.append(field.quoted && c == dialect.quote ? 2 : 1, c);
    if (field.quoted) row += dialect.quote;
  }
}

std::unique_ptr<text::Framer> CsvLayout::NewFramer() const {
  return std::make_unique<CsvFramer>(*this);
}

// A line begins either a row or inside a quoted value. Both readings are followed until they agree
// or the second turns out impossible. If it meets no closing quote, the first is presumed.
std::optional<text::RowStart> CsvLayout::LastRowStart(std::string_view stretch, bool from_row,
                                                      text::LineEnds ends) const {
  if (!rows_span_lines) return Layout::LastRowStart(stretch, from_row, ends);
  const auto row_after = [&](size_t start) -> std::optional<size_t> {
    const RowExtent row = ScanRow(stretch.substr(start), dialect, false);
    return row.kind == RowExtent::kIncomplete ? std::nullopt : std::optional(start + row.next);
  };
  size_t start = 0;
  std::optional<size_t> presumed_from;
  if (!from_row) {
    const std::optional<text::LineEnd> line = FindLineEnd(stretch, 0, ends, false);
    if (!line) return std::nullopt;
    start = line->next;
    const RowExtent rest = ScanRow(stretch.substr(start), dialect, false, true);
    if (rest.kind == RowExtent::kIncomplete) {
      if (rest.met_closing_quote) return std::nullopt;
      presumed_from = start;
    }
    for (size_t other = start + rest.next; rest.kind == RowExtent::kWhole && other != start;) {
      size_t& behind = other < start ? other : start;
      const std::optional<size_t> next = row_after(behind);
      if (!next) return std::nullopt;
      behind = *next;
    }
  }
  while (const std::optional<size_t> next = row_after(start)) start = *next;
  return text::RowStart{start, presumed_from};
}

// An even run of quotes leaves a value open or closed as it was.
std::optional<size_t> CsvLayout::LastQuote(std::string_view piece, size_t begin, size_t end) const {
  std::optional<size_t> last;
  for (size_t at = begin; (at = piece.find(dialect.quote, at)) < end;) {
    const size_t after = std::min(piece.find_first_not_of(dialect.quote, at), piece.size());
    const char before = at > 0 ? piece[at - 1] : '\0';
    const bool may_be_escaped = dialect.escape != kNoMark && before == dialect.escape;
    if (before != dialect.quote &&
        ((after - at) % 2 == 1 || may_be_escaped || after == piece.size())) {
      last = at;
    }
    at = after;
  }
  return last;
}

}  // namespace feedrail::internal::csv
