#pragma once

#include <cstdint>
#include <memory>

#include "feedrail/formats/tokens/catalog.h"

namespace feedrail::internal::tok {

struct TokenSplit {
  const TokenFile* file = nullptr;
  /// Rows. In a file that is cut at separators, bytes, from and to where the index's cells end.
  int64_t begin = 0;
  int64_t end = 0;
};

/// As Source::Open, with blocks of about `block_tokens`. Unless `gives_tokens`, the rows have no
/// column.
std::unique_ptr<SplitReader> ReadTokenSplit(CatalogPtr catalog, const TokenSplit& split,
                                            int64_t first_row, int64_t block_tokens,
                                            bool gives_tokens, const ReadContext& context);

}  // namespace feedrail::internal::tok
