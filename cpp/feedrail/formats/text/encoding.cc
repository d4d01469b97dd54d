#include "feedrail/formats/text/encoding.h"

#include <algorithm>
#include <array>
#include <cerrno>

#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/text.h"

namespace feedrail::internal {
namespace text {
namespace {

using namespace std::string_view_literals;

Status NotUtf8(std::string_view what) {
  return DataError(what, " not UTF-8. Pass the file's encoding, such as encoding=\"cp1252\", ",
                   "\"cp1251\", \"shift_jis\" or \"utf-16-le\".");
}

/// Zero bytes are valid UTF-8, but in such numbers or places they are parts of wider characters.
bool HasZerosOfNoText(std::string_view head) {
  const int64_t zeros = std::ranges::count(head, '\0');
  if (zeros == 0) return false;
  if (zeros > std::ssize(head) / 16 + 4 || 3 * zeros >= std::ssize(head)) return true;
  for (size_t at = 0; (at = FindAny(head, at, '\n')) < head.size(); ++at) {
    if (head.substr(at > 0 ? at - 1 : 0, 3).find('\0') == std::string_view::npos) return false;
  }
  return head.find('\n') != std::string_view::npos;
}

/// Whether most of it lies in lines that are not UTF-8. A few damaged rows cost only themselves.
bool IsMostlyInvalid(std::string_view head) {
  if (IsUtf8(head)) return false;
  size_t lines = 0;
  size_t bytes = 0;
  for (size_t at = 0, end = 0; at < head.size(); at = end + 1) {
    end = FindAny(head, at, '\n', '\r');
    if (IsUtf8(head.substr(at, end - at))) continue;
    ++lines;
    bytes += end - at;
  }
  return lines > 8 && bytes > head.size() / 2;
}

}  // namespace

Result<Encoding> EncodingOf(std::string_view head, const Encoding& given) {
  for (const auto& [mark, name] : {std::pair{"\xEF\xBB\xBF"sv, ""},
                                   {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                   {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                   {"\xFF\xFE"sv, "UTF-16LE"},
                                   {"\xFE\xFF"sv, "UTF-16BE"}}) {
    if (head.starts_with(mark)) return Encoding{name, std::ssize(mark)};
  }
  if (given.name == "UTF-8" || head.empty()) return Encoding{};
  if (EqualsInAnyCase(given.name, "utf-16") || EqualsInAnyCase(given.name, "utf-32")) {
    return DataError("the file has no byte-order mark. Pass encoding=\"", given.name, "LE\", or \"",
                     given.name, "BE\" if it is big-endian.");
  }
  if (!given.name.empty()) return given;
  if (head.starts_with("PAR1\x15")) return DataError("the file is Parquet. Use read_parquet.");
  if (HasZerosOfNoText(head)) {
    return DataError("the file is not text in UTF-8: it begins with ", Shown(head.substr(0, 16)),
                     ". Pass its encoding, such as encoding=\"utf-16-le\", or \"utf-8\" if it is ",
                     "meant to hold zero bytes.");
  }
  if (IsMostlyInvalid(head)) return NotUtf8("the file is binary, or its text is");
  return Encoding{};
}

Result<Encoding> EncodingNamed(const std::string& name, bool by_rows) {
  if (!by_rows || name.empty() || name == "UTF-8") return Encoding{name};
  ARROW_ASSIGN_OR_RAISE(const auto transcoder, Transcoder::Open(name));
  for (int byte = 0; byte < 256; ++byte) {
    const std::string in(1, static_cast<char>(byte));
    std::string out;
    transcoder->Convert(in, false, out);
    if (byte < 0x80 ? out == in : !out.empty()) continue;
    return Status::Invalid("splittable needs an encoding that extends ASCII with one byte for ",
                           "each character, such as \"cp1252\", not ", Shown(name), ".");
  }
  return Encoding{.name = name, .by_rows = true};
}

Result<std::unique_ptr<Transcoder>> Transcoder::Open(const std::string& name) {
  iconv_t handle = iconv_open("UTF-8", name.c_str());
  if (reinterpret_cast<intptr_t>(handle) == -1) {
    return Status::Invalid("this system's iconv does not know the encoding ", Shown(name), ".");
  }
  const size_t unit = name.starts_with("UTF-32") ? 4 : name.starts_with("UTF-16") ? 2 : 1;
  return std::make_unique<Transcoder>(handle, unit);
}

void Transcoder::Convert(std::string_view input, bool ended, std::string& out) {
  pending_.append(input);
  char* from = pending_.data();
  size_t left = pending_.size();
  std::array<char, 16 << 10> buffer;
  const auto convert = [&](char** source) {
    char* to = buffer.data();
    size_t room = buffer.size();
    const int error = iconv(handle_, source, &left, &to, &room) == SIZE_MAX ? errno : 0;
    out.append(buffer.data(), to);
    return error;
  };
  while (left > 0) {
    const int error = convert(&from);
    if (error == EINVAL && !ended) break;
    if (error == 0 || error == E2BIG) continue;
    out += '\xFF';
    const size_t passed = std::min(left, unit_);
    from += passed;
    left -= passed;
  }
  if (ended) convert(nullptr);  // Some encodings hold a letter back in case an accent follows.
  pending_.erase(0, from - pending_.data());
}

Status MakeUtf8(Chunk& chunk, const Encoding& encoding) {
  if (encoding.by_rows) {
    ARROW_ASSIGN_OR_RAISE(const auto transcoder, Transcoder::Open(encoding.name));
    chunk.Revise([&](std::string_view row, std::string& converted) -> Result<std::string_view> {
      converted.clear();
      transcoder->Convert(row, true, converted);
      return std::string_view(converted);
    });
  }
  if (IsUtf8(chunk.text)) return {};
  chunk.Revise([&](std::string_view row, std::string& /*scratch*/) -> Result<std::string_view> {
    if (IsUtf8(row)) return row;
    if (encoding.name.empty()) return NotUtf8(Shown(row) + " is");
    return DataError("the text is not valid ", encoding.name, ". Check encoding=.");
  });
  return {};
}

}  // namespace text

Status CheckEncoding(const std::string& encoding) {
  return encoding.empty() ? Status() : text::Transcoder::Open(encoding).status();
}

}  // namespace feedrail::internal
