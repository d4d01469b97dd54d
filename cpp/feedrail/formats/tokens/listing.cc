#include "feedrail/formats/tokens/listing.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "feedrail/core/parallel.h"
#include "feedrail/core/strings.h"
#include "feedrail/storage/failure.h"
#include "feedrail/storage/session.h"
#include "feedrail/storage/transfer.h"

namespace feedrail::internal::tok {
namespace {

constexpr int kPartnersAskedAtOnce = 16;

bool IsOfPair(std::string_view path) { return path.ends_with(".bin") || path.ends_with(".idx"); }

bool HasWildcard(const std::string& pattern) {
  return pattern.find_first_of("*?[") != pattern.npos;
}

/// Megatron leaves the orders that it drew beside the data, as arrays of integers.
bool IsMegatronCache(std::string_view path) {
  constexpr std::array<std::string_view, 7> kEndings = {
      "_doc_idx.npy",     "_sample_idx.npy",    "_shuffle_idx.npy", "-document_index.npy",
      "sample_index.npy", "-shuffle_index.npy", "dataset_index.npy"};
  if (std::ranges::any_of(kEndings, [&](std::string_view end) { return path.ends_with(end); })) {
    return true;
  }
  // Those of BERT and T5, and that of a blend, which is named by an MD5 sum.
  constexpr size_t kSumDigits = 32;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return (name.ends_with(".npy") && name.find("_indexmap_") != name.npos) ||
         (name.find_first_not_of("0123456789abcdef") == kSumDigits &&
          name.substr(kSumDigits) == "_index.npy");
}

bool IsNamedAsTokens(const FileEntry& file) {
  const std::string name = Lowered(file.path);
  return IsOfPair(file.path) || name.ends_with(".bin") || name.ends_with(".npy");
}

/// A bucket that may not be listed forbids the keys that are absent.
Result<std::optional<ObjectInfo>> FileIfThere(const Transfer& transfer, const std::string& path) {
  Result<ObjectInfo> info = transfer.Stat(path);
  const bool is_unseen = IsForbidden(info.status()) && !transfer.storage().is_disk();
  if (IsNotFound(info.status()) || is_unseen) return std::nullopt;
  ARROW_RETURN_NOT_OK(info.status());
  if (info->is_folder || info->size < 0) return std::nullopt;
  return *std::move(info);
}

Status CompletePrefix(const Transfer& transfer, std::string& pattern) {
  if (IsOfPair(pattern) || pattern.ends_with(".npy") || pattern.ends_with('/') ||
      HasWildcard(pattern)) {
    return {};
  }
  // Whatever goes wrong with the path itself, listing it says.
  const Result<PathKind> kind = KindAt(transfer, pattern);
  if (!kind.ok() || *kind != PathKind::kNothing) return {};
  ARROW_ASSIGN_OR_RAISE(const auto index, FileIfThere(transfer, pattern + ".idx"));
  if (index) pattern += ".idx";
  return {};
}

/// Any file would pass for tokens, so those with other names take a glob that chooses them.
Status KeepTokenFiles(FileList& list, bool has_glob) {
  std::erase_if(list.files,
                [](const FileEntry& file) { return !file.is_named && IsMegatronCache(file.path); });
  if (std::ranges::any_of(list.files, IsNamedAsTokens)) {
    std::erase_if(list.files,
                  [](const FileEntry& file) { return !file.is_named && !IsNamedAsTokens(file); });
    return {};
  }
  const auto found = std::ranges::find(list.files, false, &FileEntry::is_named);
  if (has_glob || found == list.files.end()) return {};
  return Status::Invalid(list.storage->Show(found->path), " is no .bin or .npy file, nor is any ",
                         "other there. If some hold tokens, choose them with a glob.");
}

Status AddPartners(const Transfer& transfer, int threads, FileList& list) {
  std::map<std::string, int64_t> listed;
  for (const FileEntry& file : list.files) ++listed[file.path];
  std::vector<FileEntry> lacking;  // Their partners, that is.
  for (const FileEntry& file : list.files) {
    if (IsOfPair(file.path) && --listed[PartnerOf(file.path)] < 0) lacking.push_back(file);
  }
  ARROW_RETURN_NOT_OK(ParallelFor(std::ssize(lacking), threads, [&](int64_t i) -> Status {
    FileEntry& file = lacking[i];
    const std::string partner = PartnerOf(file.path);
    ARROW_ASSIGN_OR_RAISE(auto info, FileIfThere(transfer, partner));
    if (!info && partner.ends_with(".bin")) {
      return NotFound(list.storage->Show(partner), ": no such file, though its .idx is there.");
    }
    const bool has_ending = IsOfPair(file.relative_path);
    file = !info ? FileEntry()
                 : FileEntry{partner, info->size,
                             has_ending ? PartnerOf(file.relative_path) : file.relative_path,
                             file.is_named, std::move(info->version)};
    return {};
  }));
  if (std::erase_if(lacking, [](const FileEntry& file) { return file.path.empty(); });
      lacking.empty()) {
    return {};
  }
  std::ranges::move(lacking, std::back_inserter(list.files));
  std::ranges::stable_sort(list.files, {},
                           [](const FileEntry& file) { return NameInPath(file.path, file.path); });
  return {};
}

}  // namespace

std::string PartnerOf(const std::string& path) {
  return path.substr(0, path.size() - 3) + (path.ends_with("bin") ? "idx" : "bin");
}

Result<FileList> ListTokenFiles(std::shared_ptr<const Storage> storage,
                                const std::vector<std::string>& patterns, ListOptions options,
                                const Cancellation& cancellation) {
  const ScopedSession session({}, cancellation);
  const Transfer transfer(storage, NewMeter(session.get()));
  const int threads = storage->remote() ? kPartnersAskedAtOnce : 1;
  std::vector<std::string> whole = patterns;
  ARROW_RETURN_NOT_OK(ParallelFor(std::ssize(whole), threads,
                                  [&](int64_t i) { return CompletePrefix(transfer, whole[i]); }));
  ARROW_ASSIGN_OR_RAISE(FileList list, ListFiles(std::move(storage), whole, options, cancellation));
  ARROW_RETURN_NOT_OK(KeepTokenFiles(list, std::ranges::any_of(patterns, HasWildcard)));
  ARROW_RETURN_NOT_OK(AddPartners(transfer, threads, list));
  return list;
}

}  // namespace feedrail::internal::tok
