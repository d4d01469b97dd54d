#pragma once

// The one checked cast: for widening, for declared schemas and for `cast`. At any depth, it fails
// rather than cut a fraction or a part of a time, overflow, reshape a tensor, or add or drop a
// zone.

#include "feedrail/core/batches.h"

namespace feedrail::internal {

enum class Casting : uint8_t {
  kWiden,     ///< To a type from CommonField. Text that becomes JSON is a JSON string.
  kDeclared,  ///< To a type that the user chose. A float or a decimal may round to a float type.
  kRounding,  ///< The same, and so may an integer.
};

/// The result may share buffers with `array`.
Result<ArrayPtr> CastArray(const ArrayPtr& array, const TypePtr& type,
                           Casting casting = Casting::kDeclared);

/// The same for a column, whose field may say that its lists are tensors.
Result<ArrayPtr> CastColumn(const arrow::Field& field, const ArrayPtr& array, const TypePtr& type,
                            Casting casting);

/// Picks `schema`'s columns by name and casts them. Fails with SchemaError.
Result<BatchPtr> Conform(const BatchPtr& batch, const SchemaPtr& schema,
                         Casting casting = Casting::kWiden);

}  // namespace feedrail::internal
