#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "feedrail/formats/parquet/footer.h"

namespace feedrail::internal::pq {

/// Row groups, cut into pieces of about a page of each one's heaviest column. Small pages are
/// joined, and so are pages where entering the other columns costs more than reading them.
///
/// The files' metadata alone decides the cuts, so that counting rows never walks the pages. With an
/// offset index, pieces begin exactly where pages do. Otherwise they have the rows that the pages
/// are likely to have, and one that is off reads a second page.
class PagePieces {
 public:
  /// `groups` must outlive it. One that is itself part of a row group stays as it is.
  PagePieces(std::span<const RowGroup> groups, int64_t split_rows);

  int64_t size() const { return cuts_.back().first_piece; }

  /// The place in `groups` of the one that a piece is part of.
  int64_t GroupOf(int64_t piece) const;

  RowGroup operator[](int64_t piece) const;

  /// The cache that is of use to their readers.
  int64_t cache_bytes() const { return cache_bytes_; }

 private:
  /// A piece is `pages` pages, or one of `parts` parts of a page.
  struct Cut {
    int64_t first_piece = 0;
    int64_t pages = 0;  ///< 0 if the group stays whole.
    int64_t parts = 1;
  };

  std::span<const RowGroup> groups_;
  std::vector<Cut> cuts_;  ///< One for each group, and one more.
  int64_t cache_bytes_ = 0;
};

}  // namespace feedrail::internal::pq
