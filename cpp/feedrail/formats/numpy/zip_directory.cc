#include "feedrail/formats/numpy/zip_directory.h"

#include "feedrail/formats/files/names.h"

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
uint64_t Load(std::string_view bytes, size_t at, size_t width) {
  uint64_t value = 0;
  while (width-- > 0) value = value << 8 | static_cast<uint8_t>(bytes[at + width]);
  return value;
}

bool Within(uint64_t offset, uint64_t size, uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

Status Damaged() { return DataError("the zip directory is damaged."); }

/// The values of the Zip64 field among an entry's extra fields.
std::string_view Zip64Values(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view values = extra.substr(4, Load(extra, 2, 2));
    if (Load(extra, 0, 2) == 1) return values;
    extra.remove_prefix(4 + values.size());
  }
  return {};
}

}  // namespace

Result<Extent> FindDirectory(std::string_view tail, int64_t file_size) {
  // The comment that follows the record may hold its signature too.
  size_t at = tail.size() < kEndBytes ? tail.npos : tail.rfind("PK\5\6", tail.size() - kEndBytes);
  while (at != tail.npos && at + kEndBytes + Load(tail, at + 20, 2) != tail.size()) {
    at = at == 0 ? tail.npos : tail.rfind("PK\5\6", at - 1);
  }
  if (at == tail.npos) return DataError("the zip directory is missing, so the file was cut short.");
  uint64_t size = Load(tail, at + 12, 4);
  uint64_t offset = Load(tail, at + 16, 4);
  if (at >= kLocatorBytes && tail.substr(at - kLocatorBytes).starts_with("PK\6\7")) {
    const uint64_t in_tail = Load(tail, at - kLocatorBytes + 8, 8) - (file_size - tail.size());
    if (!Within(in_tail, kEnd64Bytes, at) || !tail.substr(in_tail).starts_with("PK\6\6")) {
      return Damaged();
    }
    size = Load(tail, in_tail + 40, 8);
    offset = Load(tail, in_tail + 48, 8);
  }
  if (!Within(offset, size, file_size)) return Damaged();
  return Extent{static_cast<int64_t>(offset), static_cast<int64_t>(size)};
}

Result<std::vector<Entry>> ParseDirectory(std::string_view directory, int64_t file_size) {
  std::vector<Entry> entries;
  while (!directory.empty()) {
    if (directory.size() < kEntryBytes || !directory.starts_with("PK\1\2")) return Damaged();
    const size_t name_bytes = Load(directory, 28, 2);
    const size_t extra_bytes = Load(directory, 30, 2);
    const size_t length = kEntryBytes + name_bytes + extra_bytes + Load(directory, 32, 2);
    if (length > directory.size()) return Damaged();
    uint64_t size = Load(directory, 24, 4);
    uint64_t stored_size = Load(directory, 20, 4);
    uint64_t offset = Load(directory, 42, 4);
    std::string_view wide = Zip64Values(directory.substr(kEntryBytes + name_bytes, extra_bytes));
    for (uint64_t* value : {&size, &stored_size, &offset}) {
      if (*value != kInZip64) continue;
      if (wide.size() < 8) return Damaged();
      *value = Load(wide, 0, 8);
      wide.remove_prefix(8);
    }
    if (!Within(offset, stored_size, file_size) || size > INT64_MAX) return Damaged();
    const std::string name(directory.substr(kEntryBytes, name_bytes));
    if (name.ends_with(".npy") && !IsUtf8(name)) {
      return DataError("the member name '", name, "' is not UTF-8. Save the arrays anew.");
    }
    entries.push_back({.name = name,
                       .header_offset = static_cast<int64_t>(offset),
                       .stored_size = static_cast<int64_t>(stored_size),
                       .size = static_cast<int64_t>(size),
                       .crc = static_cast<uint32_t>(Load(directory, 16, 4)),
                       .method = static_cast<int>(Load(directory, 10, 2)),
                       .encrypted = (Load(directory, 8, 2) & 1) != 0});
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
    return Damaged();
  }
  const uint64_t offset = entry.header_offset + kLocalHeaderBytes + Load(local_header, 26, 2) +
                          Load(local_header, 28, 2);
  const bool holds = entry.method == 0 ? entry.size == entry.stored_size
                                       : entry.size / kHighestRatio <= entry.stored_size;
  if (!holds || !Within(offset, entry.stored_size, file_size)) return Damaged();
  return static_cast<int64_t>(offset);
}

}  // namespace feedrail::internal::zip
