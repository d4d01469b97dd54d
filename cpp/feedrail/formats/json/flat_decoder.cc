#include "feedrail/formats/json/flat_decoder.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "feedrail/formats/json/fit.h"
#include "feedrail/formats/json/flat_scanner.h"
#include "feedrail/formats/text/column_builder.h"

namespace feedrail::internal::json {
namespace {

/// The cells of a piece's rows stay in cache until the builders have taken them.
constexpr int64_t kCellsPerPiece = int64_t{4} << 10;
constexpr int64_t kFewestRowsPerPiece = 16;

bool IsFlat(const text::Column& column) {
  const arrow::Type::type id = column.field->type()->id();
  return !arrow::is_nested(id) && id != arrow::Type::EXTENSION;
}

/// Sorts the values of some rows into their columns.
class CellTable {
 public:
  CellTable(const text::Projection& projection, int64_t height)
      : height_(height),
        refuses_others_(projection.refuses_others()),
        cells_(height * projection.columns.size()) {
    by_name_.reserve(projection.columns.size());
    for (const text::Column& column : projection.columns) {
      by_name_.emplace(column.field->name(), std::ssize(slots_));
      slots_.push_back({ScalarFit(*column.field->type(), column.notation.inferred, false)});
    }
  }

  /// False if one of the rows [first, last) needs the general parser.
  bool Fill(const text::Chunk& chunk, int64_t first, int64_t last) {
    rows_ = last - first;
    std::ranges::fill(cells_, std::string_view());
    scanner_.Expect(chunk.Span(first, last).size());
    const auto resolve = [this](std::string_view key) {
      const auto found = by_name_.find(key);
      return found != by_name_.end() ? found->second : kOther;
    };
    for (int64_t row = first; row < last; ++row) {
      const auto put = [&](int64_t column, const Scalar& value) {
        if (column == kOther) return !refuses_others_;
        Slot& slot = slots_[column];
        cells_[column * height_ + row - first] = value.text;
        return std::exchange(slot.last_row, row) != row && slot.fit.Takes(value);
      };
      if (!scanner_.Scan(chunk.at(row), resolve, put)) return false;
    }
    return true;
  }

  text::Cells at(size_t column) const {
    return text::Cells(cells_).subspan(column * height_, rows_);
  }

 private:
  static constexpr int64_t kOther = -1;

  struct Slot {
    ScalarFit fit;
    int64_t last_row = -1;  ///< To notice a key that stands twice.
  };

  int64_t height_;
  bool refuses_others_;
  std::vector<std::string_view> cells_;
  std::unordered_map<std::string_view, int64_t> by_name_;
  std::vector<Slot> slots_;
  FlatScanner scanner_;
  int64_t rows_ = 0;
};

}  // namespace

Result<std::optional<arrow::ArrayVector>> DecodeFlat(const text::Projection& projection,
                                                     text::Chunk& chunk) {
  const std::vector<text::Column>& columns = projection.columns;
  if (!std::ranges::all_of(columns, IsFlat)) return std::nullopt;
  std::vector<std::unique_ptr<text::ColumnBuilder>> builders;
  for (const text::Column& column : columns) {
    ARROW_ASSIGN_OR_RAISE(builders.emplace_back(),
                          text::ColumnBuilder::Make(*column.field, column.notation, chunk.size()));
  }
  const int64_t height = std::min(
      chunk.size(), std::max(kFewestRowsPerPiece, kCellsPerPiece / (std::ssize(columns) + 1)));
  CellTable table(projection, height);
  std::map<int64_t, Status> misfits;
  for (int64_t first = 0; first < chunk.size(); first += height) {
    if (!table.Fill(chunk, first, std::min(first + height, chunk.size()))) return std::nullopt;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (first == 0)
        ARROW_RETURN_NOT_OK(builders[i]->Forecast(table.at(i), chunk.ShareOf(height)));
      ARROW_RETURN_NOT_OK(builders[i]->Append(table.at(i), [&](int64_t cell) {
        const arrow::Field& field = *columns[i].field;
        misfits.try_emplace(first + cell,
                            Misfit(columns[i], field.name(), table.at(i)[cell], *field.type()));
      }));
    }
  }
  for (auto& [row, misfit] : misfits) chunk.Fail(row, std::move(misfit));
  ARROW_ASSIGN_OR_RAISE(arrow::ArrayVector arrays, text::FinishAll(std::move(builders)));
  return arrays;
}

}  // namespace feedrail::internal::json
