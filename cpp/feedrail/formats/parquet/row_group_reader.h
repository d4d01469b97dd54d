#pragma once

#include <memory>

#include "feedrail/formats/parquet/schema.h"

namespace feedrail::internal::pq {

/// Reads the projected columns of `group`: by FlatColumn or FedColumn where they can, the others
/// through Arrow. It holds a dictionary and about a page of each, however large the row group is.
/// A block has wider dictionary indices than their schema if it needs them.
///
/// With OrderingPolicy::cuts_by_bytes, strings and lists are measured before they are decoded, and
/// end a block early where they are far larger than the footer led to expect. `cache` may be null,
/// and must outlive the reader.
std::unique_ptr<SplitReader> ReadRowGroup(std::shared_ptr<const Layout> layout,
                                          const Projection& projection, FooterPtr footer,
                                          const RowGroup& group, int64_t first_row,
                                          PageCache* cache, const ReadContext& context);

}  // namespace feedrail::internal::pq
