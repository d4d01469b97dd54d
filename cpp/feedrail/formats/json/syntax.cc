#include "feedrail/formats/json/syntax.h"

#include <nlohmann/json.hpp>

#include "feedrail/core/json_values.h"
#include "feedrail/formats/json/layout.h"
#include "feedrail/formats/json/scanner.h"
#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::json {
namespace {

using text::Shown;

Status MalformedRow(std::string_view row, std::string_view why) {
  return DataError(Shown(row), " is not valid JSON: ", why, ".");
}

/// For what people put around and into JSON, of which the parser sees only an odd character.
Status CheckForRemarks(std::string_view row) {
  if (row.starts_with("```")) {
    return MalformedRow(row, "it is a Markdown fence. Remove the fence's lines");
  }
  for (size_t at = 0; (at = text::FindAny(row, at, '"', '/', '#')) < row.size(); ++at) {
    if (row[at] == '"') {
      at = EndOfString(row, at + 1);
      if (at == row.size()) break;
      continue;
    }
    const std::string_view rest = row.substr(at, text::FindAny(row, at, '\n', '\r') - at);
    const bool stands_apart =
        at == 0 || std::string_view(" \t\r\n,{}[]").find(row[at - 1]) != std::string_view::npos;
    if (stands_apart && (rest[0] == '#' || rest.starts_with("//") || rest.starts_with("/*"))) {
      return MalformedRow(rest, "JSON has no comments. Remove them");
    }
  }
  return {};
}

}  // namespace

Status CheckSyntax(std::string_view row, Ceiling nesting) {
  Scanner scanner(nesting.most);
  if (scanner.Begin(row) && scanner.Skip()) return {};
  row = text::Trimmed(row);
  if (row.find('\0') != std::string_view::npos) return MalformedRow(row, "it holds a zero byte");
  ARROW_RETURN_NOT_OK(nesting.Check(JsonDepth(row), "the row"));
  ARROW_RETURN_NOT_OK(CheckForRemarks(row));
  try {
    const nlohmann::json unused = nlohmann::json::parse(WithoutBareNonFinite(row, /*quote=*/false));
  } catch (const nlohmann::json::exception& error) {
    std::string_view why = error.what();
    why = why.substr(0, why.find("; last read"));
    const size_t dash = why.find(" - ");
    why.remove_prefix(dash != std::string_view::npos ? dash + 3 : why.find("] ") + 2);
    return MalformedRow(row, why.substr(0, 100));
  }
  return DataError(Shown(row), " is not an object. Each row must be one, like {\"name\": ...}.");
}

}  // namespace feedrail::internal::json
