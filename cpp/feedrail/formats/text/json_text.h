#pragma once

// Pieces of JSON for the printers.

#include <string>
#include <string_view>

#include "feedrail/formats/text/printer.h"

namespace feedrail::internal::text {

/// The column that is being printed, and how.
struct Printing {
  std::string column;
  NonFinite non_finite = NonFinite::kRaise;
};

/// `word` is "NaN", "Infinity" or "-Infinity".
Status AppendNonFinite(std::string_view word, const Printing& how, std::string& out);

/// Appends a value that is JSON already, on one line. Fails with DataError if it is none.
Status AppendJsonValue(std::string_view json, const Printing& how, std::string& out);

}  // namespace feedrail::internal::text
