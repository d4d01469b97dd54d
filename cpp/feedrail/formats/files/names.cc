#include "feedrail/formats/files/names.h"

#include <arrow/util/utf8.h>

#include <algorithm>
#include <unordered_set>

#include "feedrail/core/utf8.h"

namespace feedrail::internal {

std::shared_ptr<const FileList> FileFilter::Apply(std::shared_ptr<const FileList> files) const {
  const std::unordered_set<std::string_view> given(named.begin(), named.end());
  auto kept = std::make_shared<FileList>(FileList{.storage = files->storage});
  bool any_ending = false;
  for (const FileEntry& file : files->files) {
    const std::string name = Lowered(file.relative_path);
    const bool matches =
        std::ranges::any_of(endings, [&](const std::string& end) { return name.ends_with(end); });
    any_ending = any_ending || matches;
    if (matches || given.contains(file.relative_path)) kept->files.push_back(file);
  }
  if (!any_ending || kept->files.size() == files->files.size()) return files;
  return kept;
}

std::string Lowered(std::string_view ascii) {
  std::string lower(ascii);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

bool IsUtf8(std::string_view text) {
  arrow::util::InitializeUTF8();
  return arrow::util::ValidateUTF8(text);
}

std::string FromLatin1(std::string_view text) {
  std::string wide;
  for (const char c : text) {
    EncodeUtf8(static_cast<uint8_t>(c), [&](char byte) { wide += byte; });
  }
  return wide;
}

std::string AsUtf8(std::string_view name) {
  return IsUtf8(name) ? std::string(name) : FromLatin1(name);
}

std::string Quoted(const std::vector<std::string>& names) {
  constexpr size_t kMost = 20;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMost); ++i) {
    text += (i > 0 ? ", '" : "'") + names[i] + "'";
  }
  return names.size() > kMost ? text + ", ..." : text;
}

}  // namespace feedrail::internal
