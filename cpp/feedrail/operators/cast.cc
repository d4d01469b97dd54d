#include "feedrail/operators/cast.h"

#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "feedrail/core/cast.h"
#include "feedrail/core/marks.h"
#include "feedrail/core/tensors.h"

namespace feedrail::internal {
namespace {

/// A plain type given for a list or a tensor is meant for its values.
TypePtr CastTarget(const TypePtr& from, const TypePtr& given) {
  const bool is_plain = given->num_fields() == 0 && given->id() != arrow::Type::EXTENSION;
  return is_plain ? WithValues(from, given) : given;
}

class CastOperator final : public NativeOperator {
 public:
  explicit CastOperator(CastOptions options)
      : NativeOperator(
            "cast",
            Join(options.types,
                 [](const auto& pair) { return pair.first + ": " + pair.second->ToString(); }),
            CountEffect::kKeeps),
        types_(std::move(options.types)) {}

  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }

  OperatorPtr Narrowed(const Names& wanted) const override {
    CastOptions narrow{types_};
    std::erase_if(narrow.types, [&](const auto& pair) { return !wanted.contains(pair.first); });
    return std::make_shared<CastOperator>(std::move(narrow));
  }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return types_.contains(output) ? std::nullopt : std::optional(output);
  }

 private:
  Result<BatchPtr> Transform(const BatchPtr& input) const override {
    arrow::FieldVector fields = input->schema()->fields();
    arrow::ArrayVector columns = input->columns();
    for (const auto& [name, type] : types_) {
      ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(*input->schema(), name));
      FieldPtr& field = fields[index];
      const TypePtr target = CastTarget(field->type(), type);
      auto cast = CastColumn(*field, columns[index], target, Casting::kDeclared);
      if (!cast.ok()) {
        return SchemaError("column '", name, "' is ", *columns[index]->type(),
                           " and cannot become ", *type, ": ", cast.status().message());
      }
      columns[index] = *std::move(cast);
      field = WithMark(WithMark(field->WithType(target), kDtypeMark, ""), kTentativeMark, "");
      if (target == type && (type->num_fields() > 0 || IsTensor(*type)))
        field = WithMark(field, kValueMark, "");
    }
    return arrow::RecordBatch::Make(arrow::schema(std::move(fields), input->schema()->metadata()),
                                    input->num_rows(), std::move(columns));
  }

  std::map<std::string, TypePtr> types_;
};

}  // namespace

void Visit(Fields& field, CastOptions& x) {
  field("types", x.types);
  for (const auto& [name, type] : x.types) {
    if (!type) field.Require(Status::Invalid("cast needs types, not null pointers."));
  }
}

FEEDRAIL_REGISTER(StepType, kCastStep, StepType::Of<CastOperator, CastOptions>("cast"));

}  // namespace feedrail::internal
