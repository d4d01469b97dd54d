#include "feedrail/formats/json/survey.h"

#include <arrow/type.h>

#include <charconv>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "feedrail/formats/json/decoder.h"
#include "feedrail/formats/json/flat_scanner.h"
#include "feedrail/formats/json/repair.h"
#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/exactness.h"

namespace feedrail::internal::json {
namespace {

using Json = nlohmann::json;

/// An object with more keys than this, over all rows, uses them as data.
constexpr size_t kMostMembers = 1'000;

/// The values met at one place in the rows.
struct Node {
  enum Kind : uint16_t {
    kBool = 1,
    kInteger = 2,
    kNegative = 4,
    kUnsigned = 8,  ///< Too large for int64.
    kHuge = 16,     ///< An integer too large for 64 bits.
    kFloat = 32,
    kText = 64,
    kList = 128,
    kObject = 256,
    kLong = 512,  ///< An integer that float64 would round.
  };

  /// Null once there are `most`, or a new one leaves less than no `room` for keys at any depth.
  Node* Member(const std::string& key, size_t most, int64_t& room) {
    if (const auto found = positions.find(key); found != positions.end()) {
      return members[found->second].second.get();
    }
    if (members.size() > most || --room < 0) return nullptr;
    positions.emplace(key, members.size());
    return members.emplace_back(key, std::make_unique<Node>()).second.get();
  }

  Node* Item() { return (item != nullptr ? item : item = std::make_unique<Node>()).get(); }

  void Merge(const Node& later, size_t most, int64_t& room) {
    kinds |= later.kinds;
    if (later.item != nullptr) Item()->Merge(*later.item, kMostMembers, room);
    for (const auto& [key, member] : later.members) {
      if (Node* const mine = Member(key, most, room)) mine->Merge(*member, kMostMembers, room);
    }
  }

  arrow::FieldVector Fields(bool complete) const {
    arrow::FieldVector fields;
    for (const auto& [key, member] : members) {
      fields.push_back(arrow::field(key, member->Type(complete)));
    }
    return fields;
  }

  /// Text holds whatever nothing else does.
  TypePtr Type(bool complete) const {
    if (kinds == 0 && complete) return arrow::null();
    if (kinds == kBool) return arrow::boolean();
    if (kinds == kList)
      return arrow::list((item != nullptr ? item->Type(complete) : Node().Type(complete)));
    if (kinds == kObject && members.size() <= kMostMembers) return arrow::struct_(Fields(complete));
    if (kinds == 0 || (kinds & (kBool | kText | kList | kObject)) != 0) return arrow::utf8();
    if ((kinds & kFloat) != 0) return (kinds & kLong) == 0 ? arrow::float64() : arrow::utf8();
    if ((kinds & (kUnsigned | kHuge)) == 0) return arrow::int64();
    return (kinds & (kNegative | kHuge)) == 0 ? arrow::uint64() : arrow::utf8();
  }

  uint16_t kinds = 0;
  std::vector<std::pair<std::string, std::unique_ptr<Node>>> members;
  std::unordered_map<std::string, size_t> positions;
  std::unique_ptr<Node> item;
};

uint16_t KindsOfInteger(bool negative, uint64_t magnitude) {
  const uint16_t kind = negative                ? Node::kNegative
                        : magnitude > INT64_MAX ? Node::kUnsigned
                                                : Node::kInteger;
  return text::FloatWouldRound(magnitude) ? kind | Node::kLong : kind;
}

uint16_t KindsOf(const Scalar& scalar) {
  if (scalar.kind == Scalar::kNull) return 0;
  if (scalar.kind == Scalar::kBool) return Node::kBool;
  if (scalar.kind == Scalar::kFloat) return Node::kFloat;
  if (scalar.kind == Scalar::kString) return Node::kText;
  const bool negative = scalar.text.starts_with('-');
  const std::string_view digits = scalar.text.substr(negative ? 1 : 0);
  uint64_t magnitude = 0;
  const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), magnitude);
  if (read.ec != std::errc() || (negative && magnitude > uint64_t{1} << 63)) return Node::kHuge;
  return KindsOfInteger(negative, magnitude);
}

/// Notes one row's values as they are parsed. Arrow's inference fails where kinds are mixed.
class Walker final : public Json::json_sax_t {
 public:
  Walker(Node& root, int64_t deepest, int64_t& room)
      : next_(&root), deepest_(deepest), room_(room) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return Note(Node::kBool); }
  bool number_integer(int64_t value) override {
    return Note(KindsOfInteger(true, -static_cast<uint64_t>(value)));
  }
  bool number_unsigned(uint64_t value) override { return Note(KindsOfInteger(false, value)); }
  bool number_float(double /*value*/, const std::string& text) override {
    return Note(text.find_first_not_of("-0123456789") == std::string::npos ? Node::kHuge
                                                                           : Node::kFloat);
  }
  bool string(std::string& /*value*/) override { return Note(Node::kText); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool start_object(size_t /*size*/) override { return Open(Node::kObject); }
  bool key(std::string& key) override {
    Node* const object = open_.back();
    next_ = object == nullptr
                ? nullptr
                : object->Member(key, open_.size() == 1 ? SIZE_MAX : kMostMembers, room_);
    return true;
  }
  bool end_object() override { return Close(); }

  bool start_array(size_t /*size*/) override {
    if (!Open(Node::kList)) return false;
    if (next_ != nullptr) next_ = next_->Item();
    return true;
  }
  bool end_array() override { return Close(); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

 private:
  bool Note(uint16_t kinds) {
    if (next_ != nullptr) next_->kinds |= kinds;
    return true;
  }

  bool Open(Node::Kind kind) {
    open_.push_back(next_);
    return Note(kind) && std::ssize(open_) <= deepest_;
  }

  bool Close() {
    next_ = open_.back();
    open_.pop_back();
    return true;
  }

  Node* next_;  ///< Where the next value belongs. Null if that is not kept track of.
  std::vector<Node*> open_;
  int64_t deepest_;
  int64_t& room_;
};

class JsonSurvey final : public text::Survey {
 public:
  JsonSurvey(bool infer, const Limits& limits)
      : infer_(infer), limits_(limits), room_(limits.columns.most) {}

  Status Observe(const text::Layout& /*layout*/, text::Chunk& chunk) override {
    FlatScanner<Node*> scanner;
    const auto column = [this](std::string_view key) {
      return root_.Member(std::string(key), SIZE_MAX, room_);
    };
    const auto note = [](Node* node, const Scalar& scalar) {
      if (node != nullptr) node->kinds |= KindsOf(scalar);
      return true;
    };
    for (int64_t i = 0; infer_ && i < chunk.size(); ++i) {
      const std::string_view row = text::Trimmed(chunk.at(i));
      scanner.Expect(row.size());
      if (scanner.Scan(row, column, note)) continue;
      if (row.starts_with('{') && (Walk(row) || Walk(WithoutNonFinite(row, false)))) continue;
      std::string scratch;
      const Status why =
          Repair(row, arrow::StructType({}), {.nesting = limits_.nesting}, scratch).status();
      if (!why.ok()) chunk.Fail(i, why);
    }
    return {};
  }

  void Merge(const text::Survey& any) override {
    const auto& later = static_cast<const JsonSurvey&>(any);
    room_ = later.room_ < 0 ? later.room_ : room_;
    root_.Merge(later.root_, SIZE_MAX, room_);
  }

  Result<std::vector<text::Column>> Infer(bool complete) const override {
    if (room_ < 0) {
      return SchemaError(limits_.columns.Exceeded("the dataset").message(),
                         " Or pass a schema= of the keys to read.");
    }
    std::vector<text::Column> columns;
    for (auto& field : root_.Fields(complete)) {
      columns.push_back({std::move(field), {.inferred = true}});
    }
    return columns;
  }

  Result<text::Column> Bind(std::shared_ptr<arrow::Field> field,
                            const text::Column* inferred) const override {
    if (infer_ && inferred == nullptr && !root_.members.empty()) {
      constexpr size_t kKeysShown = 30;
      std::string keys;
      for (size_t i = 0; i < std::min(root_.members.size(), kKeysShown); ++i) {
        keys += (i > 0 ? ", " : "") + text::Shown(root_.members[i].first);
      }
      return SchemaError("column_types names ", text::Shown(field->name()),
                         ", but the sampled rows have the keys ", keys,
                         root_.members.size() > kKeysShown ? " and more" : "",
                         ". For a key that is rare, pass infer=\"all\" or a schema=.");
    }
    ARROW_RETURN_NOT_OK(CheckDecodable(*field));
    return text::Column{std::move(field), {.has_na = true}};
  }

 private:
  bool Walk(std::string_view row) {
    Walker walker(root_, limits_.nesting.most, room_);
    return Json::sax_parse(row.data(), row.data() + row.size(), &walker);
  }

  bool infer_;
  Limits limits_;
  int64_t room_;  ///< For further keys.
  Node root_;
};

}  // namespace

std::unique_ptr<text::Survey> NewSurvey(bool infer, const Limits& limits) {
  return std::make_unique<JsonSurvey>(infer, limits);
}

}  // namespace feedrail::internal::json
