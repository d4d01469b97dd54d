#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/formats/zarr/chunk_format.h"

namespace feedrail::internal::zarr {

/// How xarray and the CF conventions pack numbers.
struct Packing {
  std::optional<double> scale;
  std::optional<double> offset;
  std::vector<std::string> missing;  ///< The little-endian bytes of the values that mean "none".
  std::optional<bool> is_unsigned;   ///< Overrides an integer type's sign.
};

/// An array, in terms common to versions 2 and 3.
struct ArrayMetadata {
  Shape shape;
  ChunkFormat stored;  ///< Of the objects in the store, which may be shards.
  std::string key_prefix;
  char key_separator = '.';
  std::map<std::string, std::string> attributes;  ///< Strings as they are, other values as JSON.
  Result<Packing> packing = Packing();            ///< An error matters only to `decode_cf`.
  std::string document;  ///< The path of a metadata file that could be read.

  /// Null unless the stored objects are shards whose inner chunks can be fetched alone.
  const ShardFormat* shards() const;
  /// The unit of fetching and decoding.
  const ChunkFormat& chunks() const { return shards() != nullptr ? shards()->inner : stored; }

  /// The key of the stored object at this place in the grid, relative to the array.
  std::string KeyOf(const Shape& coordinates) const;
};

/// Parses a ".zarray" with its ".zattrs" (or null), or an array's "zarr.json". Fails with
/// DataError, naming whatever it does not know. `provider` may be empty.
Result<ArrayMetadata> ParseArray(const Json& document, const Json& v2_attributes,
                                 const CodecProvider& provider, const Limits& limits);

}  // namespace feedrail::internal::zarr
