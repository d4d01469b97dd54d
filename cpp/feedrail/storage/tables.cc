#include "feedrail/storage/tables.h"

#include <array>

#include "feedrail/storage/tree.h"

namespace feedrail::internal {
namespace {

constexpr std::string_view kDeltaLog = "_delta_log";
constexpr std::string_view kHudiLog = ".hoodie";

/// "v3.metadata.json" or "00003-<uuid>.metadata.json", which may also be compressed.
bool IsIcebergVersion(std::string_view name) {
  if (!name.ends_with(".metadata.json") && !name.ends_with(".metadata.json.gz")) return false;
  const size_t start = name.starts_with('v') ? 1 : 0;
  const size_t end = name.find_first_not_of("0123456789", start);
  return end > start && name[end] == (start == 1 ? '.' : '-');
}

std::optional<TableFolder> TableWithLog(const std::string& folder, std::string_view log,
                                        const NamesIn& names_in) {
  std::array<std::string, 2> names = {std::string(log)};
  for (const std::string& name : names_in(folder + "/" + names[0])) {
    names[1] = name;
    if (auto table = TableShownBy(folder, names)) return table;
  }
  return std::nullopt;
}

}  // namespace

Status TableFolder::RefuseReading(const std::string& shown) const {
  return DataError(shown, " belongs to ", kind,
                   " table, whose folder also holds deleted and replaced rows. Read it with the "
                   "table's own library and pass the result to from_arrow or from_generator, or "
                   "list its current files one by one if it marks no deleted rows inside them.");
}

Status TableFolder::RefuseWriting(const std::string& shown) const {
  return Status::Invalid(shown, " belongs to ", kind,
                         " table, whose log would not know of files that are added or removed. "
                         "Write with the table's own library, or name another folder.");
}

std::string ParentFolder(const std::string& path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string::npos || slash == 0 || path[slash - 1] == '/') return "";
  return path.substr(0, slash);
}

std::optional<TableFolder> TableShownBy(const std::string& folder,
                                        std::span<const std::string> names) {
  for (size_t at = 0; at < names.size(); ++at) {
    TableFolder table;
    if (names[at] == kDeltaLog) {
      table = {folder, "a Delta Lake", kDeltaLog};
    } else if (names[at] == kHudiLog || names[at].starts_with(".hoodie_partition_metadata")) {
      table = {folder, "a Hudi", kHudiLog};
    } else if (names[at] == kIcebergLog && at + 2 == names.size() &&
               IsIcebergVersion(names.back())) {
      table = {folder, "an Iceberg", kIcebergLog};
    } else {
      continue;
    }
    for (const std::string& name : names.first(at)) {
      table.path += table.path.ends_with('/') ? name : "/" + name;
    }
    return table;
  }
  return std::nullopt;
}

std::optional<TableFolder> TableAt(const std::string& folder, const NamesIn& names_in) {
  for (const std::string& name : names_in(folder)) {
    auto table = name == kIcebergLog ? TableWithLog(folder, name, names_in)
                                     : TableShownBy(folder, std::span(&name, 1));
    if (table) return table;
  }
  const std::string parent = ParentFolder(folder);
  return parent.empty() ? std::nullopt : TableWithLog(parent, LastName(folder), names_in);
}

std::optional<TableFolder> TableAbove(const std::string& folder, const NamesIn& names_in) {
  bool is_partition = true;
  for (std::string place = folder, parent; !(parent = ParentFolder(place)).empty();
       place = parent) {
    const std::string_view name = LastName(place);
    is_partition = is_partition && name.find('=') != std::string::npos;
    std::optional<TableFolder> table;
    if (is_partition) {
      table = TableAt(parent, names_in);
    } else if (name == "data") {
      table = TableWithLog(parent, kIcebergLog, names_in);
    } else if (place == folder && name.size() == 2) {  // Delta's random prefixes.
      table = TableWithLog(parent, kDeltaLog, names_in);
    }
    if (table) return table;
  }
  return std::nullopt;
}

}  // namespace feedrail::internal
