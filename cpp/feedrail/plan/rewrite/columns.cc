#include <arrow/type.h>

#include "feedrail/plan/rewrite/rewrite.h"

namespace feedrail::internal {
namespace {

SchemaPtr OnlyColumns(const arrow::Schema& schema, const Names& names) {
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
  if (needed) bound.schema = OnlyColumns(*bound.schema, *needed);
  const std::vector<std::string> columns = bound.schema->field_names();
  if (bound.read != nullptr) {
    if (columns != produced->field_names()) bound.scan_plan.columns = columns;
    return {};
  }
  const Names wanted(columns.begin(), columns.end());
  const Bound& first = bound.inputs[0];
  const std::optional<Names> inputs =
      first.schema ? bound.step().NeededColumns(wanted) : std::nullopt;
  for (Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(PushColumnsDown(input, inputs));
  if (inputs) {
    if (const OperatorPtr narrowed = bound.op ? bound.op->Narrowed(wanted) : nullptr)
      bound.op = narrowed;
    // Several inputs may each have another order of columns, which their node brings into its own.
    const SchemaPtr input =
        bound.inputs.size() == 1 ? first.schema : OnlyColumns(*produced, *inputs);
    ARROW_ASSIGN_OR_RAISE(produced, bound.step().OutputSchema(input));
  }
  if (produced->field_names() != columns) bound.keep = columns;
  return {};
}

}  // namespace feedrail::internal
