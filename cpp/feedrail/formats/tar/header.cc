#include "feedrail/formats/tar/header.h"

#include <charconv>

#include "feedrail/core/strings.h"

namespace feedrail::internal::tar {
namespace {

constexpr int64_t kLargestSize = int64_t{1} << 62;
constexpr size_t kChecksumAt = 148;
constexpr size_t kChecksumBytes = 8;

std::string_view UpToZero(std::string_view field) { return field.substr(0, field.find('\0')); }

std::optional<int64_t> Digits(std::string_view text, int base) {
  uint64_t value = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value, base);
  if (error != std::errc() || end != last || value > kLargestSize) return std::nullopt;
  return value;
}

/// Octal text, or GNU's big-endian bytes after a first one of 0x80.
std::optional<int64_t> HeaderNumber(std::string_view field) {
  if (field[0] == '\x80') {
    int64_t value = 0;
    for (const char byte : field.substr(1)) {
      if (value >= kLargestSize >> 8) return std::nullopt;
      value = value << 8 | static_cast<uint8_t>(byte);
    }
    return value;
  }
  field = Stripped(UpToZero(field), " ");
  return field.empty() ? 0 : Digits(field, 8);
}

/// The sum counts its own field as blanks. Some old writers add the bytes up as signed.
bool HasItsChecksum(std::string_view record) {
  int32_t sum = 0;
  int32_t high = 0;
  for (const char c : record) {
    sum += static_cast<uint8_t>(c);
    high += static_cast<uint8_t>(c) >> 7;
  }
  const std::string_view field = record.substr(kChecksumAt, kChecksumBytes);
  for (const char c : field) sum += ' ' - static_cast<uint8_t>(c);
  const std::optional<int64_t> stated = HeaderNumber(field);
  return stated == sum || stated == sum - 256 * high;
}

Status Sparse() {
  return DataError("sparse members are not read. Make the archive without --sparse");
}

}  // namespace

Result<std::optional<Header>> ParseHeader(std::string_view record) {
  if (std::ssize(record) != kRecordBytes) return DataError("the file ends inside a header");
  if (record.find_first_not_of('\0') == std::string_view::npos) return std::nullopt;
  if (!HasItsChecksum(record)) return DataError("a header's checksum is wrong");
  const std::optional<int64_t> size = HeaderNumber(record.substr(124, 12));
  if (!size) return DataError("a header's size is no number");

  Header header{.name = std::string(UpToZero(record.substr(0, 100))), .size = *size};
  // GNU's magic differs in its last byte, and it keeps other things where ustar has the prefix.
  const bool is_ustar = record.substr(257, 6) == std::string_view("ustar\0", 6);
  if (const std::string_view prefix = UpToZero(record.substr(345, 155));
      is_ustar && !prefix.empty()) {
    header.name = std::string(prefix) + "/" + header.name;
  }
  using Kind = Header::Kind;
  const char type = record[156];
  const auto is = [type](std::string_view types) { return types.find(type) != types.npos; };
  if (type == 'S') return Sparse();
  if (type == 'M') return DataError("a member continues from another volume");
  if (is("123456")) header.size = 0;  // These have no content, whatever size they state.
  header.kind = type == '\0' || is("07") ? Kind::kFile
                : is("12")               ? Kind::kLink
                : type == 'L'            ? Kind::kLongName
                : is("xX")               ? Kind::kExtended
                : is("gK")               ? Kind::kRemark
                                         : Kind::kOther;
  return header;
}

Status ParseExtended(std::string_view content, Overrides& overrides) {
  const auto malformed = [] { return DataError("a pax header is malformed"); };
  // Each record is "<its own length> <key>=<value>\n".
  while (!content.empty() && content[0] != '\0') {
    const size_t blank = content.find(' ');
    if (blank == std::string_view::npos) return malformed();
    const size_t length = Digits(content.substr(0, blank), 10).value_or(0);
    if (length < blank + 3 || length > content.size() || content[length - 1] != '\n') {
      return malformed();
    }
    const std::string_view pair = content.substr(blank + 1, length - blank - 2);
    content.remove_prefix(length);
    if (pair.starts_with("GNU.sparse.")) return Sparse();
    if (pair.starts_with("path=")) overrides.name = pair.substr(5);
    if (pair.starts_with("size=")) {
      overrides.size = Digits(pair.substr(5), 10);
      if (!overrides.size) return malformed();
    }
  }
  return {};
}

}  // namespace feedrail::internal::tar
