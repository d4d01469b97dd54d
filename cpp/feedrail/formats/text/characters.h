#pragma once

// Searching, trimming and showing text.

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "feedrail/core/strings.h"

namespace feedrail::internal::text {

/// The position of the first of these characters from `at` on, or the size of the text.
template <typename... Chars>
size_t FindAny(std::string_view text, size_t at, Chars... wanted) {
#ifdef __SSE2__
  for (; at + 16 <= text.size(); at += 16) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(text.data() + at));
    const unsigned found = _mm_movemask_epi8((_mm_cmpeq_epi8(bytes, _mm_set1_epi8(wanted)) | ...));
    if (found != 0) return at + std::countr_zero(found);
  }
#endif
  while (at < text.size() && ((text[at] != wanted) && ...)) ++at;
  return at;
}

/// What ends the lines of a file.
enum class LineEnds : uint8_t {
  kLf,   ///< LF, with the CRs before it. Any other CR is text.
  kAny,  ///< LF, CRLF or CR.
};

struct LineEnd {
  size_t end = 0;   ///< Of the line's text.
  size_t next = 0;  ///< Where the next line begins.
};

/// The end of the line that goes on at `at`; the text's end is one. Nothing if that depends on what
/// follows a text that has not `ended`.
inline std::optional<LineEnd> FindLineEnd(std::string_view text, size_t at, LineEnds ends,
                                          bool ended) {
  const size_t mark = FindAny(text, at, '\n', ends == LineEnds::kAny ? '\r' : '\n');
  size_t end = mark;
  while (end > at && text[end - 1] == '\r') --end;
  if (mark < text.size() && text[mark] == '\n') return LineEnd{end, mark + 1};
  if (mark + 1 < text.size()) return LineEnd{end, mark + (text[mark + 1] == '\n' ? 2 : 1)};
  return ended ? std::optional(LineEnd{end, text.size()}) : std::nullopt;
}

/// CRLF counts once.
int64_t CountLineEnds(std::string_view text, LineEnds ends = LineEnds::kAny);

inline bool IsDigit(char c) { return c >= '0' && c <= '9'; }

inline bool IsSpace(char c) {
  return static_cast<uint8_t>(c) <= ' ' && (c == ' ' || c == '\t' || c == '\r');
}

/// Without the spaces, tabs and CRs at either end.
inline std::string_view Trimmed(std::string_view text) {
  while (!text.empty() && IsSpace(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsSpace(text.back())) text.remove_suffix(1);
  return text;
}

/// Removes `prefix` if the text begins with it.
inline bool TakePrefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Removes the digits that the text begins with, and returns them.
inline std::string_view TakeLeadingDigits(std::string_view& text) {
  size_t count = 0;
  while (count < text.size() && IsDigit(text[count])) ++count;
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

/// The text or its beginning, in quotes and safe to print.
std::string Shown(std::string_view text);

}  // namespace feedrail::internal::text
