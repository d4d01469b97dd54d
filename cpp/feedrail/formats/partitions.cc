#include "feedrail/formats/partitions.h"

#include <arrow/scalar.h>
#include <arrow/type.h>
#include <arrow/util/string.h>
#include <arrow/util/uri.h>

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>

#include "feedrail/core/strings.h"

namespace feedrail::internal {
namespace {

constexpr std::string_view kNullValue = "__HIVE_DEFAULT_PARTITION__";
constexpr size_t kLongestName = 255;

std::string TextMark(size_t height) { return "-text" + std::to_string(height); }

bool IsMarkedAsText(std::string_view file, size_t height) {
  const std::string stem = std::string(file.substr(0, file.find('.'))) + "-";
  return stem.starts_with("part-") && stem.find(TextMark(height) + "-") != std::string::npos;
}

/// Arrow's escaping ends at a NUL.
std::string EscapeFolderText(std::string_view text) {
  std::vector<std::string> pieces;
  for (const std::string_view piece : arrow::internal::SplitString(text, '\0')) {
    pieces.push_back(arrow::util::UriEscape(piece));
  }
  return arrow::internal::JoinStrings(pieces, "%00");
}

/// The types that folders are read as, in the order in which they are tried.
arrow::DataTypeVector PlainTypes() {
  return {arrow::int64(), arrow::uint64(), arrow::boolean(), arrow::date32()};
}

/// Null unless the text is how a value of the type is written.
std::shared_ptr<arrow::Scalar> PlainValue(const std::string& text,
                                          const std::shared_ptr<arrow::DataType>& type) {
  const auto value = arrow::Scalar::Parse(type, text).ValueOr(nullptr);
  // Python's writers spell booleans with a capital.
  return value && (value->ToString() == text || text == "True" || text == "False") ? value
                                                                                   : nullptr;
}

/// The length of the start that all paths share and that stands for no column.
size_t SharedFolderLength(const FileList& list) {
  std::string shared;
  for (size_t file = 0; file < list.files.size(); ++file) {
    std::string listed = list.Show(file);
    listed.resize(listed.size() - std::min(listed.size(), list.files[file].relative_path.size()));
    if (file == 0) shared = listed;
    shared.erase(std::ranges::mismatch(shared, listed).in1, shared.end());
  }
  size_t length = shared.rfind('/') + 1;
  while (length > 1) {
    const size_t start = shared.rfind('/', length - 2) + 1;
    if (shared.find('=', start) >= length) break;
    length = start;
  }
  return length;
}

/// What the folders say of one key.
struct FolderColumn {
  std::string key;
  std::vector<std::optional<std::string>> texts;  ///< By file.
  bool is_text = false;
  bool is_above = true;

  /// Empty if some text is no value of the type.
  arrow::ScalarVector ValuesAs(const std::shared_ptr<arrow::DataType>& type) const {
    const auto null = arrow::MakeNullScalar(type);
    std::unordered_map<std::string_view, std::shared_ptr<arrow::Scalar>> parsed;
    arrow::ScalarVector values;
    for (const auto& text : texts) {
      if (text && !parsed.contains(*text)) {
        parsed[*text] =
            type->id() == arrow::Type::STRING ? arrow::MakeScalar(*text) : PlainValue(*text, type);
      }
      if (!values.emplace_back(text ? parsed[*text] : null)) return {};
    }
    return values;
  }

  arrow::ScalarVector Values(bool is_declared) const {
    for (const auto& type : PlainTypes()) {
      if (is_text || (is_declared && type->id() != arrow::Type::INT64)) break;
      if (arrow::ScalarVector values = ValuesAs(type); !values.empty()) return values;
    }
    return ValuesAs(arrow::utf8());
  }
};

Result<std::vector<FolderColumn>> ReadFolderColumns(const FileList& list) {
  const size_t shared = list.is_selection ? SharedFolderLength(list) : 0;
  std::vector<FolderColumn> columns;
  for (size_t file = 0; file < list.files.size(); ++file) {
    const FileEntry& entry = list.files[file];
    const std::string path =
        list.is_selection ? list.Show(file).substr(shared) : entry.relative_path;
    const std::vector<std::string_view> names = arrow::internal::SplitString(path, '/');
    const size_t below = std::ranges::count(entry.relative_path, '/');
    for (size_t height = names.size() - 1; height > 0; --height) {
      const std::string name = NameInPath(names[names.size() - 1 - height], entry.path);
      const size_t equals = name.find('=');
      if (equals == 0 || equals == std::string::npos) continue;
      const std::string key = arrow::util::UriUnescape(name.substr(0, equals));
      std::string value = arrow::util::UriUnescape(name.substr(equals + 1));
      if (!IsUtf8(key) || !IsUtf8(value)) {
        return DataError(list.Show(file), ": the partition folder '", name,
                         "' does not spell UTF-8 text. Rename it; a percent sign is written %25.");
      }
      auto column = std::ranges::find(columns, key, &FolderColumn::key);
      if (column == columns.end()) {
        column = columns.insert(column, {key});
        column->texts.resize(list.files.size());
      }
      column->is_text = column->is_text || IsMarkedAsText(names.back(), height);
      column->is_above = column->is_above && height > below;
      column->texts[file] = value == kNullValue ? std::nullopt : std::optional(std::move(value));
    }
  }
  return columns;
}

}  // namespace

std::shared_ptr<arrow::Scalar> Partitions::Find(const std::string& key, size_t file) const {
  const auto field = std::ranges::find(fields, key, &arrow::Field::name);
  return field == fields.end() ? nullptr : values[field - fields.begin()][file];
}

Result<Partitions> ReadPartitions(const FileList& files,
                                  const std::shared_ptr<arrow::Schema>& declared) {
  ARROW_ASSIGN_OR_RAISE(const std::vector<FolderColumn> columns, ReadFolderColumns(files));
  Partitions partitions;
  for (const FolderColumn& column : columns) {
    partitions.values.push_back(column.Values(declared && declared->GetFieldByName(column.key)));
    partitions.fields.push_back(arrow::field(column.key, partitions.values.back()[0]->type));
    partitions.is_above.push_back(column.is_above);
  }
  return partitions;
}

Status PartitionName::Add(const std::string& key, const arrow::Scalar& value, size_t height) {
  const std::string text = value.is_valid ? value.ToString() : std::string(kNullValue);
  if (value.is_valid && text == kNullValue) {
    return DataError("partition column '", key, "' holds '", text, "', which stands for null.");
  }
  if (!IsUtf8(text)) return DataError("partition column '", key, "' holds text that is not UTF-8.");
  std::string name = EscapeFolderText(key) + "=" + EscapeFolderText(text);
  // Listings pass over such names.
  if (name[0] == '_' || name[0] == '.') name.replace(0, 1, name[0] == '_' ? "%5F" : "%2E");
  if (name.size() > kLongestName) {
    return DataError("partition column '", key, "' holds a value of ", text.size(),
                     " bytes, too long for a folder's name. Partition by another column.");
  }
  const bool is_string = value.type->id() == arrow::Type::STRING;
  const bool looks_typed = std::ranges::any_of(
      PlainTypes(), [&](const auto& type) { return PlainValue(text, type) != nullptr; });
  if (value.is_valid && !is_string && !looks_typed) {
    return DataError("partition column '", key, "' holds ", text,
                     ", which would not read back as a date. Cast the column to integers.");
  }
  if (is_string && looks_typed) marks += TextMark(height);
  folder += name + "/";
  return {};
}

}  // namespace feedrail::internal
