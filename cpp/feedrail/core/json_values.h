#pragma once

// Values whose keys or kinds vary from row to row are kept as their JSON text, in Arrow's
// `arrow.json` type.

#include <string>
#include <string_view>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

bool IsJson(const arrow::DataType& type);

/// Whether each value of the field reads back from JSON as the same Python value.
bool FitsJson(const arrow::Field& field);

/// The text of each value, for a type that fits JSON. A null stays null.
Result<ArrayPtr> ToJsonText(const arrow::Array& array);

/// Appends `text` in quotes, with the escapes that JSON requires.
void AppendJsonString(std::string_view text, std::string& out);

/// JSON text without the bare NaN, Infinity and -Infinity that Python writes and parsers refuse:
/// each is put in quotes, or becomes null.
std::string WithoutBareNonFinite(std::string_view json, bool quote);

}  // namespace feedrail::internal
