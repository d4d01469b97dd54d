#pragma once

// The one rule by which types widen: between the values of a block, between blocks, and between
// datasets. Casting::kWiden takes values to the result.

#include "feedrail/core/batches.h"
#include "feedrail/core/marks.h"

namespace feedrail::internal {

/// The field that holds the values of both, with the name and the other metadata of the first.
/// Null if there is none: text and numbers, dates and times, naive and zoned times never mix.
FieldPtr CommonField(const FieldPtr& first, const FieldPtr& second);

/// Whether both hold images, whose bands mean different things.
bool PixelsDiffer(const arrow::Field& first, const arrow::Field& second);

/// A type for a message that sets it beside `other`, with its parameters where the two print alike.
std::string ShownBeside(const arrow::DataType& type, const arrow::DataType& other);

}  // namespace feedrail::internal
