#pragma once

// A field that begins with a quote, and one further down that ends with one, read as a single value
// with line breaks. Nothing but the look of the lines tells that from a value that is meant.

#include <span>
#include <string_view>
#include <vector>

#include "feedrail/formats/csv/column_inference.h"
#include "feedrail/formats/csv/dialect.h"

namespace feedrail::internal::csv {

/// Whether a whole row that spans lines has quotes around just one field and hardly any inside it,
/// and nearly each of its lines has from `fewest` to `most` fields if those quotes are text.
bool IsShapedLikeRows(std::string_view row, const Dialect& dialect, size_t fewest, size_t most);

/// Judges the rows of one file that span lines. Immutable once it has learnt.
class StrayQuotes {
 public:
  StrayQuotes(const CsvLayout& layout, CsvOptions options);

  /// From one of the file's first rows.
  void Learn(std::string_view row, std::span<const Field> fields, bool is_header);

  /// Whether such quotes more likely join rows here than enclose a value.
  bool Join(std::string_view row) const;

 private:
  bool IsShaped(std::string_view row) const;

  Dialect dialect_;
  size_t width_;
  bool padded_;
  CsvOptions options_;
  std::vector<ColumnInference> columns_;
  int typed_rows_ = 0;
  bool quotes_are_used_ = false;  ///< The file's writer is seen to put them around values.
};

}  // namespace feedrail::internal::csv
