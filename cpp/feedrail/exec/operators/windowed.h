#pragma once

#include <functional>
#include <vector>

#include "feedrail/core/gather.h"
#include "feedrail/exec/operators/stream_operator.h"

namespace feedrail::internal {

/// A stream operator that takes a window of rows and flushes the rows that it makes of them.
///
/// One adapter does the rest: cursors, ranks, seeking, memory, threads and statistics. A state
/// holds no rows, and resuming makes its window again, so Flush must be a pure function. Its count
/// is kKeeps or kChanges.
class WindowedOperator : public StreamOperator {
 public:
  /// The `rows` of the `blocks`, which have one schema, in the order in which they are to come out.
  struct Output {
    std::vector<BatchPtr> blocks;
    std::vector<RowRef> rows;
    /// For an operator that makes each row of several: in place of `rows`, there are `made` rows,
    /// and `make` gives some of them. It is called concurrently.
    int64_t made = 0;
    std::function<Result<BatchPtr>(const Output&, int64_t first, int64_t count)> make;
  };

  WindowedOperator(std::string name, std::string description, int64_t window_rows)
      : StreamOperator(std::move(name), std::move(description)), window_rows_(window_rows) {}

  /// Gets a window as it came, with one row or more. `random_key` is fixed by the seed, the epoch
  /// and the window.
  virtual Result<Output> Flush(Output window, uint64_t random_key) const = 0;

  NodePtr Lower(const Lowering& lowering) const override;

  struct Size {
    int64_t rows = 0;  ///< 0 for a split at a time.
    /// Also end a window at this size, except where the ranks' counts must be equal. 0 for no such
    /// bound. It depends on the columns that are read, so it may decide no more than the order.
    int64_t bytes = 0;
    /// If not 0, a rank divides its share evenly among windows of up to this many rows.
    int64_t most_rows = 0;
    /// If not empty, whom to name if `bytes` ends a window that has drawn from few places.
    std::string enlarger;
    /// A window that `bytes` ends goes on to a multiple of this many rows.
    int64_t multiple = 1;
    /// If not 0, a window of an input that repeats holds about one pass of the rank's share, but at
    /// least this many rows. More would be the same rows again.
    int64_t least_of_pass = 0;
    bool has_argument = true;  ///< Whether the user can ask for a smaller one.
  };

  /// The size of the equal windows that hold `rows` rows, as estimated, in `most` or fewer each. A
  /// short last one would end the epoch on rows from a few places.
  static int64_t EvenWindowRows(int64_t rows, int64_t most);

 protected:
  NodePtr MakeNode(NodePtr input, const Lowering& lowering, Size size, uint64_t key) const;

 private:
  int64_t window_rows_;
};

}  // namespace feedrail::internal
