#pragma once

// What Arrow's types cannot say about a value is kept in its field's metadata, at any depth. Other
// programs see the plain types. python/feedrail/_conversion/kinds.py has the same names.

#include <string>
#include <string_view>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// What the value was in Python. "array": rows get it as one, and a batch stacks those that agree.
/// "tuple" or "list": the items of a list or the fields of a struct, each batched by itself.
/// "shape": the second field of a tensor of any rank; see core/tensors.h.
constexpr std::string_view kValueMark = "feedrail:value";

/// The name of a float type that Arrow lacks, such as "bfloat16", whose values these are.
constexpr std::string_view kDtypeMark = "feedrail:dtype";

/// The type follows from the Python values of one block, so others' may have other keys or kinds.
constexpr std::string_view kInferredMark = "feedrail:inferred";

/// The type yields to any other, since there are only "nulls", or only "empty" tensors.
constexpr std::string_view kTentativeMark = "feedrail:tentative";

/// "true": a null in this field of a struct stands for a key that the dict lacks. "false": some
/// stand for None, so all of them do.
constexpr std::string_view kOptionalMark = "feedrail:optional";

/// What an image's bands mean: a mode such as "P" or "CMYK", or "light" for gray and RGB. Two
/// meanings never share a column.
constexpr std::string_view kPixelsMark = "feedrail:pixels";

/// "true": `pack` made the rows, so some may end in padding that looks like any other value.
constexpr std::string_view kPackedMark = "feedrail:packed";

/// Empty if the field has no such mark.
std::string MarkOf(const arrow::Field& field, std::string_view key);

/// An empty `value` removes the mark.
FieldPtr WithMark(const FieldPtr& field, std::string_view key, const std::string& value);

inline bool IsMarkedArray(const arrow::Field& field) {
  return MarkOf(field, kValueMark) == "array";
}

}  // namespace feedrail::internal
