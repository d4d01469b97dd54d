#include "feedrail/formats/numpy/zip_directory.h"

#include "feedrail/core/strings.h"

namespace feedrail::internal::zip {
namespace {

constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr size_t kEnd64Bytes = 56;
constexpr size_t kEntryBytes = 46;
constexpr uint64_t kInZip64 = 0xFFFFFFFF;
/// Deflate spends at least two bits on 258 bytes.
constexpr int64_t kHighestRatio = 1032;

/// The caller has checked that `bytes` reaches that far.
uint64_t LoadLittleEndian(std::string_view bytes, size_t at, size_t width) {
  uint64_t value = 0;
  while (width-- > 0) value = value << 8 | static_cast<uint8_t>(bytes[at + width]);
  return value;
}

bool Within(uint64_t offset, uint64_t size, uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

Status DamagedDirectory() { return DataError("the zip directory is damaged."); }

/// The values of the Zip64 field among an entry's extra fields.
std::string_view Zip64Values(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view values = extra.substr(4, LoadLittleEndian(extra, 2, 2));
    if (LoadLittleEndian(extra, 0, 2) == 1) return values;
    extra.remove_prefix(4 + values.size());
  }
  return {};
}

}  // namespace

Result<Extent> FindDirectory(std::string_view tail, int64_t file_size) {
  // The comment that follows the record may hold its signature too.
  size_t at = tail.size() < kEndBytes ? tail.npos : tail.rfind("PK\5\6", tail.size() - kEndBytes);
  while (at != tail.npos && at + kEndBytes + LoadLittleEndian(tail, at + 20, 2) != tail.size()) {
    at = at == 0 ? tail.npos : tail.rfind("PK\5\6", at - 1);
  }
  if (at == tail.npos) return DataError("the zip directory is missing, so the file was cut short.");
  uint64_t size = LoadLittleEndian(tail, at + 12, 4);
  uint64_t offset = LoadLittleEndian(tail, at + 16, 4);
  if (at >= kLocatorBytes && tail.substr(at - kLocatorBytes).starts_with("PK\6\7")) {
    const uint64_t in_tail =
        LoadLittleEndian(tail, at - kLocatorBytes + 8, 8) - (file_size - tail.size());
    if (!Within(in_tail, kEnd64Bytes, at) || !tail.substr(in_tail).starts_with("PK\6\6")) {
      return DamagedDirectory();
    }
    size = LoadLittleEndian(tail, in_tail + 40, 8);
    offset = LoadLittleEndian(tail, in_tail + 48, 8);
  }
  if (!Within(offset, size, file_size)) return DamagedDirectory();
  return Extent{static_cast<int64_t>(offset), static_cast<int64_t>(size)};
}

Result<std::vector<Entry>> ParseDirectory(std::string_view directory, int64_t file_size) {
  std::vector<Entry> entries;
  while (!directory.empty()) {
    if (directory.size() < kEntryBytes || !directory.starts_with("PK\1\2"))
      return DamagedDirectory();
    const size_t name_bytes = LoadLittleEndian(directory, 28, 2);
    const size_t extra_bytes = LoadLittleEndian(directory, 30, 2);
    const size_t length =
        kEntryBytes + name_bytes + extra_bytes + LoadLittleEndian(directory, 32, 2);
    if (length > directory.size()) return DamagedDirectory();
    uint64_t size = LoadLittleEndian(directory, 24, 4);
    uint64_t stored_size = LoadLittleEndian(directory, 20, 4);
    uint64_t offset = LoadLittleEndian(directory, 42, 4);
    std::string_view wide = Zip64Values(directory.substr(kEntryBytes + name_bytes, extra_bytes));
    for (uint64_t* value : {&size, &stored_size, &offset}) {
      if (*value != kInZip64) continue;
      if (wide.size() < 8) return DamagedDirectory();
      *value = LoadLittleEndian(wide, 0, 8);
      wide.remove_prefix(8);
    }
    if (!Within(offset, stored_size, file_size) || size > INT64_MAX) return DamagedDirectory();
    const std::string name(directory.substr(kEntryBytes, name_bytes));
    if (name.ends_with(".npy") && !IsUtf8(name)) {
      return DataError("the member name '", name, "' is not UTF-8. Save the arrays anew.");
    }
    entries.push_back({.name = name,
                       .header_offset = static_cast<int64_t>(offset),
                       .stored_size = static_cast<int64_t>(stored_size),
                       .size = static_cast<int64_t>(size),
                       .crc = static_cast<uint32_t>(LoadLittleEndian(directory, 16, 4)),
                       .method = static_cast<int>(LoadLittleEndian(directory, 10, 2)),
                       .encrypted = (LoadLittleEndian(directory, 8, 2) & 1) != 0});
    directory.remove_prefix(length);
  }
  return entries;
}

Result<int64_t> DataOffset(const Entry& entry, std::string_view local_header, int64_t file_size) {
  if (entry.encrypted) return DataError("it is encrypted.");
  if (entry.method != 0 && entry.method != 8) {
    return DataError("it is compressed by zip method ", entry.method,
                     ", but only stored and deflated arrays are read, as NumPy writes them.");
  }
  if (std::ssize(local_header) < kLocalHeaderBytes || !local_header.starts_with("PK\3\4")) {
    return DamagedDirectory();
  }
  const uint64_t offset = entry.header_offset + kLocalHeaderBytes +
                          LoadLittleEndian(local_header, 26, 2) +
                          LoadLittleEndian(local_header, 28, 2);
  const bool holds = entry.method == 0 ? entry.size == entry.stored_size
                                       : entry.size / kHighestRatio <= entry.stored_size;
  if (!holds || !Within(offset, entry.stored_size, file_size)) return DamagedDirectory();
  return static_cast<int64_t>(offset);
}

}  // namespace feedrail::internal::zip
