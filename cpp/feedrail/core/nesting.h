#pragma once

// Walking through nested Arrow types.

#include <arrow/type_fwd.h>

#include <functional>
#include <string>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// The type itself, unless it is an extension.
TypePtr StorageOf(const TypePtr& type);

/// The same kind of list, map or struct, with other children.
TypePtr WithChildren(const TypePtr& type, const arrow::FieldVector& children);

/// `path` has the names of the column and of the struct fields on the way, joined by dots. Lists
/// add nothing to it, since each writer has its own name for their items.
using FieldVisit = std::function<FieldPtr(const std::string& path, const FieldPtr& field)>;

/// Replaces each field by what `visit` makes of it, children first and from left to right. Arrow's
/// tensors follow a change of their values' type. Any other extension type then becomes its
/// storage.
FieldPtr MapFields(const FieldPtr& column, const FieldVisit& visit);
SchemaPtr MapFields(const arrow::Schema& schema, const FieldVisit& visit);

/// Whether `test` is true of the type or of one within it.
bool AnyType(const TypePtr& type, const std::function<bool(const arrow::DataType&)>& test);

/// A FieldVisit that gives each dictionary indices of at least 32 bits.
FieldPtr WithWideIndices(const std::string& path, const FieldPtr& field);

}  // namespace feedrail::internal
