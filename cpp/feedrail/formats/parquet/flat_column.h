#pragma once

#include <parquet/metadata.h>

#include <cstdint>
#include <span>

#include "feedrail/core/batches.h"
#include "feedrail/formats/parquet/chunk_pages.h"
#include "feedrail/formats/parquet/kernels.h"

namespace feedrail::internal::pq {

/// Decodes one chunk of a top-level column of fixed-width values from plain and
/// dictionary pages.
///
/// Its functions fail with NotImplemented on a page that only Arrow can read, with another status
/// or an exception on a damaged one, and must not be called again after either.
class FlatColumn {
 public:
  /// Whether `column`, which Arrow would read as `type`, is such a column in this chunk.
  static bool Handles(const parquet::ColumnChunkMetaData& chunk,
                      const parquet::ColumnDescriptor& column, const arrow::DataType& type);

  FlatColumn(ChunkPages pages, TypePtr type, const Kernels& kernels = FastestKernels());

  /// Rows [first, first + count), in fresh buffers. `first` lies at or after the last call's end.
  Result<ArrayPtr> Read(int64_t first, int64_t count);

  int64_t HeldBytes() const;

  /// Lets go of the dictionary and the current page, which the next Read fetches again.
  void Park();

  const ChunkPages& pages() const { return pages_; }

 private:
  /// Goes on to the data page that holds `row`, and to that page's first row.
  Status NextPage(int64_t row);
  Status StartIndices(const PageParts& parts);

  /// Decodes rows of the current page: their bits from `bit` on, and the values of those that are
  /// not null, whose number it returns.
  Result<int64_t> Decode(int64_t count, uint8_t* validity, int64_t bit, uint8_t* values);
  Status Skip(int64_t count);
  Result<std::span<const uint8_t>> TakePlain(int64_t count);

  ChunkPages pages_;
  TypePtr type_;
  int width_;  ///< Of a stored value.
  bool optional_;
  const Kernels& kernels_;

  ChunkPages::Page page_;
  int64_t row_ = 0;  ///< The next to decode.
  Runs levels_;
  bool indexed_ = false;
  Dictionary dictionary_;
  Runs indices_;
  std::span<const uint8_t> plain_;
};

}  // namespace feedrail::internal::pq
