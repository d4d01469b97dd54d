#include "feedrail/formats/index/row_tally.h"

#include <algorithm>

#include "feedrail/formats/index/numbers.h"

namespace feedrail::internal {

void RowTally::Add(int64_t offset) {
  ++rows;
  if (is_whole) return;
  cells.resize((offset - begin) / kIndexCellBytes + 1);
  if (cells.back().rows++ == 0) cells.back().first = offset % kIndexCellBytes;
}

// 1 and the rows of a whole file; or 0, and for each cell its rows and, if it has any, `first`.
std::string RowTally::Encode() const {
  std::string bytes;
  AppendIndexNumber(bytes, is_whole ? 1 : 0);
  if (is_whole) AppendIndexNumber(bytes, rows);
  for (const Cell& cell : cells) {
    AppendIndexNumber(bytes, cell.rows);
    if (cell.rows > 0) AppendIndexNumber(bytes, cell.first);
  }
  return bytes;
}

std::optional<RowTally> RowTally::Decode(std::string_view bytes, int64_t begin, int64_t end) {
  constexpr int64_t kMostRows = int64_t{1} << 40;
  RowTally tally(begin, end);
  const std::optional<int64_t> is_whole = TakeIndexNumber(bytes, 1);
  if (!is_whole) return std::nullopt;
  if (*is_whole == 1) {
    const std::optional<int64_t> rows = TakeIndexNumber(bytes, begin == 0 ? kMostRows : 0);
    if (!rows || !bytes.empty()) return std::nullopt;
    tally.is_whole = true;
    tally.rows = *rows;
  }
  for (int64_t at = begin; !bytes.empty(); at += kIndexCellBytes) {
    const int64_t size = std::min(kIndexCellBytes, end - at);
    const std::optional<int64_t> rows = TakeIndexNumber(bytes, size);
    if (size <= 0 || !rows) return std::nullopt;
    const std::optional<int64_t> first = *rows > 0 ? TakeIndexNumber(bytes, size - *rows) : 0;
    if (!first) return std::nullopt;
    tally.cells.push_back({static_cast<uint16_t>(*rows), static_cast<uint16_t>(*first)});
    tally.rows += *rows;
  }
  return tally;
}

}  // namespace feedrail::internal
