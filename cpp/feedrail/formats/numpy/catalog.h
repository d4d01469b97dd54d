#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "feedrail/formats/numpy/array_file.h"
#include "feedrail/formats/source.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal::npy {

/// What the headers of all of a dataset's files say.
struct Catalog {
  std::shared_ptr<const FileList> files;
  const OrderingPolicy* ordering;
  std::vector<Result<ArrayFile>> contents;  ///< A failure is for that file's reader to report.
  std::vector<int64_t> ends;                ///< The row at which each file ends.

  int64_t RowsOf(size_t file) const { return contents[file].ok() ? contents[file]->rows : 0; }

  int64_t BlockRows(size_t file, int64_t block_bytes) const {
    const int64_t row_bytes = contents[file].ok() ? contents[file]->row_bytes : 0;
    return std::max<int64_t>(1, block_bytes / std::max<int64_t>(8, row_bytes));
  }
  int64_t BlockRows(size_t file) const { return BlockRows(file, ordering->block_bytes); }

  template <typename Test>
  bool AnyArray(size_t file, const Test& test) const {
    return contents[file].ok() && std::ranges::any_of(contents[file]->arrays, test);
  }

  bool IsDeflated(size_t file) const {
    return AnyArray(file, [](const StoredArray& array) { return array.place.deflated; });
  }
};

}  // namespace feedrail::internal::npy
