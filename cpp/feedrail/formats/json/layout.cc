#include "feedrail/formats/json/layout.h"

#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::json {
namespace {

using text::FindAny;
using text::Frame;

constexpr std::string_view kSpace = " \t\r\n";

/// The size of the value that `text` begins with, going by brackets alone; nothing if it goes on.
std::optional<size_t> ValueSize(std::string_view text) {
  if (text[0] != '{' && text[0] != '[') {
    const size_t from = text[0] == '"' ? EndOfString(text, 1) : 1;
    const size_t end = FindAny(text, from, ',', ']', '\n', '\r');
    return end < text.size() ? std::optional(end) : std::nullopt;
  }
  int64_t depth = 0;
  for (size_t at = 0; (at = FindAny(text, at, '"', '{', '}', '[', ']')) < text.size(); ++at) {
    if (text[at] == '"') {
      at = EndOfString(text, at + 1);
      if (at == text.size()) break;
    } else {
      depth += text[at] == '{' || text[at] == '[' ? 1 : -1;
      if (depth == 0) return at + 1;
    }
  }
  return std::nullopt;
}

class ValueFramer final : public text::Framer {
 public:
  Frame Next(std::string_view text, bool ended) override {
    size_t gap = std::min(text.find_first_not_of(" \t\r\n,"), text.size());
    if (gap == text.size() && text.ends_with('\r') && !ended) {  // An LF may follow.
      if (gap == 1) return {};
      --gap;
    }
    if (gap > 0) return {Frame::kGap, gap, text::CountLineEnds(text.substr(0, gap))};
    if (text[0] == (in_array_ ? ']' : '[')) {
      in_array_ = !in_array_;
      return {Frame::kGap, 1};
    }
    if (const std::optional<size_t> size = ValueSize(text)) {
      const std::string_view value = text.substr(0, *size);
      return {Frame::kRow, *size, text::CountLineEnds(value), value};
    }
    if (!ended) return {};
    in_array_ = false;
    return {Frame::kBadRow, text.size(), 0,
            "the value that begins here never ends: the file is cut short, or lacks a bracket."};
  }

  Status End() const override {
    return in_array_ ? DataError("the file ends inside its array, so it is cut short.") : Status();
  }

 private:
  bool in_array_ = false;
};

class JsonLayout final : public text::Layout {
 public:
  explicit JsonLayout(bool lines) { can_be_cut = lines; }

  std::unique_ptr<text::Framer> NewFramer() const override {
    return can_be_cut ? text::NewLineFramer(true) : std::make_unique<ValueFramer>();
  }
};

}  // namespace

size_t EndOfString(std::string_view text, size_t at) {
  while ((at = FindAny(text, at, '"', '\\', '\n')) < text.size() && text[at] == '\\') {
    at = std::min(at + 2, text.size());
  }
  return at;
}

std::shared_ptr<const text::Layout> LayoutOf(std::string_view head, bool ended, bool must,
                                             int64_t enough_lines) {
  int whole = 0;  // Lines that are one object each.
  int other = 0;
  std::string_view rest = head.substr(std::min(head.find_first_not_of(kSpace), head.size()));
  const bool is_bracketed = rest.starts_with('{') || rest.starts_with('[');
  if (rest.starts_with('[')) return std::make_shared<JsonLayout>(false);
  while (!rest.empty() && whole + other < enough_lines) {
    const size_t end = FindAny(rest, 0, '\n', '\r');
    if (end == rest.size() && !ended) break;
    const std::string_view line = text::Trimmed(rest.substr(0, end));
    // Indented objects may be the items of a list in a larger one.
    if (!line.empty()) ++(rest[0] == '{' && ValueSize(line) == line.size() ? whole : other);
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  if (whole + other < 2 && !ended && !must) return nullptr;
  auto layout = std::make_shared<JsonLayout>(!is_bracketed || (whole > 0 && whole >= other));
  // Within one row, these cannot stand together.
  if (head.find("}\r{") != std::string_view::npos) layout->line_ends = text::LineEnds::kAny;
  return layout;
}

}  // namespace feedrail::internal::json
