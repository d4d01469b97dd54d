#pragma once

#include "feedrail/formats/row_finder.h"
#include "feedrail/formats/tokens/separators.h"

namespace feedrail::internal::tok {

/// The documents of sound files on a disk, to be read alone. Files that are cut at separators are
/// searched, unless `separators` knows them, and four bytes are kept for each of their documents.
/// Megatron's bounds are kept only if they take little of the memory limit.
Result<RowFinder::Found> FindDocuments(CatalogPtr catalog, const SeparatorIndex* separators,
                                       bool gives_tokens, const OpenContext& context);

}  // namespace feedrail::internal::tok
