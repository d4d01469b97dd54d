#include "feedrail/core/strings.h"

#include <arrow/util/utf8.h>

namespace feedrail::internal {
namespace {

char LowerLetter(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

}  // namespace

bool IsUtf8(std::string_view text) {
  [[maybe_unused]] static const bool initialised = (arrow::util::InitializeUTF8(), true);
  return arrow::util::ValidateUTF8(text);
}

std::string Lowered(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = LowerLetter(c);
  return lower;
}

bool EqualsInAnyCase(std::string_view text, std::string_view lower) {
  return std::ranges::equal(text, lower, [](char a, char b) { return LowerLetter(a) == b; });
}

std::string_view Stripped(std::string_view text, std::string_view blanks) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string Quoted(const std::vector<std::string>& names) {
  return Listed(names, [](const std::string& name) { return "'" + name + "'"; }, 20);
}

}  // namespace feedrail::internal
