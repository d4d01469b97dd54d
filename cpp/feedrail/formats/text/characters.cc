#include "feedrail/formats/text/characters.h"

#include <arrow/util/string.h>

#include <algorithm>

namespace feedrail::internal::text {

int64_t CountLineEnds(std::string_view text, LineEnds ends) {
  const char other = ends == LineEnds::kAny ? '\r' : '\n';
  int64_t count = 0;
  for (size_t at = 0; (at = FindAny(text, at, '\n', other)) < text.size(); ++count) {
    at += text.substr(at).starts_with("\r\n") ? 2 : 1;
  }
  return count;
}

std::string Shown(std::string_view text) {
  constexpr size_t kLongest = 60;
  size_t size = std::min(text.size(), kLongest);
  while (size < text.size() && size > kLongest - 3 && (text[size] & 0xC0) == 0x80) --size;
  const bool valid = IsUtf8(text.substr(0, size));
  std::string shown = "'";
  for (const char c : text.substr(0, size)) {
    const auto byte = static_cast<uint8_t>(c);
    if (c == '\n' || c == '\t') {
      shown += c == '\n' ? "\\n" : "\\t";
    } else if (byte < 0x20 || byte == 0x7F || (byte > 0x7F && !valid)) {
      shown += "\\x" + arrow::HexEncode(&byte, 1);
    } else {
      shown += c;
    }
  }
  return shown + (size < text.size() ? "...'" : "'");
}

}  // namespace feedrail::internal::text
