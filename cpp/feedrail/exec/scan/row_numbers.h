#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "feedrail/core/random.h"
#include "feedrail/plan/read.h"
#include "feedrail/plan/scan_plan.h"

namespace feedrail::internal {

/// The identities of a split's rows, by which train_test_split chooses.
struct RowIdentities {
  uint64_t key = 0;      ///< Of the file; or of the split, if the source cannot be counted.
  bool is_file = false;  ///< If not, only a key for the source tells its rows from another's.
  int64_t first = 0;
  int64_t period = INT64_MAX;  ///< The rows of a file that is listed several times.

  Position At(int64_t row, uint64_t source_key) const {
    return {is_file ? key : Hash(source_key, key), (first + row) % period};
  }
};

/// Where the splits of one cut of a source begin, in its files and in all its rows. It counts the
/// splits before as they are needed. Skipped records count too. Not for a source whose rows are
/// files. Thread-safe.
class RowNumbers {
 public:
  /// `source` is that of `opened`, as it is served for `split_rows`.
  RowNumbers(OpenedSource opened, SourcePtr source, int64_t split_rows);

  /// The number of the split's first row in the source.
  Result<int64_t> FirstOf(int64_t split, const ReadContext& context) const;

  Result<RowIdentities> IdentitiesOf(int64_t split, const ReadContext& context) const;

 private:
  /// Consecutive splits of one path.
  struct File {
    int64_t first_split = 0;
    uint64_t identity = 0;
    int64_t copies = 1;
  };
  /// For each split, and one more for the end: 1 + a sum of the rows before, or 0 if not known.
  using Sums = std::vector<std::atomic<int64_t>>;

  void FindFiles() const;
  Result<int64_t> Count(int64_t split, const ReadContext& context) const;
  /// The rows of the splits from `begin` to before `end`. All calls for one `sums` that cover a
  /// split have the same `begin`.
  Result<int64_t> Sum(Sums& sums, int64_t begin, int64_t end, const ReadContext& context) const;

  OpenedSource opened_;
  SourcePtr source_;
  int64_t split_rows_;
  mutable std::once_flag found_files_;
  mutable std::vector<File> files_;
  mutable Sums in_source_;
  mutable Sums in_file_;
};

}  // namespace feedrail::internal
