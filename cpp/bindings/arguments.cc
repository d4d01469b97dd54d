#include "bindings/arguments.h"

#include <arrow/compute/expression.h>

#include <nlohmann/json.hpp>

#include "feedrail/core/batches.h"

namespace feedrail::internal {
namespace {

using arrow::compute::Expression;

nb::object ExpressionClass() { return nb::module_::import_("pyarrow._compute").attr("Expression"); }

template <typename T>
std::shared_ptr<T> HeldAs(const Slot& slot) {
  return *slot.type == typeid(T)
             ? std::const_pointer_cast<T>(std::static_pointer_cast<const T>(slot.object))
             : nullptr;
}

nlohmann::json JsonOfInteger(const std::string& name, const nb::object& number) {
  if (int64_t value = 0; nb::try_cast(number, value)) return value;
  if (uint64_t value = 0; nb::try_cast(number, value)) return value;
  Raise(Status::Invalid(name, " must be at ",
                        number < nb::int_(0) ? "least -2**63" : "most 2**64 - 1", ", not ",
                        nb::repr(number).c_str(), "."));
}

nlohmann::json JsonOfArgument(const std::string& name, nb::handle value, std::vector<Slot>& slots,
                              int depth = 0) {
  constexpr int kDeepest = 16;  // A list may hold itself.
  if (depth > kDeepest) Raise(Status::TypeError(name, " is nested too deeply."));
  if (value.is_none()) return nullptr;
  if (nb::isinstance<nb::bool_>(value) ||
      nb::isinstance(value, nb::module_::import_("numpy").attr("bool_"))) {
    return static_cast<bool>(nb::bool_(value));
  }
  if (std::string text; nb::try_cast(value, text)) return text;
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (std::optional<Slot> slot = SlotOf(value)) {
    slots.push_back(*std::move(slot));
    return {{"slot", slots.size() - 1}};
  }
  if (nb::isinstance<nb::dict>(value)) {
    nlohmann::json entries = nlohmann::json::object();
    for (const auto& [key, item] : nb::borrow<nb::dict>(value)) {
      std::string text;
      if (!nb::try_cast(key, text)) Raise(Status::TypeError(name, " must have strings for keys."));
      entries[text] = JsonOfArgument(text, item, slots, depth + 1);
    }
    return entries;
  }
  if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
    nlohmann::json items = nlohmann::json::array();
    for (const nb::handle item : value)
      items.push_back(JsonOfArgument(name, item, slots, depth + 1));
    return items;
  }
  if (PyIndex_Check(value.ptr()) != 0) return JsonOfInteger(name, value.attr("__index__")());
  return {{"shown", nb::repr(value).c_str()}};
}

}  // namespace

Arguments ArgumentsOf(const nb::dict& given) {
  Arguments arguments;
  arguments.json = std::make_shared<nlohmann::json>(JsonOfArgument("", given, arguments.slots));
  return arguments;
}

std::optional<Slot> SlotOf(nb::handle value) {
  if (nb::isinstance<Slot>(value)) return nb::cast<Slot>(value);
  if (SchemaPtr schema; nb::try_cast(value, schema)) return Slot(schema);
  if (TypePtr type; nb::try_cast(value, type)) return Slot(type);
  if (std::shared_ptr<arrow::Scalar> scalar; nb::try_cast(value, scalar)) return Slot(scalar);
  // Asking for the class would import pyarrow.compute, which is slow.
  if (!nb::hasattr(value, "to_substrait") || !nb::isinstance(value, ExpressionClass())) return {};
  const auto bytes = nb::cast<std::shared_ptr<arrow::Buffer>>(value.attr("__reduce__")()[1][0]);
  return Slot(std::make_shared<Expression>(Unwrap(arrow::compute::Deserialize(bytes))));
}

nb::object ObjectOf(const Slot& slot) {
  if (const auto schema = HeldAs<arrow::Schema>(slot)) return nb::cast(schema);
  if (const auto type = HeldAs<arrow::DataType>(slot)) return nb::cast(type);
  if (const auto scalar = HeldAs<arrow::Scalar>(slot)) return nb::cast(scalar);
  const auto expression = HeldAs<Expression>(slot);
  if (!expression) return nb::cast(slot, nb::rv_policy::copy);
  return ExpressionClass().attr("_deserialize")(Unwrap(arrow::compute::Serialize(*expression)));
}

void BindSlots(nb::module_& m) {
  nb::class_<Slot>(m, "Slot", "One of the engine's objects, as an argument of a step.")
      .def("__hash__",
           [](const Slot& self) { return reinterpret_cast<intptr_t>(self.object.get()); })
      .def(
          "__eq__", [](const Slot& self, const Slot& other) { return self.object == other.object; },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"));
}

}  // namespace feedrail::internal
