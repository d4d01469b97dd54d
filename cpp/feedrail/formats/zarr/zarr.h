#pragma once

#include <memory>

#include "feedrail/formats/format.h"
#include "feedrail/formats/zarr/codec.h"
#include "feedrail/formats/zarr/selection.h"

namespace feedrail::internal {

extern const FileFormat kZarrFormat;

struct ZarrReadOptions : ZarrOptions {
  std::shared_ptr<const zarr::CodecProvider> other_codecs;  ///< May be null.
};

void Visit(Fields& field, ZarrReadOptions& x);

/// Opens arrays of a Zarr store, version 2 or 3, as columns with one row for each index of their
/// first axis. It reads their metadata, all at once, and lists nothing unless it fails.
///
/// A split is one step of the chunk grid along that axis, and is one block. The grid is that of
/// the array with the widest rows; a chunk of another that spans several steps is kept for the run.
/// The one entry of `root` is the store.
Result<SourcePtr> OpenZarr(FileListPtr root, const ZarrReadOptions& options,
                           const OpenContext& context);

}  // namespace feedrail::internal
