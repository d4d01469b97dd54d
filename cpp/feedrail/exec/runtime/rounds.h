#pragma once

#include <cstdint>
#include <vector>

namespace feedrail::internal {

/// Takes from several sequences of rows by turns, in proportion to their sizes, so that all run
/// out together. The sizes may be estimates: one that outlasts its own goes on at the full rate.
/// Stored loader states depend on it.
class Rounds {
 public:
  /// The largest sequence gives about `turn_rows` in each round.
  Rounds(std::vector<int64_t> sizes, int64_t turn_rows);

  /// The rows that sequence `index` has given when round `round` begins, if it has that many.
  int64_t Edge(int64_t index, int64_t round) const;

  struct Turn {
    int64_t round = 0;
    int64_t index = 0;
    std::vector<int64_t> given;  ///< By each sequence, when the turn begins.
    int64_t rows = 0;
    int64_t offset = 0;  ///< Of the row that was looked for.
  };

  /// The turn that gives row `row` of all, which is less than the sum of the true `counts`.
  Turn Locate(const std::vector<int64_t>& counts, int64_t row) const;

 private:
  std::vector<int64_t> sizes_;
  int64_t turn_rows_;
  int64_t rounds_ = 1;
};

}  // namespace feedrail::internal
