#pragma once

// Names come from files and from users, and may hold anything. The engine keeps them as they are,
// and escapes text where it leaves for a person: in errors, warnings, plans and statistics.
// So a message is one line, and a line break in it counts as part of a name.

#include <string>
#include <string_view>

#include "feedrail/core/status.h"

namespace feedrail::internal {

/// One line of valid UTF-8. Control characters, those that reorder or break a line, and bytes that
/// are not UTF-8 are spelled as in Python: \n, \x1b, \u202e. Doing it twice changes nothing more.
std::string Printable(std::string_view text);

/// The same outcome, with a printable message if it is a failure.
Status Presented(const Status& status);

template <typename T>
Result<T> Presented(Result<T> result) {
  if (result.ok()) return result;
  return Presented(result.status());
}

}  // namespace feedrail::internal
