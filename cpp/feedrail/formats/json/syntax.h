#pragma once

#include <string_view>

#include "feedrail/core/limits.h"

namespace feedrail::internal::json {

/// A DataError that says why the Scanner refuses a row, if it does. Slow.
Status CheckSyntax(std::string_view row, Ceiling nesting);

}  // namespace feedrail::internal::json
