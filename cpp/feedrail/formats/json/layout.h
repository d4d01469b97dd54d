#pragma once

#include <memory>
#include <string_view>

#include "feedrail/formats/text/format.h"

namespace feedrail::internal::json {

/// Tells JSON Lines, which can be cut anywhere, from an array or a sequence of objects that span
/// lines, whose rows are found by matching brackets from the start.
std::shared_ptr<const text::Layout> LayoutOf(std::string_view head, bool ended, bool must,
                                             int64_t enough_lines);

/// The position of the quote that closes the string whose content begins at `at`, of a line end
/// that comes first, or of the text's end.
size_t EndOfString(std::string_view text, size_t at);

}  // namespace feedrail::internal::json
