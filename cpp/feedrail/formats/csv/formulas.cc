#include "feedrail/formats/csv/formulas.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

namespace feedrail::internal::csv {
namespace {

/// The ASCII signs, and their full-width and small forms.
constexpr std::array kFormulaSigns = {"=",      "+",      "-",      "@",      "\uFF1D", "\uFF0B",
                                      "\uFF0D", "\uFF20", "\uFE66", "\uFE62", "\uFE63", "\uFE6B"};

/// Takes a space, a control character or a quote, any of which an import may drop.
bool TakeUnseen(std::string_view& text) {
  if (text.empty()) return false;
  size_t size = static_cast<uint8_t>(text[0]) <= ' ' || text[0] == '"' || text[0] == '\x7F' ? 1 : 0;
  for (const auto& [first, last] :
       {std::pair<std::string_view, std::string_view>{"\xC2\x80", "\u00A0"},
        {"\u1680", "\u1680"},
        {"\u2000", "\u200F"},
        {"\xE2\x80\xA8", "\u202F"},
        {"\u205F", "\u206F"},
        {"\u3000", "\u3000"},
        {"\uFEFF", "\uFEFF"}}) {
    const std::string_view letter = text.substr(0, first.size());
    if (letter >= first && letter <= last) size = letter.size();
  }
  text.remove_prefix(size);
  return size > 0;
}

}  // namespace

std::string WithoutFormulas(std::string_view text, char delimiter) {
  std::string safe;
  size_t seen = 0;  // Of the next character that is not unseen.
  for (size_t at = 0; at < text.size(); ++at) {
    const char before = at > 0 ? text[at - 1] : '\n';
    const bool begins_cell =
        before != delimiter && std::string_view(",;|\t\r\n").find(before) != std::string_view::npos;
    if (begins_cell && !(before == '\r' && text[at] == '\n')) {
      std::string_view rest = text.substr(std::max(seen, at));
      while (TakeUnseen(rest)) {
      }
      seen = text.size() - rest.size();
      const bool leads =
          at == 0 && (text[0] == '\t' || text[0] == '\r' || text.starts_with("sep="));
      if (leads || std::ranges::any_of(kFormulaSigns,
                                       [&](const char* sign) { return rest.starts_with(sign); })) {
        safe += '\'';
      }
    }
    safe += text[at];
  }
  return safe;
}

}  // namespace feedrail::internal::csv
