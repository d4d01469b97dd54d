#include "feedrail/formats/index/sidecar.h"

#include <arrow/buffer.h>

#include <random>

#include "feedrail/core/crc32c.h"
#include "feedrail/formats/index/numbers.h"
#include "feedrail/storage/transfer.h"
#include "feedrail/storage/versions.h"

namespace feedrail::internal {
namespace {

constexpr std::string_view kSidecarMagic = "feedrail index 1\n";

uint32_t SidecarChecksum(std::string_view bytes) {
  return Crc32c(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

void AppendSidecarText(std::string& bytes, std::string_view text) {
  AppendIndexNumber(bytes, std::ssize(text));
  bytes += text;
}

std::optional<std::string_view> TakeSidecarText(std::string_view& bytes) {
  const std::optional<int64_t> size = TakeIndexNumber(bytes, INT64_MAX);
  if (!size || *size > std::ssize(bytes)) return std::nullopt;
  const std::string_view text = bytes.substr(0, *size);
  bytes.remove_prefix(*size);
  return text;
}

std::string SidecarPath(const std::string& path) {
  return SidecarFolder(path) + "/." + path.substr(path.rfind('/') + 1) + ".index";
}

/// A copy has another version, since only reading all of it could show that it is one. An entity
/// tag that comes from the content is the exception.
Result<std::string> SidecarStamp(const Transfer& transfer, const FileEntry& file) {
  ObjectInfo info = file.info();
  if (transfer.storage().is_disk()) {
    const std::optional<std::string> version = StrictVersion(file.path, info);
    if (!version) return WithContext(Changed(), transfer.storage().Show(file.path));
    info.version = *version;
  }
  if (info.version.empty()) ARROW_RETURN_NOT_OK(transfer.Stat(file.path).Value(&info));
  if (info.version.empty()) {
    return Status::IOError(transfer.storage().Show(file.path),
                           ": the store gives the file no version, so an index could not be told "
                           "from a stale one.");
  }
  const std::string_view tag = EntityTag(info.version);
  return std::to_string(file.size) + " " + std::string(tag.empty() ? info.version : tag);
}

}  // namespace

std::string EncodeSidecar(std::string_view stamp, const IndexEntries& entries) {
  std::string body;
  AppendSidecarText(body, stamp);
  for (const auto& [kind, bytes] : entries) {
    AppendSidecarText(body, kind);
    AppendSidecarText(body, bytes);
  }
  std::string head(kSidecarMagic);
  AppendIndexNumber(head, SidecarChecksum(body));
  return head + body;
}

IndexEntries DecodeSidecar(std::string_view bytes, std::string_view stamp) {
  if (!bytes.starts_with(kSidecarMagic)) return {};
  bytes.remove_prefix(kSidecarMagic.size());
  const std::optional<int64_t> checksum = TakeIndexNumber(bytes, UINT32_MAX);
  if (checksum != SidecarChecksum(bytes) || TakeSidecarText(bytes) != stamp) return {};
  // A node of the map takes about this much, however short its text is.
  constexpr size_t kMostEntries = kLargestSidecar / 128;
  IndexEntries entries;
  while (!bytes.empty()) {
    const auto kind = TakeSidecarText(bytes);
    const auto content = TakeSidecarText(bytes);
    if (!kind || !content || entries.size() == kMostEntries) return {};
    entries.emplace(*kind, *content);
  }
  return entries;
}

std::string SidecarFolder(const std::string& path) {
  return path.substr(0, path.rfind('/') + 1) + "_feedrail_index";
}

bool HasSidecars(const Transfer& transfer, const std::string& folder) {
  if (IsWebAddress(folder)) return false;
  if (!transfer.storage().has_folders()) return transfer.HasEntries(folder).ValueOr(false);
  return transfer.Stat(folder).ok();
}

IndexEntries ReadSidecar(const Transfer& transfer, const FileEntry& file) {
  const std::string path = SidecarPath(file.path);
  const Result<ObjectInfo> info = transfer.Stat(path);
  if (!info.ok() || info->size < 0 || info->size > kLargestSidecar) return {};
  const Result<Fetched> fetched = transfer.Read(path, *info, {0, info->size});
  const Result<std::string> stamp = SidecarStamp(transfer, file);
  if (!fetched.ok() || !stamp.ok()) return {};
  return DecodeSidecar(std::string_view(*fetched->bytes), *stamp);
}

Result<int64_t> WriteSidecar(const Transfer& transfer, const FileEntry& file,
                             IndexEntries entries) {
  ARROW_ASSIGN_OR_RAISE(const std::string stamp, SidecarStamp(transfer, file));
  entries.merge(ReadSidecar(transfer, file));
  const std::string bytes = EncodeSidecar(stamp, entries);
  const std::string path = SidecarPath(file.path);
  if (!transfer.storage().has_folders()) {
    ARROW_RETURN_NOT_OK(transfer.Put(path, arrow::Buffer(bytes)));
    return std::ssize(bytes);
  }
  ARROW_RETURN_NOT_OK(transfer.MakeFolders(SidecarFolder(file.path)));
  const std::string draft =
      SidecarFolder(file.path) + "/.draft" + std::to_string(std::random_device()());
  Status status = transfer.Put(draft, arrow::Buffer(bytes));
  if (status.ok()) status = transfer.Rename(draft, path);
  if (status.ok()) return std::ssize(bytes);
  return status & transfer.Impatient().Delete(draft);
}

}  // namespace feedrail::internal
