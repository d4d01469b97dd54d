#include "feedrail/core/fields.h"

#include <arrow/array.h>
#include <arrow/compute/api_scalar.h>
#include <arrow/compute/expression.h>
#include <arrow/scalar.h>
#include <arrow/type.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "feedrail/core/batches.h"
#include "feedrail/core/random.h"

namespace feedrail::internal {
namespace {

/// Ends a visit, which has no other way to fail.
struct FieldRefusal : std::exception {
  explicit FieldRefusal(Status cause) : status(std::move(cause)) {}
  Status status;
};

size_t SlotNumber(const nlohmann::json& json) {
  return json.size() == 1 && json.contains("slot") && json["slot"].is_number_unsigned()
             ? json["slot"].get<size_t>()
             : SIZE_MAX;
}

/// As Python would write it.
std::string ShowArgument(const nlohmann::json& json) {
  if (json.is_null()) return "None";
  if (json.is_boolean()) return json == true ? "True" : "False";
  if (json.is_string()) return "'" + json.get<std::string>() + "'";
  if (json.is_number())
    return std::isfinite(json.get<double>()) ? json.dump() : std::to_string(json.get<double>());
  if (json.size() == 1 && json.contains("shown") && json["shown"].is_string()) return json["shown"];
  return SlotNumber(json) != SIZE_MAX ? "a pyarrow object" : json.is_array() ? "list" : "dict";
}

uint64_t HashOfValues(const arrow::Datum& values, bool is_set);

/// The same for equal numbers of any type. Arrow's text leaves out the middle of a long list.
uint64_t HashOfScalar(const arrow::Scalar& value) {
  if (!value.is_valid) return Hash(HashText("null"), 0);
  if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(&value)) {
    return HashOfValues(list->value, /*is_set=*/false);
  }
  if (const auto* extended = dynamic_cast<const arrow::ExtensionScalar*>(&value)) {
    return HashOfScalar(*extended->value);
  }
  if (const auto* coded = dynamic_cast<const arrow::DictionaryScalar*>(&value)) {
    return HashOfScalar(**coded->GetEncodedValue());
  }
  if (const auto* members = dynamic_cast<const arrow::StructScalar*>(&value)) {
    uint64_t hash = 0;
    for (size_t i = 0; i < members->value.size(); ++i) {
      hash = Hash(HashText(value.type->field(static_cast<int>(i))->name(), hash),
                  HashOfScalar(*members->value[i]));
    }
    return hash;
  }
  if (const auto* bytes = dynamic_cast<const arrow::BaseBinaryScalar*>(&value)) {
    return Hash(HashText(bytes->view()), 1);
  }
  return Hash(HashText(value.ToString()), 2);
}

/// Of a scalar, an array or a chunked one. A set's values may come in any order, as those of a
/// Python set do from run to run.
uint64_t HashOfValues(const arrow::Datum& values, bool is_set) {
  if (values.is_scalar()) return HashOfScalar(*values.scalar());
  uint64_t hash = 0;
  uint64_t place = 0;
  for (const ArrayPtr& chunk : values.chunks()) {
    for (int64_t i = 0; i < chunk->length(); ++i) {
      hash += Hash(HashOfScalar(**chunk->GetScalar(i)), is_set ? 0 : ++place);
    }
  }
  return hash;
}

nlohmann::json DataOfExpression(const arrow::compute::Expression& expression) {
  if (const arrow::FieldRef* column = expression.field_ref()) return column->ToDotPath();
  if (const arrow::Datum* literal = expression.literal()) {
    // The type decides that of the result, and whether a division is whole.
    return {literal->type()->ToString(), HashOfValues(*literal, /*is_set=*/false)};
  }
  const arrow::compute::Expression::Call& call = *expression.call();
  nlohmann::json data = {{"call", call.function_name}};
  for (const auto& argument : call.arguments) data["of"].push_back(DataOfExpression(argument));
  const auto* set = dynamic_cast<const arrow::compute::SetLookupOptions*>(call.options.get());
  if (set != nullptr) {
    data["set"] = Hash(HashOfValues(set->value_set, call.function_name == "is_in"),
                       set->GetNullMatchingBehavior());
  } else if (call.options) {
    data["options"] = HashText(call.options->ToString());
  }
  return data;
}

/// What a slot adds to a fingerprint.
nlohmann::json DataOfSlot(const Slot& slot) {
  const void* object = slot.object.get();
  if (*slot.type == typeid(arrow::DataType)) {
    return static_cast<const arrow::DataType*>(object)->ToString();
  }
  if (*slot.type == typeid(arrow::Schema)) {
    return static_cast<const arrow::Schema*>(object)->ToString();
  }
  if (*slot.type == typeid(arrow::Scalar)) {
    return HashOfScalar(*static_cast<const arrow::Scalar*>(object));
  }
  if (*slot.type == typeid(arrow::compute::Expression)) {
    return DataOfExpression(*static_cast<const arrow::compute::Expression*>(object));
  }
  throw FieldRefusal(
      Status::UnknownError("an option of type ", slot.type->name(), " cannot be hashed."));
}

}  // namespace

struct Fields::Session {
  enum class Mode : uint8_t { kRead, kWrite, kHash, kDefaults };

  Mode mode;
  std::vector<Slot> slots;
};

Status Fields::Run(Session& session, nlohmann::json& json, const Visitor& visit) {
  try {
    const FieldRule rule;
    Fields(session, json, "the arguments", rule).Object(visit);
    return {};
  } catch (const FieldRefusal& refusal) {
    return refusal.status;
  }
}

Status Fields::Read(const Arguments& arguments, const Visitor& visit) {
  Session session{Session::Mode::kRead, arguments.slots};
  nlohmann::json unread = *arguments.json;
  return Run(session, unread, visit);
}

Result<Arguments> Fields::Write(const Visitor& visit) {
  Session session{Session::Mode::kWrite};
  const auto json = std::make_shared<nlohmann::json>();
  ARROW_RETURN_NOT_OK(Run(session, *json, visit));
  return Arguments{json, std::move(session.slots)};
}

Result<uint64_t> Fields::Fingerprint(const Visitor& visit, const Visitor& defaults) {
  Session hashing{Session::Mode::kHash};
  Session unchecked{Session::Mode::kDefaults};
  nlohmann::json given;
  nlohmann::json usual;
  ARROW_RETURN_NOT_OK(Run(hashing, given, visit));
  ARROW_RETURN_NOT_OK(Run(unchecked, usual, defaults));
  for (const auto& [name, value] : usual.items()) {
    if (given[name] == value) given.erase(name);
  }
  return HashText(given.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void Fields::Require(const Status& status) const {
  if (!status.ok() && session_.mode != Session::Mode::kDefaults) throw FieldRefusal(status);
}

bool Fields::is_reading() const { return session_.mode == Session::Mode::kRead; }

bool Fields::IsNull() const { return json_.is_null(); }

void Fields::Refuse(std::string_view expected) const {
  throw FieldRefusal(
      Status::TypeError(name_, " must be ", expected, ", not ", ShowArgument(json_), "."));
}

void Fields::Member(std::string_view name, const FieldRule& rule, const Visitor& visit) {
  if (is_reading() ? !json_.contains(name)
                   : !rule.is_hashed && session_.mode != Session::Mode::kWrite) {
    return;
  }
  Fields member(session_, json_[name], name, rule);
  visit(member);
  if (is_reading()) json_.erase(name);
}

void Fields::Item(size_t index, const Visitor& visit) {
  const std::string name = "each of " + std::string(name_);
  Fields item(session_, json_[index], name, rule_);
  if (is_reading() && item.IsNull()) item.Refuse("a value");
  visit(item);
}

void Fields::Object(const Visitor& visit) {
  if (json_.is_null()) json_ = nlohmann::json::object();
  if (!json_.is_object()) Refuse("a dict");
  visit(*this);
  if (is_reading() && !json_.empty()) {
    Require(Status::TypeError("there is no argument '", json_.begin().key(), "'."));
  }
}

size_t Fields::Length(size_t own) {
  if (json_.is_null()) json_ = nlohmann::json::array();
  if (!json_.is_array()) Refuse("a list");
  return is_reading() ? json_.size() : own;
}

std::vector<std::string> Fields::Keys() const {
  std::vector<std::string> keys;
  if (!json_.is_object()) return keys;
  for (const auto& entry : json_.items()) keys.push_back(entry.key());
  return keys;
}

int64_t Fields::Choice(int64_t own) {
  const std::span names(rule_.choices);
  if (!is_reading()) json_ = names[own];
  std::string listed;
  for (int64_t i = 0; i < std::ssize(names); ++i) {
    if (json_ == names[i]) return i;
    listed += "'" + std::string(names[i]) + "', ";
  }
  throw FieldRefusal(
      Status::Invalid(name_, " must be one of ", listed, "not ", ShowArgument(json_), "."));
}

std::shared_ptr<const void> Fields::Pointer(Slot own) {
  if (is_reading() && !json_.is_null()) {
    const size_t number = SlotNumber(json_);
    if (number >= session_.slots.size() || *session_.slots[number].type != *own.type) {
      Refuse(*own.type == typeid(arrow::Schema) ? "a pyarrow.Schema" : "of another type");
    }
    return session_.slots[number].object;
  }
  if (is_reading() || !own.object) {
    if (rule_.is_required) Require(Status::Invalid(name_, " must not be a null pointer."));
    return nullptr;
  }
  json_ = session_.mode == Session::Mode::kWrite ? nlohmann::json{{"slot", session_.slots.size()}}
                                                 : DataOfSlot(own);
  return session_.slots.emplace_back(std::move(own)).object;
}

void Fields::RequireInteger() {
  // Such as what pyarrow.compute.sum returns.
  if (const size_t slot = SlotNumber(json_);
      slot < session_.slots.size() && *session_.slots[slot].type == typeid(arrow::Scalar)) {
    const auto& scalar = *static_cast<const arrow::Scalar*>(session_.slots[slot].object.get());
    if (arrow::is_integer(scalar.type->id())) json_ = nlohmann::json::parse(scalar.ToString());
  }
  if (!json_.is_number_integer()) Refuse("an integer");
}

int64_t Fields::Integer(int64_t own, int64_t least, int64_t most) {
  if (!is_reading()) json_ = own;
  RequireInteger();
  least = std::max(least, rule_.least);
  most = std::min(most, rule_.most);
  const auto value = json_.get<int64_t>();
  if (value > most || (json_.is_number_unsigned() && value < 0)) {
    Require(Status::Invalid(name_, " must be at most ", most, ", not ", json_.dump(), "."));
  }
  if (value < least) {
    Require(Status::Invalid(name_, " must be at least ", least, ", not ", value, "."));
  }
  return value;
}

void Fields::Value(bool& value) {
  if (!is_reading()) json_ = value;
  if (!json_.is_primitive() || json_.is_string()) Refuse("True or False");
  value = json_ != false && json_ != 0 && !json_.is_null();
}

void Fields::Value(char& value) {
  std::string text(1, value);
  Value(text);
  if (text.size() != 1) {
    Require(Status::Invalid(name_, " must be one ASCII character, not ", ShowArgument(json_), "."));
  }
  value = text[0];
}

void Fields::Value(uint64_t& seed) {
  if (!is_reading()) json_ = seed;
  RequireInteger();
  seed = json_.get<uint64_t>();
}

void Fields::Value(double& value) {
  if (!is_reading()) json_ = value;
  if (!json_.is_number()) Refuse("a number");
  value = json_.get<double>();
}

void Fields::Value(std::string& value) {
  if (!is_reading()) json_ = value;
  if (!json_.is_string() && !json_.is_null()) Refuse("a string");
  value = json_.is_null() ? "" : json_.get<std::string>();
}

}  // namespace feedrail::internal
