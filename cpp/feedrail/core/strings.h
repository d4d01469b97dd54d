#pragma once

// What arrow/util/string.h and utf8.h lack. Arrow's case functions follow the process's locale, in
// which "GIF" need not be "gif", and its UTF-8 encoder allocates on each call.

#include <arrow/util/string.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

namespace feedrail::internal {

bool IsUtf8(std::string_view text);

/// Calls `put` with each byte of a Unicode character's UTF-8.
template <typename Put>
void EncodeUtf8(uint32_t point, const Put& put) {
  const int more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  const uint32_t lead = more == 0 ? 0 : 0xFF80U >> more;
  put(static_cast<char>(lead | point >> (6 * more)));
  for (int i = more - 1; i >= 0; --i) put(static_cast<char>(0x80 | (point >> (6 * i) & 0x3F)));
}

/// Changes ASCII letters only.
std::string Lowered(std::string_view text);

/// `lower` is in lower case.
bool EqualsInAnyCase(std::string_view text, std::string_view lower);

/// Without any of the characters in `blanks` at either end.
std::string_view Stripped(std::string_view text, std::string_view blanks = " \t\r\n");

/// The items as `show` gives them, with commas between. Only the first `most`, and then `more`.
template <typename Items, typename Show>
std::string Listed(const Items& items, const Show& show, size_t most = SIZE_MAX,
                   const std::string& more = ", ...") {
  std::vector<std::string> shown(std::min(items.size(), most));
  std::transform(items.begin(), std::next(items.begin(), shown.size()), shown.begin(), show);
  return arrow::internal::JoinStrings(shown, ", ") + (items.size() > most ? more : "");
}

/// "'a', 'b', 'c'", or the first few of many.
std::string Quoted(const std::vector<std::string>& names);

}  // namespace feedrail::internal
