#pragma once

#include <span>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/core/gather.h"
#include "feedrail/options/sequences.h"

namespace feedrail::internal {

/// Tokens [begin, begin + count) of a document, whose separator counts as its last token.
struct Fragment {
  RowRef document;
  int64_t begin = 0;
  int64_t count = 0;
};

/// Which tokens go into which packed row.
struct PackLayout {
  std::vector<Fragment> fragments;
  std::vector<size_t> starts = {0};  ///< Of each row among the fragments, and the end of the last.

  int64_t rows() const { return std::ssize(starts) - 1; }
  void EndRow() { starts.push_back(fragments.size()); }
};

/// Knows what a document is, and copies tokens into packed rows. Thread-safe.
class Packer {
 public:
  explicit Packer(PackOptions options) : options_(std::move(options)) {}

  const PackOptions& options() const { return options_; }

  Result<SchemaPtr> OutputSchema(const arrow::Schema& input) const;

  /// The tokens of each row, with its separator; 0 for a null. Fails for a row that is no document.
  Result<std::vector<int64_t>> Measure(const arrow::RecordBatch& documents) const;

  /// Rows [first, first + rows) of the layout. Its documents have been measured.
  Result<BatchPtr> Fill(const std::vector<BatchPtr>& documents, const PackLayout& layout,
                        int64_t first, int64_t rows) const;

 private:
  PackOptions options_;
};

}  // namespace feedrail::internal
