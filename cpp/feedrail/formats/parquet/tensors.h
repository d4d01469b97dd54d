#pragma once

// The tensor types of Ray and Hugging Face, which are lists with a shape in their field's metadata
// (see HideForeignTypes), as Arrow's own.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "feedrail/core/nesting.h"

namespace feedrail::internal::pq {

/// The field of a foreign type as it is read: as a tensor, of a fixed shape if the type has one.
/// Arrow has no tensors of strings, so those are nested lists, or values beside a shape. Any other
/// field stays as it is.
Result<FieldPtr> WithArrowTensor(const FieldPtr& field);

/// Gives `values`, which are stored as `field`, the type that WithArrowTensor gives it. Fails for
/// a row that does not have its shape. It heeds an AllocationCap.
Result<ArrayPtr> ToArrowTensors(const ArrayPtr& values, const arrow::Field& field);

/// The integers of a pickle that holds only one, or one tuple of them, as Ray 2.49 to 2.54 stored
/// shapes. Nothing for any other pickle. Nothing in it is run.
std::optional<std::vector<int64_t>> IntegersInPickle(std::string_view pickle);

}  // namespace feedrail::internal::pq
