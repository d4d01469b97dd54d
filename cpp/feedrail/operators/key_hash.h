#pragma once

// Users' test sets depend on these hashes, so they never change.

#include <cstdint>
#include <span>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// Mixes each row's value into that row's entry of `hashes`.
///
/// Equal values have equal hashes, however they are stored: numbers of any width, sign or scale;
/// text and bytes in any layout; times in any unit; lists of any kind; structs with their fields in
/// any order; and any of these in a dictionary or an extension type. NaN counts as null, since
/// pandas turns one into the other. Fails with SchemaError for other types.
Status HashKeyColumn(const ArrayPtr& column, std::span<uint64_t> hashes);

}  // namespace feedrail::internal
