#include "feedrail/formats/text/json_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::text {

Status AppendNonFinite(std::string_view word, const Printing& how, std::string& out) {
  if (how.non_finite == NonFinite::kRaise) {
    return DataError(
        "column ", Shown(how.column), " holds ", word, ", which JSON cannot. Pass ",
        "non_finite=\"null\" to write null in its place, or non_finite=\"literal\" to ",
        "write it as Python does, which strict parsers refuse.");
  }
  out += how.non_finite == NonFinite::kNull ? "null" : word;
  return {};
}

Status AppendJsonValue(std::string_view json, const Printing& how, std::string& out) {
  std::string strict;  // For the parser to check.
  for (std::string_view rest = json; !rest.empty();) {
    size_t size = FindAny(rest, 0, '"', '\n', '\r', 'N', 'I', '-');
    if (size == 0 && rest[0] == '"') {
      for (size = 1; (size = FindAny(rest, size, '"', '\\')) < rest.size() && rest[size] == '\\';) {
        size = std::min(size + 2, rest.size());
      }
      ++size;
    } else if (size == 0 && (rest[0] == '\n' || rest[0] == '\r')) {
      rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
      strict += ' ';
      continue;
    } else if (size == 0) {
      const char* const word = rest[0] == 'N' ? "NaN" : rest[0] == 'I' ? "Infinity" : "-Infinity";
      if (TakePrefix(rest, word)) {
        ARROW_RETURN_NOT_OK(AppendNonFinite(word, how, out));
        strict += "null";
        continue;
      }
      size = 1;
    }
    const std::string_view piece = rest.substr(0, size);
    out += piece;
    strict += piece;
    rest.remove_prefix(piece.size());
  }
  // The parser would pass over a byte-order mark, and stop at a zero byte.
  if (!json.starts_with('\xEF') && json.find('\0') == std::string_view::npos &&
      nlohmann::json::accept(strict)) {
    return {};
  }
  return DataError("column ", Shown(how.column), " is of type arrow.json, but ", Shown(json),
                   " is not valid JSON. Cast the column to string.");
}

}  // namespace feedrail::internal::text
