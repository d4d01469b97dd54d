#pragma once

#include "feedrail/loader/padding.h"

namespace feedrail::internal {

struct FlatLists {
  NdArray values;
  NdArray offsets;  ///< int64, from 0, with one more than there are rows.
};

/// For parts as PadColumn takes them, that are lists of varying length. A null list counts as
/// empty.
Result<FlatLists> FlattenColumn(const std::string& name, std::span<const ColumnPart> parts,
                                std::optional<NumberType> type);

}  // namespace feedrail::internal
