#pragma once

// A document of a flat file follows each separator but one that ends the file, and another begins
// the file unless a separator does. It counts as lying where that separator, or the start, does.

#include <cstdint>
#include <vector>

#include "feedrail/formats/index/row_index.h"
#include "feedrail/formats/tokens/catalog.h"

namespace feedrail::internal::tok {

/// Where the separators are, kept in the index for each kIndexSegmentBytes of a file. Thread-safe.
class SeparatorIndex {
 public:
  /// The catalog has a separator.
  SeparatorIndex(CatalogPtr catalog, const OpenContext& context);

  /// The tokens in the segment that begins at that byte.
  static Stretch SegmentAt(const TokenFile& file, int64_t offset) {
    return file.TokensIn(offset, offset + kIndexSegmentBytes);
  }

  /// That segment's separators in rising order, counted from its first token.
  Result<std::vector<uint32_t>> Places(const TokenFile& file, int64_t offset,
                                       const ReadContext& context) const;

  /// The documents in a range of bytes that is made of the index's cells.
  Result<int64_t> Count(const TokenFile& file, int64_t begin, int64_t end,
                        const ReadContext& context) const;

 private:
  Result<std::vector<uint32_t>> Search(const TokenFile& file, Stretch segment,
                                       const ReadContext& context) const;
  Status Tally(size_t entry, RowTally& tally, const ReadContext& context) const;

  CatalogPtr catalog_;
  IndexStore store_;
  std::string kind_;
  RowIndex counts_;
};

}  // namespace feedrail::internal::tok
