#pragma once

#include <cstdint>
#include <memory>

#include "feedrail/formats/ipc/catalog.h"

namespace feedrail::internal::ipc {

struct IpcSplit {
  size_t file = 0;
  Extent rows;
};

/// As Source::Open, for the columns of `schema`, with blocks of about `block_bytes` over all.
std::unique_ptr<SplitReader> ReadIpcSplit(CatalogPtr catalog, SchemaPtr schema,
                                          const IpcSplit& split, int64_t first_row,
                                          int64_t block_bytes, const ReadContext& context);

}  // namespace feedrail::internal::ipc
