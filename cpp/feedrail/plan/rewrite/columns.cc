#include <arrow/type.h>

#include "feedrail/formats/source_decorator.h"
#include "feedrail/plan/bound.h"

namespace feedrail::internal {
namespace {

SchemaPtr Only(const arrow::Schema& schema, const Names& names) {
  arrow::FieldVector fields = schema.fields();
  std::erase_if(fields, [&](const auto& field) { return !names.contains(field->name()); });
  return arrow::schema(std::move(fields), schema.metadata());
}

}  // namespace

Status PushColumnsDown(Bound& bound, const std::optional<Names>& needed) {
  if (!bound.schema) {
    for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(PushColumnsDown(input, std::nullopt));
    return {};
  }
  SchemaPtr produced = bound.schema;
  if (needed) bound.schema = Only(*bound.schema, *needed);
  const std::vector<std::string> columns = bound.schema->field_names();
  if (bound.source) {
    bound.source = WithColumns(bound.source, columns);
    return {};
  }
  if (!bound.op) {
    for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(PushColumnsDown(input, needed));
    return {};
  }

  Bound& input = bound.inputs[0];
  std::optional<Operator::Narrowed> narrowed;
  if (input.schema) narrowed = bound.op->Narrow({columns.begin(), columns.end()});
  ARROW_RETURN_NOT_OK(
      PushColumnsDown(input, narrowed ? std::optional(narrowed->inputs) : std::nullopt));
  if (narrowed) {
    bound.op = narrowed->op;
    ARROW_ASSIGN_OR_RAISE(produced, bound.op->OutputSchema(input.schema));
  }
  if (produced->field_names() != columns) bound.keep = columns;
  return {};
}

}  // namespace feedrail::internal
