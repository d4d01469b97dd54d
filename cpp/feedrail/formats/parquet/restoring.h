#pragma once

// From the values that a file stores to those that its writer meant.

#include "feedrail/formats/parquet/footer.h"

namespace feedrail::internal::pq {

/// Whether Restore can change anything in that one of the footer's stored fields.
bool NeedsRestoring(const Footer& footer, int field);

/// Converts raw INT96 values, legacy dates and foreign tensors, at any depth. It may overwrite
/// `decoded`. The result is yet to be cast to `wanted`, which guides the choices that there are:
/// the unit of a time, and a tensor or the list that it is stored as.
Result<ArrayPtr> Restore(const ArrayPtr& decoded, const Footer& footer, int field,
                         const TypePtr& wanted);

}  // namespace feedrail::internal::pq
