#include "feedrail/formats/json/fit.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>

#include "feedrail/formats/text/column_builder.h"

namespace feedrail::internal::json {

ScalarFit::ScalarFit(const arrow::DataType& type, bool inferred, bool in_object) {
  const auto take = [this](auto... kinds) { kinds_ |= ((1U << kinds) | ...); };
  take(Scalar::kNull);
  if (arrow::is_nested(type.id())) return;
  if (type.id() == arrow::Type::BOOL) {
    take(Scalar::kBool);
  } else if (!inferred) {
    take(Scalar::kInteger, Scalar::kFloat, Scalar::kString);
  } else if (type.id() == arrow::Type::STRING) {
    take(Scalar::kString);
  } else if (arrow::is_integer(type.id())) {
    take(Scalar::kInteger);
  } else if (type.id() == arrow::Type::DOUBLE) {
    take(Scalar::kFloat);
    takes_exact_integers_ = !in_object;
  }
}

std::string AboutRawColumns(const text::Column& column) {
  return " raw_columns=[" + text::Shown(column.field->name()) + "] reads it as JSON text.";
}

Status Misfit(const text::Column& column, const std::string& path, std::string_view value,
              const arrow::DataType& type) {
  const std::string& name = column.field->name();
  if (!column.notation.inferred) return text::Misfit(name, path, value, type, column.notation);
  std::string made = arrow::is_nested(type.id()) ? type.name() : type.ToString();
  if (type.id() == arrow::Type::STRUCT) {
    made = type.num_fields() == 0 ? "an empty struct" : "a struct of the keys ";
    made += Listed(type.fields(), [](const FieldPtr& key) { return text::Shown(key->name()); });
    if (type.num_fields() > 1) made += " in this order";
  }
  const bool is_fraction = arrow::is_integer(column.field->type()->id()) &&
                           value.find_first_not_of("+-.0123456789eE") == std::string_view::npos &&
                           value.find_first_of(".eE") != std::string_view::npos;
  return SchemaError("column ", text::Shown(path), " holds ", text::Shown(value),
                     ", but the sampled rows made it ", made, ". Pass column_types={",
                     text::Shown(name), is_fraction ? ": pa.float64()" : ": pa.json_()",
                     "}, or infer=\"all\" to look at every row first.", AboutRawColumns(column));
}

}  // namespace feedrail::internal::json
