#include "feedrail/formats/ipc/listing.h"

#include <arrow/buffer.h>

#include <algorithm>
#include <map>
#include <set>

#include "feedrail/core/strings.h"
#include "feedrail/formats/zarr/json.h"
#include "feedrail/storage/session.h"
#include "feedrail/storage/transfer.h"
#include "feedrail/storage/tree.h"

namespace feedrail::internal::ipc {
namespace {

using zarr::Json;
using zarr::Member;

std::string SavedName(const FileEntry& file) { return NameInPath(LastName(file.path), file.path); }

/// With its slash.
std::string SavedFolder(const FileEntry& file) {
  return file.path.substr(0, file.path.size() - LastName(file.path).size());
}

/// What `map`, `filter` and `shuffle` leave beside a dataset: "cache-" and a fingerprint.
bool IsDatasetsCache(const FileEntry& file) {
  constexpr size_t kFingerprintEnd = 6 + 16;
  const std::string name = SavedName(file);
  return !file.is_named && name.starts_with("cache-") && name.ends_with(".arrow") &&
         name.find_first_not_of("0123456789abcdef", 6) == kFingerprintEnd;
}

Result<Json> ReadSavedJson(const Transfer& transfer, const FileEntry& file) {
  const Limits limits;
  const std::string shown = transfer.storage().Show(file.path);
  ARROW_RETURN_NOT_OK(limits.metadata_bytes.Check(file.size, shown));
  ARROW_ASSIGN_OR_RAISE(const Fetched fetched, transfer.ReadAll(file.path));
  auto document = zarr::ParseDocument(std::string_view(*fetched.bytes), limits);
  if (!document.ok()) return DataError(shown, ": ", document.status().message());
  return document;
}

Status RefuseSplits(const std::string& folder, const std::vector<std::string>& splits,
                    const std::string& example) {
  return Status::Invalid(folder, " holds the splits [", Quoted(splits),
                         "] of a Hugging Face dataset, which would be mixed. Name one, as in ",
                         example, ", or list those that are wanted.");
}

Status CheckHasOneSplit(const Transfer& transfer, const FileEntry& file) {
  ARROW_ASSIGN_OR_RAISE(const Json document, ReadSavedJson(transfer, file));
  std::vector<std::string> splits;
  for (const Json& split : Member(document, "splits")) splits.push_back(zarr::AsText(split));
  if (splits.size() < 2) return {};
  const std::string folder = transfer.storage().Show(SavedFolder(file));
  return RefuseSplits(folder, splits, folder + splits[0]);
}

/// In the library's cache, a folder has "name-train.arrow" beside "name-test-00000-of-00002.arrow".
Status CheckCachedHasOneSplit(const Transfer& transfer, const FileEntry& info,
                              const std::vector<FileEntry>& beside) {
  ARROW_ASSIGN_OR_RAISE(const Json document, ReadSavedJson(transfer, info));
  std::vector<std::string> splits;
  for (const auto& split : Member(document, "splits").items()) {
    const auto is_of_split = [&](const FileEntry& file) {
      const std::string name = SavedName(file);
      return name.ends_with("-" + split.key() + ".arrow") ||
             name.find("-" + split.key() + "-00000-of-") != name.npos;
    };
    if (std::ranges::any_of(beside, is_of_split)) splits.push_back(split.key());
  }
  if (splits.size() < 2) return {};
  const std::string folder = transfer.storage().Show(SavedFolder(info));
  return RefuseSplits(folder, splits, folder + "*-" + splits[0] + "*.arrow");
}

/// Leaves the files that the state names, in its order. Another program's state changes nothing.
Status FollowState(const Transfer& transfer, const FileEntry& state,
                   std::vector<FileEntry>& files) {
  ARROW_ASSIGN_OR_RAISE(const Json document, ReadSavedJson(transfer, state));
  const Json& named = Member(document, "_data_files");
  if (!named.is_array()) return {};
  const std::string shown = transfer.storage().Show(state.path);
  if (!Member(document, "_indices_data_files").empty()) {
    return DataError(shown, ": the dataset's rows are picked by a file of indices. Load it with ",
                     "`datasets` and save it again, which applies them.");
  }
  std::multimap<std::string, FileEntry> present;
  for (FileEntry& file : files) present.emplace(SavedName(file), file);
  files.clear();
  for (const Json& entry : named) {
    const std::string name = zarr::AsText(Member(entry, "filename"));
    const auto [first, end] = present.equal_range(name);
    if (first == end) {
      return NotFound(shown, " names the file '", name, "', which is not there. Copy it again.");
    }
    for (auto each = first; each != end; ++each) files.push_back(each->second);
  }
  return {};
}

/// `files` are those that were listed directly in one folder.
Status SortOutFolder(const Transfer& transfer, std::vector<FileEntry>& files) {
  const auto find = [&](std::string_view name) {
    return std::ranges::find_if(
        files, [&](const FileEntry& file) { return !file.is_named && SavedName(file) == name; });
  };
  if (const auto splits = find("dataset_dict.json"); splits != files.end()) {
    ARROW_RETURN_NOT_OK(CheckHasOneSplit(transfer, *splits));
  }
  if (const auto state = find("state.json"); state != files.end()) {
    return FollowState(transfer, FileEntry(*state), files);
  }
  if (const auto info = find("dataset_info.json"); info != files.end()) {
    return CheckCachedHasOneSplit(transfer, *info, files);
  }
  return {};
}

}  // namespace

Result<FileList> ListArrowFiles(std::shared_ptr<const Storage> storage,
                                const std::vector<std::string>& patterns, ListOptions options,
                                const Cancellation& cancellation) {
  ARROW_ASSIGN_OR_RAISE(FileList list, ListFiles(storage, patterns, options, cancellation));
  const ScopedSession session({}, cancellation);
  const Transfer transfer(std::move(storage), NewMeter(session.get()));
  std::map<std::string, std::vector<FileEntry>> folders;
  for (const FileEntry& file : list.files) folders[SavedFolder(file)].push_back(file);
  std::set<std::string> unchanged;
  for (auto& [folder, files] : folders) {
    const std::vector<FileEntry> listed = files;
    ARROW_RETURN_NOT_OK(SortOutFolder(transfer, files));
    if (std::ranges::equal(files, listed, {}, &FileEntry::path, &FileEntry::path)) {
      unchanged.insert(folder);
    }
  }
  // The files of a state stand where the first of its folder did.
  std::vector<FileEntry> sorted;
  for (FileEntry& file : list.files) {
    const std::string folder = SavedFolder(file);
    if (unchanged.contains(folder)) {
      sorted.push_back(std::move(file));
    } else {
      std::ranges::move(std::exchange(folders[folder], {}), std::back_inserter(sorted));
    }
  }
  list.files = std::move(sorted);
  // A glob may have chosen just the caches.
  if (!std::ranges::all_of(list.files, IsDatasetsCache)) std::erase_if(list.files, IsDatasetsCache);
  return list;
}

}  // namespace feedrail::internal::ipc
