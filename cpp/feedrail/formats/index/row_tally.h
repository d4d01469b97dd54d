#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace feedrail::internal {

/// An index counts the rows that begin in each cell of this many bytes, and files are cut where
/// cells end. The order of rows depends on it.
constexpr int64_t kIndexCellBytes = int64_t{32} << 10;

/// Where rows begin in a part of a file.
struct RowTally {
  struct Cell {
    uint16_t rows = 0;
    uint16_t first = 0;  ///< The first one's offset in the cell.
  };

  /// `begin` is where a cell does.
  RowTally(int64_t begin, int64_t end) : begin(begin), end(end) {}

  /// Call it in the rows' order. Unless the file `is_whole`, `offset` lies in the part.
  void Add(int64_t offset);

  std::string Encode() const;
  /// Nothing unless the bytes could describe such a part.
  static std::optional<RowTally> Decode(std::string_view bytes, int64_t begin, int64_t end);

  int64_t begin;
  int64_t end;
  /// The file can only be read from its start. So the part that begins there has all its rows.
  bool is_whole = false;
  int64_t rows = 0;
  std::vector<Cell> cells;  ///< Up to the last that has a row. None if the file `is_whole`.
};

}  // namespace feedrail::internal
