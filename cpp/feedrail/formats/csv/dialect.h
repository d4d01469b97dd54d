#pragma once

// Where CSV rows and fields end. The fields of well-formed rows are left to Arrow's parser.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/limits.h"
#include "feedrail/formats/text/format.h"

namespace feedrail::internal::csv {

/// Stands for a quote or escape character that there is not. It ends a row, so no field holds it.
constexpr char kNoMark = '\n';

/// However low the limit for a row is, a quote that is open for this long may yet be closed.
constexpr int64_t kLongQuote = int64_t{64} << 20;

struct Dialect {
  char delimiter = ',';
  char quote = '"';
  char escape = kNoMark;
  Ceiling columns = Limits().columns;
  text::LineEnds line_ends = text::LineEnds::kAny;
  size_t longest_quote = kLongQuote;  ///< One that is open for longer counts as never closed.
};

/// A quote opens a value where a field begins, spaces aside, and closes it where the field ends.
/// A row in which that does not work out is broken, and is taken to end with its first line, so
/// that a stray quote swallows no other rows.
struct RowExtent {
  enum Kind : uint8_t { kIncomplete, kWhole, kUnclosed, kTextAfterQuote };
  Kind kind = kIncomplete;
  size_t end = 0;   ///< Before the line end.
  size_t next = 0;  ///< After it.
  int64_t line_ends = 1;
  bool spans_lines = false;
  bool irregular = false;  ///< It has escapes, or spaces outside quotes, which Arrow would keep.
  bool met_closing_quote = false;
};

/// The row at the start of `text`, or with `in_quotes` the rest of one.
RowExtent ScanRow(std::string_view text, const Dialect& dialect, bool ended,
                  bool in_quotes = false);

struct Field {
  std::string text;
  bool quoted = false;

  bool blank() const;
};

/// Of a whole row without its line end. Stops at the first field beyond the dialect's `columns`.
std::vector<Field> SplitFields(std::string_view row, const Dialect& dialect);

/// Replaces `row` by the fields as Arrow parses them.
void JoinFields(const std::vector<Field>& fields, const Dialect& dialect, std::string& row);

/// "Total" and the like.
bool IsTotalsLabel(std::string_view value);

/// Whether a reader could take the text for anything else unless it has quotes.
bool NeedsQuotes(std::string_view value, char delimiter);

class StrayQuotes;

class CsvLayout final : public text::Layout {
 public:
  std::unique_ptr<text::Framer> NewFramer() const override;
  std::optional<text::RowStart> LastRowStart(std::string_view stretch, bool from_row,
                                             text::LineEnds ends) const override;
  std::optional<size_t> LastQuote(std::string_view piece, size_t begin, size_t end) const override;

  Dialect dialect;
  std::vector<std::string> names;
  bool has_header = true;
  /// The fields of a usual row. Those beyond the names are empty: rows end in a delimiter.
  int32_t width = 0;
  bool padded = false;            ///< A space follows each delimiter, and belongs to no value.
  bool all_quoted = false;        ///< So "" cannot be told from a missing value.
  bool quotes_sparingly = false;  ///< The first row has only quotes that it needs.
  std::shared_ptr<const StrayQuotes> strays;  ///< Null if quotes are taken on trust.
  bool drop_empty_rows = true;
  std::optional<bool> footer;  ///< If not set, a last row that is labelled as totals is bad.
};

}  // namespace feedrail::internal::csv
