#pragma once

#include <map>
#include <string>
#include <vector>

#include "feedrail/formats/zarr/zarr.h"
#include "feedrail/storage/io.h"

namespace feedrail::internal::zarr {

struct ArrayMetadata;

/// `key` below `folder`. The query of a URL stays at the end.
std::string JoinPath(const std::string& folder, const std::string& key);

/// Finds and parses the metadata of `options.arrays`, whose paths are normalised.
Result<std::vector<ArrayMetadata>> LoadArrays(Io& io, const std::string& store,
                                              const ZarrReadOptions& options, const Limits& limits);

/// Whether the metadata of a group or an array is there.
Result<bool> IsStore(Io& io, const std::string& store, const Limits& limits);

/// The metadata documents of these arrays, or of all if none is named, as JSON by their paths.
/// They are not checked, so those that cannot be read are there too. An absent one is "null", and
/// a store that is an array has the path "".
Result<std::map<std::string, std::string>> DescribeArrays(Io& io, const std::string& store,
                                                          const std::vector<std::string>& paths,
                                                          const Limits& limits);

}  // namespace feedrail::internal::zarr
