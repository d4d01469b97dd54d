#include "feedrail/formats/json/inference.h"

#include <arrow/extension/json.h>
#include <arrow/type.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "feedrail/formats/json/decoder.h"
#include "feedrail/formats/json/scanner.h"
#include "feedrail/formats/json/syntax.h"
#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::json {
namespace {

/// The values met at one place in the rows.
class PathTypes {
 public:
  /// An object with more keys than `most_members` uses them as data.
  /// `raw` is for the rows themselves, and must outlive them.
  explicit PathTypes(size_t most_members, const RawKeys* raw = nullptr)
      : most_members_(most_members), raw_(raw) {}

  /// Notes the scanner's next value; false if it is malformed. New keys at any depth take `room`.
  bool Observe(Scanner& scanner, int64_t& room) {
    if (is_raw_) return scanner.Skip();
    if (*scanner.position() == '{') return ObserveObject(scanner, room);
    if (*scanner.position() == '[') {
      kinds_ |= kList;
      return scanner.TakeArray([&, &item = Item()] { return item.Observe(scanner, room); });
    }
    Scalar scalar;
    if (!scanner.TakeScalar(scalar)) return false;
    kinds_ |= KindsOf(scalar);
    return true;
  }

  void Merge(const PathTypes& later, int64_t& room) {
    keys_vary_ |= later.keys_vary_ ||
                  ((kinds_ & later.kinds_ & kObject) != 0 &&
                   !std::ranges::equal(members_, later.members_, {}, &Entry::first, &Entry::first));
    kinds_ |= later.kinds_;
    if (later.item_ != nullptr) Item().Merge(*later.item_, room);
    for (const auto& [key, member] : later.members_) {
      if (PathTypes* const mine = Member(key, room)) mine->Merge(*member, room);
    }
  }

  /// `complete` says that there are no other rows.
  arrow::FieldVector Fields(bool complete) const {
    arrow::FieldVector fields;
    for (const auto& [key, member] : members_) {
      fields.push_back(arrow::field(key, member->Type(complete)));
    }
    return fields;
  }

  /// What a member's values would take as plain numbers and structs.
  int64_t FixedBytes(const std::string& key) const {
    const PathTypes& member = *members_[positions_.at(key)].second;
    if (member.kinds_ != kObject || member.members_.size() > most_members_) {
      return member.HoldsNumbers() && member.NumberType(true) != nullptr ? 8 : 4;
    }
    int64_t bytes = 0;
    for (const Entry& inner : member.members_) bytes += member.FixedBytes(inner.first);
    return bytes;
  }

 private:
  using Entry = std::pair<std::string, std::unique_ptr<PathTypes>>;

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

  static uint16_t KindsOf(const Scalar& scalar) {
    if (scalar.kind == Scalar::kNull) return 0;
    if (scalar.kind == Scalar::kBool) return kBool;
    if (scalar.kind == Scalar::kFloat) return kFloat;
    if (scalar.kind == Scalar::kString) return kText;
    const bool negative = scalar.text.starts_with('-');
    const std::string_view digits = scalar.text.substr(negative ? 1 : 0);
    uint64_t magnitude = 0;
    const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), magnitude);
    const bool huge = read.ec != std::errc() || (negative && magnitude > uint64_t{1} << 63);
    const uint16_t kind = huge                    ? kHuge
                          : negative              ? kNegative
                          : magnitude > INT64_MAX ? kUnsigned
                                                  : kInteger;
    return RoundsAsFloat(scalar.text) ? kind | kLong : kind;
  }

  bool ObserveObject(Scanner& scanner, int64_t& room) {
    const bool is_first = (kinds_ & kObject) == 0;
    kinds_ |= kObject;
    size_t count = 0;
    const bool taken = scanner.TakeObject([&](std::string_view key) {
      const size_t at = count++;
      const bool as_before = at < members_.size() && members_[at].first == key;
      keys_vary_ |= !as_before && !is_first;
      PathTypes* const member =
          as_before ? members_[at].second.get() : Member(std::string(key), room);
      return member != nullptr ? member->Observe(scanner, room) : scanner.Skip();
    });
    keys_vary_ |= taken && count != members_.size();
    return taken;
  }

  /// Null for a new key that is not kept track of.
  PathTypes* Member(const std::string& key, int64_t& room) {
    if (const auto found = positions_.find(key); found != positions_.end()) {
      return members_[found->second].second.get();
    }
    const bool is_data = (keys_ > 0 && members_.size() > most_members_) || (in_list_ && keys_vary_);
    if (is_data || --room < 0) return nullptr;
    positions_.emplace(key, members_.size());
    PathTypes& member = *members_.emplace_back(key, Child(keys_ + 1, in_list_)).second;
    member.is_raw_ = raw_ != nullptr && raw_->contains(key);
    if (member.is_raw_) member.kinds_ = kText;
    return &member;
  }

  PathTypes& Item() { return *(item_ != nullptr ? item_ : item_ = Child(keys_, true)); }

  std::unique_ptr<PathTypes> Child(int keys, bool in_list) const {
    auto child = std::make_unique<PathTypes>(most_members_);
    child->keys_ = keys;
    child->in_list_ = in_list;
    return child;
  }

  bool HoldsNumbers() const {
    return kinds_ != 0 && (kinds_ & (kBool | kText | kList | kObject)) == 0;
  }

  /// Null unless one type holds all these numbers. With `widen`, float64 takes integers too.
  TypePtr NumberType(bool widen) const {
    if ((kinds_ & kFloat) != 0) {
      return kinds_ == kFloat || (widen && (kinds_ & kLong) == 0) ? arrow::float64() : nullptr;
    }
    if ((kinds_ & (kUnsigned | kHuge)) == 0) return arrow::int64();
    return (kinds_ & (kNegative | kHuge)) == 0 ? arrow::uint64() : nullptr;
  }

  /// Null unless one of Arrow's plain types gives the values back as they were written.
  TypePtr PlainType(bool complete) const {
    if (kinds_ == 0 && complete) return arrow::null();
    if (kinds_ == kText || (kinds_ == 0 && keys_ == 1 && !in_list_)) return arrow::utf8();
    if (kinds_ == kBool) return arrow::boolean();
    if (HoldsNumbers()) return NumberType(keys_ == 1);
    if (kinds_ == kList) {
      // A vector is far cheaper to parse as one JSON value than as one for each number.
      if (item_->HoldsNumbers() && item_->PlainType(complete) == nullptr) return nullptr;
      return arrow::list(item_->Type(complete));
    }
    const bool is_record = kinds_ == kObject && !keys_vary_ && members_.size() <= most_members_;
    return is_record ? arrow::struct_(Fields(complete)) : nullptr;
  }

  TypePtr Type(bool complete) const {
    const TypePtr plain = PlainType(complete);
    return plain != nullptr ? plain : arrow::extension::json();
  }

  size_t most_members_;
  const RawKeys* raw_;
  bool is_raw_ = false;
  int keys_ = 0;  ///< How many keys lead here: none for the rows, one for a column and its items.
  bool in_list_ = false;
  uint16_t kinds_ = 0;
  bool keys_vary_ = false;  ///< Or their order.
  std::vector<Entry> members_;
  std::unordered_map<std::string, size_t> positions_;
  std::unique_ptr<PathTypes> item_;
};

std::string ListedKeys(const arrow::FieldVector& keys) {
  return Listed(
      keys, [](const FieldPtr& key) { return text::Shown(key->name()); }, 30, " and more");
}

class JsonInference final : public text::TypeInference {
 public:
  JsonInference(bool infer, const Limits& limits, size_t most_members, RawKeys raw)
      : infer_(infer),
        limits_(limits),
        room_(limits.columns.most),
        raw_(std::move(raw)),
        root_(most_members, &raw_) {}

  Status Observe(const text::Layout& /*layout*/, text::Chunk& chunk) override {
    Scanner scanner(limits_.nesting.most);
    for (int64_t i = 0; infer_ && i < chunk.size(); ++i) {
      const std::string_view row = chunk.at(i);
      scanner.Expect(row.size());
      if (scanner.Begin(row) && root_.Observe(scanner, room_)) continue;
      chunk.Fail(i, CheckSyntax(row, limits_.nesting));
    }
    return {};
  }

  void Merge(const text::TypeInference& any) override {
    const auto& later = static_cast<const JsonInference&>(any);
    room_ = later.room_ < 0 ? later.room_ : room_;
    root_.Merge(later.root_, room_);
  }

  Result<std::vector<text::Column>> Infer(bool complete) const override {
    if (room_ < 0) {
      return SchemaError(limits_.columns.Exceeded("the dataset").message(),
                         " Or pass a schema= of the keys to read.");
    }
    std::vector<text::Column> columns;
    RawKeys unseen = raw_;
    const arrow::FieldVector sampled = root_.Fields(complete);
    for (const FieldPtr& field : sampled) {
      columns.push_back({field, {.inferred = unseen.erase(field->name()) == 0}});
    }
    for (const std::string& key : unseen) {
      if (complete && !sampled.empty()) {
        return SchemaError("raw_columns names ", text::Shown(key), ", but the rows have the keys ",
                           ListedKeys(sampled), ". For a key that no row has, pass a schema=.");
      }
      columns.push_back({arrow::field(key, arrow::utf8()), {}});
    }
    return columns;
  }

  std::optional<int64_t> FixedBytesOf(const std::string& column) const override {
    return root_.FixedBytes(column);
  }

  Result<text::Column> Bind(FieldPtr field, const text::Column* inferred) const override {
    const arrow::FieldVector sampled =
        infer_ && inferred == nullptr ? root_.Fields(false) : arrow::FieldVector();
    if (!sampled.empty()) {
      return SchemaError("column_types names ", text::Shown(field->name()),
                         ", but the sampled rows have the keys ", ListedKeys(sampled),
                         ". For a key that is rare, pass infer=\"all\" or a schema=.");
    }
    text::Column column{std::move(field), {.has_na = true}};
    ARROW_RETURN_NOT_OK(CheckDecodable(column));
    return column;
  }

 private:
  bool infer_;
  Limits limits_;
  int64_t room_;  ///< For further keys.
  const RawKeys raw_;
  PathTypes root_;
};

}  // namespace

std::unique_ptr<text::TypeInference> NewInference(bool infer, const Limits& limits,
                                                  size_t most_members, RawKeys raw) {
  return std::make_unique<JsonInference>(infer, limits, most_members, std::move(raw));
}

}  // namespace feedrail::internal::json
