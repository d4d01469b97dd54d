#pragma once

// A step, a reader or a writer has one options struct, and lists its fields once:
//
//   void Visit(Fields& field, TextOptions& x) {
//     field("encoding", x.encoding);
//     field("skip_rows", x.skip_rows, {.least = 0});
//   }
//
// Its checks, its JSON form and its fingerprint all follow from that list. The names are those of
// the Python arguments.

#include <arrow/type_fwd.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <typeinfo>
#include <vector>

#include "feedrail/core/status.h"

namespace feedrail::internal {

/// An argument that is not plain data: a schema, an expression, a set of files, a function.
struct Slot {
  template <typename T>
  explicit Slot(std::shared_ptr<T> held) : object(std::move(held)), type(&typeid(T)) {}

  std::shared_ptr<const void> object;
  const std::type_info* type;
};

/// Named arguments: a JSON object, in which {"slot": 0} stands for the first of the slots.
/// {"shown": "text"} stands for a value that fits no field, as an error should show it.
struct Arguments {
  std::shared_ptr<const nlohmann::json> json;
  std::vector<Slot> slots;
};

struct FieldRule {
  int64_t least = INT64_MIN;  ///< Of an integer.
  int64_t most = INT64_MAX;
  /// False if a loader state stays valid when the field changes. A slot that holds no type, schema,
  /// scalar or expression must say so.
  bool is_hashed = true;
  bool is_required = false;  ///< Of a pointer.
  /// The names of an enum's values, in their order.
  std::initializer_list<std::string_view> choices = {};
};

constexpr FieldRule kUnhashed{.is_hashed = false};

/// Reads or writes the fields that a struct's Visit function lists.
class Fields {
 public:
  using Visitor = std::function<void(Fields&)>;

  /// Sets the fields that `arguments` name, and checks all of them.
  static Status Read(const Arguments& arguments, const Visitor& visit);

  /// Checks the fields, and returns their values.
  static Result<Arguments> Write(const Visitor& visit);

  /// Of the hashed fields whose values differ from those in `defaults`. So a field that is added
  /// later changes no stored fingerprint, but a default must never change.
  static Result<uint64_t> Fingerprint(const Visitor& visit, const Visitor& defaults);

  template <typename T>
  void operator()(std::string_view name, T& value, const FieldRule& rule = {}) {
    Member(name, rule, [&](Fields& member) { member.Value(value); });
  }

  /// For a check of several fields together, after they have been listed.
  void Require(const Status& status) const;

 private:
  struct Session;

  Fields(Session& session, nlohmann::json& json, std::string_view name, const FieldRule& rule)
      : session_(session), json_(json), name_(name), rule_(rule) {}

  static Status Run(Session& session, nlohmann::json& json, const Visitor& visit);

  bool is_reading() const;
  bool IsNull() const;
  [[noreturn]] void Refuse(std::string_view expected) const;

  void Member(std::string_view name, const FieldRule& rule, const Visitor& visit);
  void Item(size_t index, const Visitor& visit);
  void Object(const Visitor& visit);
  size_t Length(size_t own);
  std::vector<std::string> Keys() const;
  int64_t Choice(int64_t own);
  std::shared_ptr<const void> Pointer(Slot own);
  void RequireInteger();
  int64_t Integer(int64_t own, int64_t least, int64_t most);

  void Value(bool& value);
  void Value(char& value);
  void Value(uint64_t& seed);  ///< Takes any 64 bits, signed or not.
  void Value(double& value);
  void Value(std::string& value);
  void Value(int64_t& value) { value = Integer(value, INT64_MIN, INT64_MAX); }
  void Value(int& value) { value = static_cast<int>(Integer(value, INT32_MIN, INT32_MAX)); }

  template <typename T>
  void Value(std::optional<T>& value) {
    if (is_reading()) value = IsNull() ? std::nullopt : std::optional(T());
    if (value) Value(*value);
  }

  template <typename T>
  void Value(std::vector<T>& items) {
    items.resize(Length(items.size()));
    for (size_t i = 0; i < items.size(); ++i) Item(i, [&](Fields& item) { item.Value(items[i]); });
  }

  template <typename T>
  void Value(std::map<std::string, T>& entries) {
    for (const std::string& key : Keys()) entries[key];
    Object([&](Fields& map) {
      for (auto& entry : entries) map(entry.first, entry.second, rule_);
    });
  }

  template <typename T>
  void Value(std::shared_ptr<T>& value) {
    value = std::const_pointer_cast<T>(std::static_pointer_cast<const T>(Pointer(Slot(value))));
  }

  template <typename T>
  void Value(T& value) {
    if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(Choice(static_cast<int64_t>(value)));
    } else {
      Object([&](Fields& members) { Visit(members, value); });
    }
  }

  Session& session_;
  nlohmann::json& json_;
  std::string_view name_;
  const FieldRule& rule_;
};

template <typename Options>
Result<Options> OptionsFrom(const Arguments& arguments) {
  Options options;
  ARROW_RETURN_NOT_OK(Fields::Read(arguments, [&](Fields& field) { Visit(field, options); }));
  return options;
}

template <typename Options>
Result<Arguments> ArgumentsFrom(Options options) {
  return Fields::Write([&](Fields& field) { Visit(field, options); });
}

}  // namespace feedrail::internal
