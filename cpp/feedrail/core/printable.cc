#include "feedrail/core/printable.h"

#include <arrow/util/utf8.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>

#include "feedrail/core/strings.h"

namespace feedrail::internal {
namespace {

/// C0, DEL and C1; the line and paragraph separators; the marks, overrides and isolates of bidi.
bool ActsOnDisplay(uint32_t point) {
  return point < 0x20 || (point >= 0x7F && point <= 0x9F) || point == 0x61C || point == 0x200E ||
         point == 0x200F || (point >= 0x2028 && point <= 0x202E) ||
         (point >= 0x2066 && point <= 0x2069);
}

std::string PythonEscape(uint32_t point) {
  if (point == '\t') return "\\t";
  if (point == '\n') return "\\n";
  if (point == '\r') return "\\r";
  std::array<char, 16> text{};
  std::snprintf(text.data(), text.size(), point <= 0xFF ? "\\x%02x" : "\\u%04x", point);
  return text.data();
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text[0]);
    const int ones = std::countl_one(lead);
    const std::string_view letter = text.substr(0, std::max(1, ones));
    if (!IsUtf8(letter)) {
      shown += PythonEscape(lead);
      text.remove_prefix(1);
      continue;
    }
    const uint32_t point = ones == 0 ? lead : arrow::util::UTF8ToWideString(letter)->front();
    shown += ActsOnDisplay(point) ? PythonEscape(point) : std::string(letter);
    text.remove_prefix(letter.size());
  }
  return shown;
}

Status Presented(const Status& status) {
  return status.ok() ? status : status.WithMessage(Printable(status.message()));
}

}  // namespace feedrail::internal
