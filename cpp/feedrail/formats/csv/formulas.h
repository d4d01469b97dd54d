#pragma once

#include <string>
#include <string_view>

namespace feedrail::internal::csv {

/// The text of a cell that will stand in quotes, with an apostrophe wherever a spreadsheet could
/// begin a formula: at its start, and after each line break and each usual delimiter but the
/// file's. A spreadsheet that splits at another one does not see where the quotes begin.
std::string WithoutFormulas(std::string_view text, char delimiter);

}  // namespace feedrail::internal::csv
