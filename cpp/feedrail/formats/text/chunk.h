#pragma once

#include <arrow/stl_allocator.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/status.h"

namespace feedrail::internal::text {

/// The text of a block's rows, and what is wrong with the bad ones.
struct Chunk {
  struct Row {
    size_t begin = 0;
    int64_t number = 0;  ///< Within the split.
    int64_t line = 0;    ///< The line ends between it and the place where reading began.
  };
  struct Fault {
    int64_t line = 0;
    Status error;  ///< Names neither file nor line.
  };

  /// Not from malloc, which would keep a few blocks' worth for each thread that has read one.
  using Text = std::basic_string<char, std::char_traits<char>, arrow::stl::allocator<char>>;

  Text text = Text(BufferPool());  ///< Each row, followed by LF.
  std::vector<Row> rows;
  std::map<int64_t, Fault> faults;  ///< By row number. Such a row may be among `rows` or not.

  int64_t size() const { return std::ssize(rows); }

  /// Rows [first, last) with their line ends.
  std::string_view Span(int64_t first, int64_t last) const {
    const size_t end = last < size() ? rows[last].begin : text.size();
    return std::string_view(text).substr(rows[first].begin, end - rows[first].begin);
  }

  /// The part of the text that the first `count` rows are.
  double ShareOf(int64_t count) const {
    return static_cast<double>(Span(0, count).size()) / static_cast<double>(text.size());
  }

  std::string_view at(int64_t row) const {
    const std::string_view span = Span(row, row + 1);
    return span.substr(0, span.size() - 1);
  }

  void Add(std::string_view row, int64_t number, int64_t line) {
    rows.push_back({text.size(), number, line});
    text.append(row).push_back('\n');
  }

  /// The first fault of a row is the one that counts.
  void Fail(int64_t row, Status error) {
    faults.try_emplace(rows[row].number, Fault{rows[row].line, std::move(error)});
  }

  /// Replaces each row by what `revise` makes of it, which may lie in the string that it is lent.
  /// A row for which it fails is taken out.
  void Revise(
      const std::function<Result<std::string_view>(std::string_view, std::string&)>& revise) {
    Chunk revised;
    revised.text.reserve(text.size());
    std::string scratch;
    for (int64_t row = 0; row < size(); ++row) {
      if (const Result<std::string_view> result = revise(at(row), scratch); result.ok()) {
        revised.Add(*result, rows[row].number, rows[row].line);
      } else {
        Fail(row, result.status());
      }
    }
    text = std::move(revised.text);
    rows = std::move(revised.rows);
  }
};

}  // namespace feedrail::internal::text
