#include "feedrail/storage/walk.h"

#include <arrow/util/string.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <utility>

#include "feedrail/storage/tree.h"
#include "feedrail/storage/write_records.h"

namespace feedrail::internal {
namespace {

using NameSpan = std::span<const std::string>;

/// Job markers, checksum sidecars and temporary folders. "_key=value" is a partition folder.
bool IsHidden(const std::string& name) {
  return name.starts_with('.') || (name.starts_with('_') && name.find('=') == std::string::npos) ||
         name.ends_with("_$folder$");
}

bool MayBeDataDespiteUnderscore(const std::string& file) {
  return file.starts_with('_') && file.find('.') != std::string::npos && !file.ends_with(".crc") &&
         !file.starts_with("_feedrail");
}

bool MayBeClassDespiteUnderscore(const std::string& folder) {
  return folder.starts_with('_') && !folder.starts_with("_feedrail") && folder != "_temporary" &&
         folder != "__MACOSX" && folder != "__pycache__";
}

/// What a path is to be matched as.
enum class Role : uint8_t { kFile, kFileOrUnderscored, kFolderOfFiles };

/// With `starts_with_class`, the first name is a class if it is a folder's.
bool Matches(NameSpan pattern, NameSpan names, Role role, bool starts_with_class = false) {
  if (names.empty()) {
    return role == Role::kFolderOfFiles ||
           std::ranges::all_of(pattern, [](const std::string& part) { return part == "**"; });
  }
  const bool is_file = names.size() == 1 && role != Role::kFolderOfFiles;
  const bool hidden =
      IsHidden(names[0]) &&
      !(is_file ? role == Role::kFileOrUnderscored && MayBeDataDespiteUnderscore(names[0])
                : starts_with_class && MayBeClassDespiteUnderscore(names[0]));
  // The pattern has named a folder, whose contents count.
  if (pattern.empty()) return !hidden && Matches(pattern, names.subspan(1), role);
  if (pattern[0] == "**") {
    return Matches(pattern.subspan(1), names, role, starts_with_class) ||
           (!hidden && Matches(pattern, names.subspan(1), role));
  }
  if (hidden && pattern[0][0] != names[0][0]) return false;
  return fnmatch(pattern[0].c_str(), names[0].c_str(), FNM_NOESCAPE) == 0 &&
         Matches(pattern.subspan(1), names.subspan(1), role);
}

}  // namespace

const TableFolder* Found::FindTable(bool with_logs) const {
  for (const TableFolder& table : tables) {
    const std::string below = table.path + "/";
    const std::string log = below + std::string(table.log) + "/";
    for (auto file = std::ranges::lower_bound(files, below, {}, &FileEntry::path);
         file != files.end() && file->path.starts_with(below); ++file) {
      if (with_logs || !file->path.starts_with(log)) return &table;
    }
  }
  return nullptr;
}

Result<Found> Walk(const Transfer& transfer, const std::string& folder, Pattern pattern,
                   ListOptions options) {
  const Role role = options.underscores ? Role::kFileOrUnderscored : Role::kFile;
  const std::string below = folder.substr(0, PrefixLength(folder) - 1) + "/";
  Found found;
  const auto note = [&](NameSpan names) {
    if (auto table = TableShownBy(folder, names)) found.tables.insert(*std::move(table));
  };
  const auto takes = [&](NameSpan names) {
    note(names);
    if (!IsWriteRecord(names.back())) return Matches(pattern, names, role, options.classes);
    if (!transfer.storage().is_disk()) return true;
    // By its name alone, as one that is gone when it is looked at must still count.
    found.records.push_back(
        below + arrow::internal::JoinStrings(std::vector(names.begin(), names.end()), "/"));
    return false;
  };
  const auto enters = [&](NameSpan names) {
    note(names);
    if (names.size() == 1 && IsWriteRecord(names[0])) found.records.push_back(below + names[0]);
    // An object store's listing that reaches an Iceberg table's data shows its log unasked.
    return Matches(pattern, names, Role::kFolderOfFiles, options.classes) ||
           (transfer.storage().has_folders() && names.back() == kIcebergLog);
  };
  ARROW_ASSIGN_OR_RAISE(
      std::vector<TreeEntry> entries,
      ListTree(transfer, folder, {takes, enters}, pattern.size() == 1 && pattern[0] != "**"));
  for (TreeEntry& entry : entries) {
    if (entry.kind != TreeEntry::kFile) found.links.push_back(entry);
    if (entry.kind == TreeEntry::kLinkToFolder) continue;
    if (IsWriteRecord(LastName(entry.path))) {
      found.records.push_back(std::move(entry.path));
    } else {
      found.files.push_back({entry.path, entry.size, entry.path.substr(below.size()), false,
                             std::move(entry.version)});
    }
  }
  std::ranges::sort(found.files, {}, &FileEntry::path);
  return found;
}

bool IsClassFolder(const std::string& name, Pattern pattern) {
  return Matches(pattern, std::span(&name, 1), Role::kFolderOfFiles, true);
}

/// Needs the mutex. The first look at a folder is kept for good.
const std::vector<std::string>& Surroundings::LookInto(const std::string& folder, Nanos since) {
  Look& first = first_[folder];
  Look& look = first.time == 0 || first.time >= since ? first : latest_[folder];
  if ((look.time != 0 && look.time >= since) || !failure_.ok()) return look.names;
  look = {.time = Now()};
  const auto note = [&all = look.names](NameSpan names) {
    if (all.empty() || all.back() != names[0]) all.push_back(names[0]);
    return false;
  };
  // A user may be allowed to list one prefix only, and a web server may show no other folder.
  const Status listed = ListTree(transfer_, folder, {note, note}, true).status();
  const bool is_excused = IsWebAddress(folder) ? !IsTransient(listed) : IsForbidden(listed);
  if (!is_excused) failure_ = listed;
  return look.names;
}

NameSpan Surroundings::operator()(const std::string& folder) {
  const std::scoped_lock lock(mutex_);
  return LookInto(folder, 0);
}

Status Surroundings::Check() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

std::optional<TableFolder> Surroundings::TableBehind(const std::string& folder) {
  if (!transfer_.storage().is_disk()) return std::nullopt;
  std::error_code error;
  const std::string real = std::filesystem::weakly_canonical(folder, error);
  return error || real == folder ? std::nullopt : TableAbove(real, std::ref(*this));
}

std::vector<std::string> Surroundings::RecordsAbove(const std::string& folder, Nanos since) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> records;
  for (std::string place = folder; LastName(place).find('=') != std::string::npos;) {
    place = ParentFolder(place);
    if (place.empty()) break;
    for (const std::string& name : LookInto(place, since)) {
      if (IsWriteRecord(name)) records.push_back(std::string(place).append("/").append(name));
    }
  }
  return records;
}

}  // namespace feedrail::internal
