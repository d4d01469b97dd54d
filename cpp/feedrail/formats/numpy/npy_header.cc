#include "feedrail/formats/numpy/npy_header.h"

#include <arrow/util/utf8.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "feedrail/core/strings.h"

namespace feedrail::internal::npy {
namespace {

constexpr int64_t kLargestArray = int64_t{1} << 60;
constexpr size_t kMostNpyAxes = 64;

std::string FromLatin1(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  return arrow::util::WideStringToUTF8({bytes, bytes + text.size()}).ValueOr("");
}

Status MalformedHeader() { return DataError("the array's header is malformed."); }

/// Multiplies `product` by the sizes. One of 0 counts as 1 towards the bound, so that no product
/// of some of them can overflow either.
Status Multiply(int64_t& product, const std::vector<int64_t>& sizes) {
  int64_t bound = std::max<int64_t>(1, product);
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(bound, std::max<int64_t>(1, size), &bound) ||
        bound >= kLargestArray) {
      return DataError("the array's header states an impossible size.");
    }
    product *= size;
  }
  return {};
}

/// Takes apart the Python literal that NumPy writes.
class Literal {
 public:
  explicit Literal(std::string_view text) : rest_(text) {}

  bool Peek(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.starts_with(token);
  }

  bool Take(std::string_view token) {
    if (!Peek(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  Status Expect(std::string_view token) { return Take(token) ? Status() : MalformedHeader(); }
  bool AtEnd() { return Peek("") && rest_.empty(); }

  /// Calls `item` for each of those between the brackets, which may end in a comma.
  template <typename Item>
  Status Items(std::string_view open, std::string_view close, const Item& item) {
    ARROW_RETURN_NOT_OK(Expect(open));
    while (!Take(close)) {
      ARROW_RETURN_NOT_OK(item());
      if (!Take(",") && !Peek(close)) return MalformedHeader();
    }
    return {};
  }

  Result<std::string> String() {
    Take("u");  // Python 2.
    if (!Peek("'") && !Peek("\"")) return MalformedHeader();
    std::string text;
    for (size_t at = 1; at < rest_.size(); ++at) {
      if (rest_[at] == rest_[0]) {
        rest_.remove_prefix(at + 1);
        return text;
      }
      // Other escapes stay as they are written.
      const std::string_view pair = rest_.substr(at, 2);
      if (pair == "\\\\" || pair == "\\'" || pair == "\\\"") ++at;
      text += rest_[at];
    }
    return MalformedHeader();
  }

  Result<std::vector<int64_t>> Shape() {
    std::vector<int64_t> shape;
    ARROW_RETURN_NOT_OK(Items("(", ")", [&] {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0 || shape.size() == kMostNpyAxes)
        return MalformedHeader();
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2.
      shape.push_back(size);
      return Status();
    }));
    return shape;
  }

 private:
  std::string_view rest_;
};

Result<zarr::DataType> ParseType(Literal& literal) {
  if (literal.Peek("[")) return DataError("structured types within structured types are not read.");
  ARROW_ASSIGN_OR_RAISE(const std::string text, literal.String());
  if (text.size() > 1 && text[1] == 'O') {
    return DataError(
        "the array holds pickled Python objects, which are never loaded, since that can run any "
        "code. Save it with a dtype of numbers or strings, or ragged rows as Parquet.");
  }
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~'; };
  if (!std::ranges::all_of(text, is_plain)) return MalformedHeader();
  return zarr::ParseTypeV2(text);
}

Status ParseField(Literal& literal, Header& header) {
  Field field{.offset = header.element_bytes};
  ARROW_RETURN_NOT_OK(literal.Expect("("));
  const bool has_title = literal.Take("(");
  if (has_title && !(literal.String().ok() && literal.Take(","))) return MalformedHeader();
  ARROW_ASSIGN_OR_RAISE(field.name, literal.String());
  if (has_title) ARROW_RETURN_NOT_OK(literal.Expect(")"));
  ARROW_RETURN_NOT_OK(literal.Expect(","));
  ARROW_ASSIGN_OR_RAISE(field.type, ParseType(literal));
  if (literal.Take(",") && literal.Peek("(")) {
    ARROW_ASSIGN_OR_RAISE(field.shape, literal.Shape());
  }
  ARROW_RETURN_NOT_OK(literal.Expect(")"));
  int64_t bytes = field.type.size;
  ARROW_RETURN_NOT_OK(Multiply(bytes, field.shape));
  header.element_bytes += bytes;
  if (header.element_bytes >= kLargestArray) return MalformedHeader();
  if (!field.name.empty()) header.fields.push_back(std::move(field));  // Else it is padding.
  return {};
}

Status ParseEntry(Literal& literal, const std::string& key, Ceiling columns, Header& header) {
  if (key == "shape") return literal.Shape().Value(&header.shape);
  if (key == "fortran_order") {
    header.fortran_order = literal.Take("True");
    return header.fortran_order ? Status() : literal.Expect("False");
  }
  if (key != "descr") return MalformedHeader();
  if (literal.Peek("[")) {
    return literal.Items("[", "]", [&] {
      ARROW_RETURN_NOT_OK(ParseField(literal, header));
      return std::ssize(header.fields) > columns.most ? columns.Exceeded("the array") : Status();
    });
  }
  ARROW_ASSIGN_OR_RAISE(const zarr::DataType type, ParseType(literal));
  header.fields = {{.type = type}};
  header.element_bytes = type.size;
  return {};
}

size_t TextOffset(std::string_view prefix) { return prefix[kMagic.size()] == 1 ? 10 : 12; }

}  // namespace

Result<int64_t> HeaderBytes(std::string_view prefix) {
  if (!prefix.starts_with(kMagic)) return DataError("this is no .npy array.");
  if (std::ssize(prefix) < kPrefixBytes) return DataError("the file ends inside its header.");
  const int version = static_cast<uint8_t>(prefix[kMagic.size()]);
  if (version < 1 || version > 3) {
    return DataError("version ", version, " of the .npy format is not known.");
  }
  int64_t length = 0;
  for (size_t at = TextOffset(prefix); at-- > 8;) {
    length = length << 8 | static_cast<uint8_t>(prefix[at]);
  }
  return length + static_cast<int64_t>(TextOffset(prefix));
}

Result<Header> ParseHeader(std::string_view start, Ceiling columns) {
  Header header;
  ARROW_ASSIGN_OR_RAISE(header.data_offset, HeaderBytes(start));
  if (std::ssize(start) < header.data_offset) return DataError("the file ends inside its header.");
  const std::string_view stored = start.substr(0, header.data_offset).substr(TextOffset(start));
  const std::string text = start[kMagic.size()] == 3 ? std::string(stored) : FromLatin1(stored);
  if (!IsUtf8(text)) return MalformedHeader();
  Literal literal(text);
  std::set<std::string> keys;
  ARROW_RETURN_NOT_OK(literal.Items("{", "}", [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const std::string key, literal.String());
    if (!keys.insert(key).second || !literal.Take(":")) return MalformedHeader();
    return ParseEntry(literal, key, columns, header);
  }));
  if (keys.size() != 3 || !literal.AtEnd() || header.fields.empty()) return MalformedHeader();
  header.data_bytes = header.element_bytes;
  ARROW_RETURN_NOT_OK(Multiply(header.data_bytes, header.shape));
  return header;
}

}  // namespace feedrail::internal::npy
