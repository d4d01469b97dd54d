#include "feedrail/storage/listing.h"

#include <arrow/filesystem/filesystem.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <tuple>

#include "feedrail/core/parallel.h"
#include "feedrail/storage/local_tree.h"
#include "feedrail/storage/tables.h"

namespace feedrail::internal {
namespace {

using arrow::fs::FileInfo;
using Names = std::span<const std::string>;

constexpr int kListingThreads = 16;

std::vector<std::string> SplitPath(const std::string& path) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < path.size();) {
    const size_t end = std::min(path.find('/', start), path.size());
    if (end > start) parts.push_back(path.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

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
bool Matches(Names pattern, Names names, Role role, bool starts_with_class = false) {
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

bool IsMarker(const std::string& name) {
  return name.starts_with(kPublishingMarker) || name.starts_with(kWritingMarker);
}

Result<std::vector<TreeEntry>> ListRemoteTree(const Storage& storage, const std::string& folder,
                                              const TreeFilter& filter, bool is_likely_flat) {
  arrow::fs::FileSelector selector;
  selector.base_dir = folder;
  selector.recursive = !is_likely_flat;
  selector.allow_not_found = true;
  ARROW_ASSIGN_OR_RAISE(const auto filesystem, storage.filesystem());
  ARROW_ASSIGN_OR_RAISE(const auto listed, filesystem->GetFileInfo(selector));
  const size_t prefix = folder.size() + (folder.ends_with('/') ? 0 : 1);
  std::vector<TreeEntry> entries;
  for (const FileInfo& info : listed) {
    if (info.path().size() <= prefix) continue;
    const std::vector<std::string> names = SplitPath(info.path().substr(prefix));
    if (names.empty()) continue;
    if (info.IsFile() && filter.takes(names)) entries.push_back({info.path(), info.size()});
    if (is_likely_flat && info.IsDirectory() && filter.enters(names)) {
      return ListRemoteTree(storage, folder, filter, false);
    }
  }
  return entries;
}

/// `is_likely_flat` spares listing a whole bucket for a few files at its top.
Result<std::vector<TreeEntry>> ListTree(const Storage& storage, const std::string& folder,
                                        const TreeFilter& filter, bool is_likely_flat) {
  auto listed = storage.remote() ? ListRemoteTree(storage, folder, filter, is_likely_flat)
                                 : ListLocalTree(folder, filter);
  ARROW_RETURN_NOT_OK(storage.Explain(listed.status(), folder));
  return listed;
}

struct Found {
  std::vector<FileEntry> files;  ///< Sorted.
  std::vector<FileInfo> markers;
  std::vector<TreeEntry>
      links;  ///< The broken ones, which are among `files`, and those to folders.
  std::set<TableFolder> tables;  ///< Those that the walk came past.

  /// A table that holds some of the files, or null. Those of its log count only `with_logs`.
  const TableFolder* FindTable(bool with_logs) const {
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

  void HideUnfinished() {
    for (const FileInfo& marker : markers) {
      if (!marker.base_name().starts_with(kWritingMarker)) continue;
      const std::string token = marker.base_name().substr(kWritingMarker.size());
      std::erase_if(files, [&](const FileEntry& file) {
        return !token.empty() && file.relative_path.find(token) != std::string::npos;
      });
    }
  }
};

/// The files below `folder` whose relative path matches `pattern`.
Result<Found> Walk(const Storage& storage, const std::string& folder, Names pattern,
                   ListOptions options = {}) {
  const Role role = options.underscores ? Role::kFileOrUnderscored : Role::kFile;
  Found found;
  const auto note = [&](Names names) {
    if (auto table = TableShownBy(folder, names)) found.tables.insert(*std::move(table));
  };
  const TreeFilter filter{[&](Names names) {
                            note(names);
                            return IsMarker(names.back()) ||
                                   Matches(pattern, names, role, options.classes);
                          },
                          [&](Names names) {
                            note(names);
                            // A remote listing that reaches an Iceberg table's data shows its log
                            // unasked.
                            return Matches(pattern, names, Role::kFolderOfFiles, options.classes) ||
                                   (!storage.remote() && names.back() == kIcebergLog);
                          }};
  ARROW_ASSIGN_OR_RAISE(
      const std::vector<TreeEntry> entries,
      ListTree(storage, folder, filter, pattern.size() == 1 && pattern[0] != "**"));
  const size_t prefix = folder.size() + (folder.ends_with('/') ? 0 : 1);
  for (const TreeEntry& entry : entries) {
    if (entry.kind != TreeEntry::kFile) found.links.push_back(entry);
    if (entry.kind == TreeEntry::kLinkToFolder) continue;
    if (IsMarker(entry.path.substr(entry.path.rfind('/') + 1))) {
      found.markers.emplace_back(entry.path);
    } else {
      found.files.push_back({entry.path, entry.size, entry.path.substr(prefix)});
    }
  }
  std::ranges::sort(found.files, {}, &FileEntry::path);
  return found;
}

/// Looks into folders around those that are named, each once however many ask. Thread-safe.
class Surroundings {
 public:
  explicit Surroundings(const Storage& storage) : storage_(storage) {}

  /// As NamesIn.
  Names operator()(const std::string& folder) {
    const std::scoped_lock lock(mutex_);
    const auto [known, is_new] = listed_.try_emplace(folder);
    const auto note = [&all = known->second](Names names) {
      if (all.empty() || all.back() != names[0]) all.push_back(names[0]);
      return false;
    };
    // A user may be allowed to list one prefix only.
    if (is_new) std::ignore = ListTree(storage_, folder, {note, note}, true);
    return known->second;
  }

  /// The table that a local folder lies in once links are followed, if they lead elsewhere.
  std::optional<TableFolder> TableBehind(const std::string& folder) {
    if (storage_.remote()) return std::nullopt;
    std::error_code error;
    const std::string real = std::filesystem::weakly_canonical(folder, error);
    return error || real == folder ? std::nullopt : TableAbove(real, std::ref(*this));
  }

  /// A partitioned write keeps its markers above the partitions' folders.
  void AddMarkers(Found& found, const std::string& folder) {
    for (FileInfo place(folder); place.base_name().find('=') != std::string::npos;) {
      place.set_path(ParentFolder(place.path()));
      if (place.path().empty()) return;
      for (const std::string& name : (*this)(place.path())) {
        if (IsMarker(name)) found.markers.emplace_back(place.path() + "/" + name);
      }
    }
  }

 private:
  const Storage& storage_;
  std::mutex mutex_;
  std::map<std::string, std::vector<std::string>> listed_;
};

/// As FileList::folders. A listing of files would not show the empty ones.
Result<std::vector<FileEntry>> ListClasses(const Storage& storage, const std::string& folder,
                                           Names pattern) {
  arrow::fs::FileSelector selector;
  selector.base_dir = folder;
  selector.allow_not_found = true;
  ARROW_ASSIGN_OR_RAISE(const auto filesystem, storage.filesystem());
  const auto listed = filesystem->GetFileInfo(selector);
  ARROW_RETURN_NOT_OK(storage.Explain(listed.status(), folder));
  std::vector<FileEntry> classes = {{folder}};
  for (const FileInfo& info : *listed) {
    const std::string name = info.base_name();
    if (info.IsDirectory() && info.path().size() > folder.size() &&
        Matches(pattern, std::span(&name, 1), Role::kFolderOfFiles, true)) {
      classes.push_back({info.path(), 0, name});
    }
  }
  return classes;
}

/// As Walk, but only what finished writes have left, and failing where rows would be wrong or
/// missing.
Result<FileList> Search(const Storage& storage, const std::string& folder, Names pattern,
                        ListOptions options, Surroundings& around) {
  ARROW_ASSIGN_OR_RAISE(Found found, Walk(storage, folder, pattern, options));
  if (!options.ignores_tables) {
    if (auto above = TableAbove(folder, std::ref(around))) found.tables.insert(*std::move(above));
    if (const TableFolder* table = found.FindTable(pattern.empty())) {
      return table->RefuseReading(storage.Show(table->path));
    }
    std::optional<TableFolder> linked = around.TableBehind(folder);
    for (const TreeEntry& link : found.links) {
      if (!linked && link.kind == TreeEntry::kLinkToFolder) linked = around.TableBehind(link.path);
    }
    if (linked) return linked->RefuseReading(storage.Show(linked->path));
  }
  for (const TreeEntry& link : found.links) {
    if (link.kind != TreeEntry::kBrokenLink) continue;
    return NotFound(storage.Show(link.path),
                    ": the link's target is missing. Restore it, remove the link, or choose the "
                    "other files with a glob.");
  }
  around.AddMarkers(found, folder);
  found.HideUnfinished();
  for (const FileInfo& marker : found.markers) {
    if (!marker.base_name().starts_with(kPublishingMarker)) continue;
    const std::string below = marker.dir_name() + "/";
    const auto first = std::ranges::lower_bound(found.files, below, {}, &FileEntry::path);
    if (first == found.files.end() || !first->path.starts_with(below)) continue;
    return DataError(storage.Show(marker.dir_name()),
                     ": a write is moving its files into this folder, or was killed while it "
                     "did, so the data may be incomplete. Write it again with "
                     "mode='overwrite', or delete ",
                     kPublishingMarker, "* to read what is there.");
  }
  FileList list{.files = std::move(found.files), .is_selection = !pattern.empty()};
  if (options.classes) {
    ARROW_ASSIGN_OR_RAISE(list.folders, ListClasses(storage, folder, pattern));
  }
  return list;
}

Result<FileList> Expand(const Storage& storage, std::string pattern, ListOptions options,
                        Surroundings& around) {
  while (pattern.size() > 1 && pattern.ends_with('/')) pattern.pop_back();
  ARROW_ASSIGN_OR_RAISE(const auto filesystem, storage.filesystem());
  auto info = filesystem->GetFileInfo(pattern);
  ARROW_RETURN_NOT_OK(storage.Explain(info.status(), pattern));
  if (info->IsFile() && info->size() < 0) {
    return Status::IOError(storage.Show(pattern),
                           ": the server does not say how long the file is, so it cannot be read "
                           "in ranges. Download it first.");
  }
  if (info->IsFile()) {
    // Without a URL's query, which changes whenever it is signed anew.
    return FileList{
        .files = {{pattern, info->size(), FileInfo(storage.Show(pattern)).base_name(), true}}};
  }
  if (info->IsDirectory()) return Search(storage, pattern, {}, options, around);

  const size_t wildcard = pattern.find_first_of("*?[");
  const size_t slash = pattern.rfind('/', wildcard);
  if (wildcard == std::string::npos || slash == std::string::npos) {
    return NotFound(storage.Show(pattern), ": no such file or folder.");
  }
  ARROW_ASSIGN_OR_RAISE(FileList list,
                        Search(storage, pattern.substr(0, std::max<size_t>(slash, 1)),
                               SplitPath(pattern.substr(slash + 1)), options, around));
  if (list.files.empty()) return NotFound(storage.Show(pattern), ": no file matches.");
  return list;
}

}  // namespace

Result<FileList> ListFiles(std::shared_ptr<const Storage> storage,
                           const std::vector<std::string>& patterns, ListOptions options) {
  std::vector<FileList> expanded(patterns.size());
  Surroundings around(*storage);
  ARROW_RETURN_NOT_OK(
      ParallelFor(std::ssize(patterns), storage->remote() ? kListingThreads : 1, [&](int64_t i) {
        return Expand(*storage, patterns[i], options, around).Value(&expanded[i]);
      }));
  FileList all{.storage = std::move(storage)};
  for (FileList& part : expanded) {
    std::ranges::move(part.files, std::back_inserter(all.files));
    std::ranges::move(part.folders, std::back_inserter(all.folders));
    all.is_selection = part.is_selection || patterns.size() > 1;
  }
  std::ranges::stable_sort(all.files, {}, &FileEntry::path);
  return all;
}

Status CheckOutsideTables(const Storage& storage, const std::string& folder, bool replaced) {
  Surroundings around(storage);
  std::optional<TableFolder> table = TableAbove(folder, std::ref(around));
  if (!table) table = TableAt(folder, std::ref(around));
  if (!table) table = around.TableBehind(folder);
  if (!table && replaced) {
    ARROW_ASSIGN_OR_RAISE(const Found found, Walk(storage, folder, {}));
    if (const TableFolder* below = found.FindTable(true)) table = *below;
  }
  return table ? table->RefuseWriting(storage.Show(table->path)) : Status();
}

Result<std::vector<FileEntry>> ListPublished(const Storage& storage, const std::string& folder) {
  ARROW_ASSIGN_OR_RAISE(Found found, Walk(storage, folder, {}));
  found.HideUnfinished();
  return std::move(found.files);
}

Result<std::vector<FileEntry>> ListRemovable(const Storage& storage, const std::string& folder) {
  ARROW_ASSIGN_OR_RAISE(Found found, Walk(storage, folder, {}));
  for (const TreeEntry& link : found.links) {
    if (link.kind != TreeEntry::kLinkToFolder) continue;
    return MakeError(ErrorKind::kExists,
                     storage.Show(link.path) +
                         " is a link to a folder, whose files mode='overwrite' would delete. "
                         "Remove the link, or name another destination.");
  }
  return std::move(found.files);
}

}  // namespace feedrail::internal
