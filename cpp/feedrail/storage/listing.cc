#include "feedrail/storage/listing.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "feedrail/core/parallel.h"
#include "feedrail/storage/published.h"
#include "feedrail/storage/session.h"
#include "feedrail/storage/tree.h"

namespace feedrail::internal {
namespace {

constexpr int kListingThreads = 16;

Status BrokenLink(const Storage& storage, const std::string& path) {
  return NotFound(storage.Show(path),
                  ": the link's target is missing. Restore it, remove the link, or choose the "
                  "other files with a glob.");
}

Status Unmeasured(const Storage& storage, const std::string& path) {
  return Status::IOError(storage.Show(path),
                         ": the server does not say how long the file is, so it cannot be read "
                         "in ranges. Download it first.");
}

/// An index page gives only names.
Status StatListedFiles(const Transfer& transfer, std::vector<FileEntry>& files) {
  if (std::ranges::none_of(files, [](const FileEntry& file) { return file.size < 0; })) return {};
  return ParallelFor(std::ssize(files), kListingThreads, [&](int64_t i) -> Status {
    FileEntry& file = files[i];
    if (file.size >= 0) return {};
    Result<ObjectInfo> info = transfer.Stat(file.path);
    if (IsNotFound(info.status())) return BrokenLink(transfer.storage(), file.path);
    ARROW_RETURN_NOT_OK(info.status());
    if (info->is_folder) {
      return Status::IOError(transfer.storage().Show(file.path), " is a folder, but the link to ",
                             "it ends in no slash. Name it, or the files, in a list.");
    }
    file.size = info->size;
    file.version = std::move(info->version);
    return file.size < 0 ? Unmeasured(transfer.storage(), file.path) : Status();
  });
}

/// As FileList::folders. A listing of files would not show the empty ones.
Result<std::vector<FileEntry>> ListClasses(const Transfer& transfer, const std::string& folder,
                                           Pattern pattern) {
  std::vector<FileEntry> classes = {{folder}};
  Result<Listing> listing = transfer.List(folder, false);
  if (IsNotFound(listing.status())) return classes;
  ARROW_RETURN_NOT_OK(listing.status());
  for (const auto& [path, info] : listing->entries) {
    if (!info.is_folder || path.size() <= PrefixLength(folder)) continue;
    const std::string name = path.substr(PrefixLength(folder));
    if (IsClassFolder(NameInPath(name, path), pattern)) classes.push_back({path, 0, name});
  }
  return classes;
}

Status CheckReadable(const Storage& storage, const std::string& folder, Found& found,
                     bool is_whole_folder, Surroundings& around) {
  if (auto above = TableAbove(folder, std::ref(around))) found.tables.insert(*std::move(above));
  if (const TableFolder* table = found.FindTable(is_whole_folder)) {
    return table->RefuseReading(storage.Show(table->path));
  }
  std::optional<TableFolder> linked = around.TableBehind(folder);
  for (const TreeEntry& link : found.links) {
    if (!linked && link.kind == TreeEntry::kLinkToFolder) linked = around.TableBehind(link.path);
  }
  return linked ? linked->RefuseReading(storage.Show(linked->path)) : around.Check();
}

/// As WalkPublished, but failing where rows would be wrong or missing.
Result<FileList> Search(const Transfer& transfer, const std::string& folder, Pattern pattern,
                        ListOptions options, Surroundings& around) {
  const Storage& storage = transfer.storage();
  ARROW_ASSIGN_OR_RAISE(Found found, WalkPublished(transfer, folder, around, pattern, options));
  if (!options.ignores_tables) {
    ARROW_RETURN_NOT_OK(CheckReadable(storage, folder, found, pattern.empty(), around));
  }
  for (const TreeEntry& link : found.links) {
    if (link.kind == TreeEntry::kBrokenLink) return BrokenLink(storage, link.path);
  }
  ARROW_RETURN_NOT_OK(StatListedFiles(transfer, found.files));
  FileList list{.files = std::move(found.files), .is_selection = !pattern.empty()};
  if (options.classes) {
    ARROW_ASSIGN_OR_RAISE(list.folders, ListClasses(transfer, folder, pattern));
  }
  return list;
}

/// As Inspect, in a store where a path may be an object's key, a prefix of others, or both.
Result<ObjectInfo> InspectKey(const Transfer& transfer, const std::string& path) {
  Result<ObjectInfo> key = transfer.Stat(path);
  if (key.ok()) {
    const bool is_plainly_a_file = key->size > 0 && LastName(path).find('.') != std::string::npos;
    if (key->is_folder || is_plainly_a_file) return key;
  } else if (!IsNotFound(key.status()) && !IsForbidden(key.status())) {
    return key;
  }
  const Result<bool> has_entries = transfer.HasEntries(path);
  if (IsForbidden(has_entries.status()) || IsNotFound(has_entries.status())) return key;
  ARROW_RETURN_NOT_OK(has_entries.status());
  if (!*has_entries) return key;
  // Some tools mark a folder by an empty object.
  if (!key.ok() || key->size == 0) return ObjectInfo{.is_folder = true};
  return Status::Invalid(transfer.storage().Show(path), " is both an object and a folder. End ",
                         "the path with a slash to mean the folder, or rename the object.");
}

/// What is at a path. NotFound if nothing is, and Forbidden if that cannot be told.
Result<ObjectInfo> StatPath(const Transfer& transfer, const std::string& path, bool ends_in_slash) {
  if (transfer.storage().has_folders()) {
    // Not every web server leads from a folder's name to its index page.
    const bool is_page = ends_in_slash && IsWebAddress(path);
    return transfer.Stat(is_page ? path + "/" : path);
  }
  const bool is_bucket = path.find('/') == std::string::npos;
  if (!ends_in_slash && !is_bucket) return InspectKey(transfer, path);
  // A policy may allow the keys below a prefix and nothing else, so its own key is not asked for.
  const Result<bool> has_entries = transfer.HasEntries(path);
  if (!IsNotFound(has_entries.status())) ARROW_RETURN_NOT_OK(has_entries.status());
  if (is_bucket || has_entries.ValueOr(false)) return ObjectInfo{.is_folder = true};
  return NotFound("no such file.");
}

/// The order that a web server's files have on a disk.
void SortUnescaped(std::vector<FileEntry>& files) {
  std::multimap<std::string, FileEntry> sorted;
  for (FileEntry& file : files) {
    std::string name = NameInPath(file.path, file.path);
    sorted.emplace(std::move(name), std::move(file));
  }
  files.clear();
  for (auto& [name, file] : sorted) files.push_back(std::move(file));
}

Result<FileList> Expand(const Transfer& transfer, std::string pattern, ListOptions options,
                        Surroundings& around) {
  const Storage& storage = transfer.storage();
  const bool ends_in_slash = pattern.ends_with('/');
  while (pattern.size() > 1 && pattern.ends_with('/')) pattern.pop_back();
  const size_t wildcard = pattern.find_first_of("*?[");
  const size_t slash = pattern.rfind('/', wildcard);
  const bool is_signed =
      IsWebAddress(pattern) && pattern.find('=', pattern.find('?')) != pattern.npos;
  const bool is_glob = wildcard != pattern.npos && slash != pattern.npos && !is_signed;

  Result<ObjectInfo> info = StatPath(transfer, pattern, ends_in_slash);
  if (info.ok() && info->is_folder) return Search(transfer, pattern, {}, options, around);
  if (info.ok()) {
    if (info->size < 0) return Unmeasured(storage, pattern);
    // Without a URL's query, which changes whenever it is signed anew.
    return FileList{.files = {{pattern, info->size, std::string(LastName(storage.Show(pattern))),
                               true, std::move(info->version)}}};
  }
  if (FailureOf(info.status()) == StoreFailure::kNoBucket) return NotFound(info.status().message());
  if (!IsNotFound(info.status()) && !(is_glob && IsForbidden(info.status()))) return info.status();
  if (!is_glob) return NotFound(storage.Show(pattern), ": no such file or folder.");

  std::vector<std::string> names = SplitPath(pattern.substr(slash + 1));
  for (std::string& name : names) name = NameInPath(name, pattern);
  ARROW_ASSIGN_OR_RAISE(
      FileList list,
      Search(transfer, pattern.substr(0, std::max<size_t>(slash, 1)), names, options, around));
  if (list.files.empty()) return NotFound(storage.Show(pattern), ": no file matches.");
  return list;
}

}  // namespace

Result<FileList> ListFiles(std::shared_ptr<const Storage> storage,
                           const std::vector<std::string>& patterns, ListOptions options,
                           const Cancellation& cancellation) {
  const ScopedSession session({}, cancellation);
  const Transfer transfer(storage, NewMeter(session.get()));
  std::vector<FileList> expanded(patterns.size());
  Surroundings around(transfer);
  ARROW_RETURN_NOT_OK(
      ParallelFor(std::ssize(patterns), storage->remote() ? kListingThreads : 1, [&](int64_t i) {
        return Expand(transfer, patterns[i], options, around).Value(&expanded[i]);
      }));
  FileList all{.storage = std::move(storage)};
  for (FileList& part : expanded) {
    std::ranges::move(part.files, std::back_inserter(all.files));
    std::ranges::move(part.folders, std::back_inserter(all.folders));
    all.is_selection = part.is_selection || patterns.size() > 1;
  }
  if (!patterns.empty() && IsWebAddress(patterns[0])) {
    SortUnescaped(all.files);
  } else {
    std::ranges::stable_sort(all.files, {}, &FileEntry::path);
  }
  return all;
}

Result<PathKind> KindAt(const Transfer& transfer, const std::string& path) {
  const bool ends_in_slash = path.size() > 1 && path.ends_with('/');
  const Result<ObjectInfo> info =
      StatPath(transfer, path.substr(0, path.size() - (ends_in_slash ? 1 : 0)), ends_in_slash);
  // A policy for one prefix forbids the folder's own name. Any other refusal shows again.
  const bool is_unseen = IsForbidden(info.status()) && !transfer.storage().has_folders();
  if (IsNotFound(info.status()) || is_unseen) return PathKind::kNothing;
  ARROW_RETURN_NOT_OK(info.status());
  return info->is_folder ? PathKind::kFolder : PathKind::kFile;
}

}  // namespace feedrail::internal
