#pragma once

// What lies within one decompressed data page. These functions fail with a status or one of
// Parquet's exceptions on a damaged page, and name no file.

#include <arrow/util/ubsan.h>
#include <parquet/column_page.h>
#include <parquet/schema.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "feedrail/core/status.h"
#include "feedrail/formats/parquet/runs.h"

namespace feedrail::internal::pq {

using DataPagePtr = std::shared_ptr<parquet::DataPage>;

inline bool IsIndexed(parquet::Encoding::type encoding) {
  return encoding == parquet::Encoding::RLE_DICTIONARY ||
         encoding == parquet::Encoding::PLAIN_DICTIONARY;
}

Status DamagedLevels();
Status DamagedIndices();
Status TooFewValues();

/// Of the length that stands before a plain string, or before runs.
constexpr int64_t kLengthBytes = sizeof(uint32_t);

/// Removes a plain string from the front of `rest`, and returns its length; -1 if there is none.
inline int64_t TakePlainString(std::span<const uint8_t>& rest) {
  if (std::ssize(rest) < kLengthBytes) return -1;
  const int64_t length = arrow::util::SafeLoadAs<uint32_t>(rest.data());
  if (length > std::ssize(rest) - kLengthBytes) return -1;
  rest = rest.subspan(kLengthBytes + length);
  return length;
}

/// The bytes of a value of a column of fixed width.
int StoredWidth(const parquet::ColumnDescriptor& column);

/// Views of a page's bytes. Levels that the column does not have are zeros.
struct PageParts {
  Runs repetitions;
  Runs definitions;
  std::span<const uint8_t> values;

  /// The values of a page that IsIndexed.
  Result<Runs> Indices() const;
};

Result<PageParts> PartsOf(const parquet::DataPage& page, const parquet::ColumnDescriptor& column);

struct PageRows {
  int64_t begun = 0;
  bool continues = false;  ///< Its first values belong to a row that an earlier page began.
};

Result<PageRows> CountPageRows(const parquet::DataPage& page,
                               const parquet::ColumnDescriptor& column);

/// A page of the rows [first, end) among those that begin in `page`. With `may_overwrite` it can
/// spoil `page`, and so need not copy plain values.
Result<DataPagePtr> SlicePage(const parquet::DataPage& page,
                              const parquet::ColumnDescriptor& column, int64_t first, int64_t end,
                              bool may_overwrite);

/// What some consecutive values take when decoded, and the rows [first, end) that they belong to.
struct Stretch {
  int64_t first = 0;
  int64_t end = 0;
  int64_t bytes = 0;
};

/// Cuts a page into stretches of about `grain` bytes or less, or of one value, without decoding it.
/// `first_row` numbers the first row that begins in it. `lengths` are those of the dictionary's
/// strings, and are needed only if the page has indices of strings.
Result<std::vector<Stretch>> MeasurePage(const parquet::DataPage& page,
                                         const parquet::ColumnDescriptor& column, int64_t first_row,
                                         int64_t grain, std::span<const uint32_t> lengths);

/// A view of a page of values of `width` bytes. NotImplemented unless they are plain.
Result<Dictionary> ValuesInDictionary(const parquet::DictionaryPage& page, int width);

/// The lengths of the strings in a dictionary page.
Result<std::vector<uint32_t>> LengthsInDictionary(const parquet::DictionaryPage& page);

}  // namespace feedrail::internal::pq
