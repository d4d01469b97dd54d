#include "feedrail/formats/pruning.h"

#include <arrow/array.h>
#include <arrow/array/builder_base.h>
#include <arrow/array/util.h>
#include <arrow/compute/api_scalar.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/expression.h>
#include <arrow/compute/function.h>
#include <arrow/compute/registry.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/type.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "feedrail/core/batches.h"
#include "feedrail/core/cast.h"

namespace feedrail::internal {
namespace {

namespace compute = arrow::compute;
using compute::Expression;
using Flags = std::vector<bool>;
using ScalarPtr = std::shared_ptr<arrow::Scalar>;

/// Each value of `is_in` costs a pass over the splits.
constexpr int64_t kMostSetValues = 1024;

template <typename Combine>
Flags Zip(Flags a, const Flags& b, Combine combine) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = combine(a[i], b[i]);
  return a;
}
Flags Both(Flags a, const Flags& b) { return Zip(std::move(a), b, std::logical_and()); }
Flags Either(Flags a, const Flags& b) { return Zip(std::move(a), b, std::logical_or()); }

/// For each split, whether an expression may be true of some row, and whether it may be false.
/// Null is neither.
struct Outcomes {
  Flags may_be_true;
  Flags may_be_false;

  Outcomes Negated() && { return {std::move(may_be_false), std::move(may_be_true)}; }
};

/// One column's ranges, with a row for each split. An unknown bound is null.
struct Bounds {
  ArrayPtr min;
  ArrayPtr max;
  Flags may_be_null;
  Flags may_be_valid;
  bool is_constant = true;

  /// Bounds leave NaN out, so any split may hold it.
  bool may_be_nan() const { return arrow::is_floating(min->type_id()); }
};

bool IsNan(const arrow::Scalar& value) {
  if (value.type->id() == arrow::Type::FLOAT) {
    return std::isnan(static_cast<const arrow::FloatScalar&>(value).value);
  }
  return value.type->id() == arrow::Type::DOUBLE &&
         std::isnan(static_cast<const arrow::DoubleScalar&>(value).value);
}

Result<ScalarPtr> Convert(const ScalarPtr& value, const TypePtr& type) {
  if (value->type->Equals(type)) return value;
  ARROW_ASSIGN_OR_RAISE(ArrayPtr one, arrow::MakeArrayFromScalar(*value, 1));
  ARROW_ASSIGN_OR_RAISE(one, CastArray(one, type));
  return one->GetScalar(0);
}

Result<Bounds> Tabulate(const std::vector<ValueRange>& ranges, TypePtr type) {
  if (type->id() == arrow::Type::DICTIONARY) {
    type = static_cast<const arrow::DictionaryType&>(*type).value_type();
  }
  ARROW_ASSIGN_OR_RAISE(const auto mins, arrow::MakeBuilder(type));
  ARROW_ASSIGN_OR_RAISE(const auto maxes, arrow::MakeBuilder(type));
  Bounds bounds;
  for (const ValueRange& range : ranges) {
    bounds.may_be_null.push_back(range.may_be_null);
    bounds.may_be_valid.push_back(range.may_be_valid);
    const ScalarPtr min = range.min ? Convert(range.min, type).ValueOr(nullptr) : nullptr;
    const ScalarPtr max = range.max ? Convert(range.max, type).ValueOr(nullptr) : nullptr;
    const bool known = min && max && !IsNan(*min) && !IsNan(*max);
    bounds.is_constant = bounds.is_constant && range.is_constant && (known || !range.min);
    ARROW_RETURN_NOT_OK(known ? mins->AppendScalar(*min) : mins->AppendNull());
    ARROW_RETURN_NOT_OK(known ? maxes->AppendScalar(*max) : maxes->AppendNull());
  }
  ARROW_RETURN_NOT_OK(mins->Finish(&bounds.min));
  ARROW_RETURN_NOT_OK(maxes->Finish(&bounds.max));
  return bounds;
}

/// Judges an expression for all splits at once. Bounds are compared by Arrow's own functions, so
/// literals are converted exactly as in the filter itself.
class Judge {
 public:
  Judge(int64_t splits, std::map<std::string, Bounds> columns)
      : splits_(splits), columns_(std::move(columns)) {}

  Outcomes Of(const Expression& expression) const {
    auto outcomes = Analyse(expression);
    return outcomes.ok() ? *std::move(outcomes) : Outcomes{All(true), All(true)};
  }

 private:
  static Status Unknown() { return Status::NotImplemented("metadata cannot tell"); }

  Flags All(bool value) const { return Flags(splits_, value); }

  const Bounds* BoundsOf(const Expression& expression) const {
    const arrow::FieldRef* ref = expression.field_ref();
    const auto found =
        ref != nullptr && ref->IsName() ? columns_.find(*ref->name()) : columns_.end();
    return found == columns_.end() ? nullptr : &found->second;
  }

  /// Whether it has one value in each split: a function of partition columns, say.
  bool IsConstant(const Expression& expression) const {
    if (expression.literal() != nullptr) return expression.literal()->is_scalar();
    if (const Expression::Call* call = expression.call()) {
      const auto function = compute::GetFunctionRegistry()->GetFunction(call->function_name);
      return function.ok() && (*function)->is_pure() &&
             std::ranges::all_of(call->arguments,
                                 [&](const auto& each) { return IsConstant(each); });
    }
    const Bounds* bounds = BoundsOf(expression);
    return bounds != nullptr && bounds->is_constant;
  }

  /// Where the value is null, both outcomes are `if_null`.
  Result<Outcomes> Evaluate(const Expression& expression, const arrow::FieldVector& fields,
                            arrow::ArrayVector arrays, bool if_null) const {
    const auto rows = arrow::RecordBatch::Make(arrow::schema(fields), splits_, std::move(arrays));
    ARROW_ASSIGN_OR_RAISE(const Expression bound, expression.Bind(*rows->schema()));
    ARROW_ASSIGN_OR_RAISE(arrow::Datum result,
                          compute::ExecuteScalarExpression(bound, compute::ExecBatch(*rows)));
    if (result.type()->id() != arrow::Type::BOOL) return Unknown();
    if (result.is_scalar()) {
      ARROW_ASSIGN_OR_RAISE(result, arrow::MakeArrayFromScalar(*result.scalar(), splits_));
    }
    Outcomes outcomes;
    for (const std::optional<bool> value : arrow::BooleanArray(result.array())) {
      outcomes.may_be_true.push_back(value ? *value : if_null);
      outcomes.may_be_false.push_back(value ? !*value : if_null);
    }
    return outcomes;
  }

  Result<Outcomes> EvaluateConstant(const Expression& expression) const {
    arrow::FieldVector fields;
    arrow::ArrayVector values;
    for (const auto& [name, bounds] : columns_) {
      fields.push_back(arrow::field(name, bounds.min->type()));
      values.push_back(bounds.min);
    }
    return Evaluate(expression, fields, std::move(values), false);
  }

  /// `function(bound, value)` for each split.
  Result<Outcomes> Test(const std::string& function, const ArrayPtr& bound,
                        const Expression& value) const {
    return Evaluate(compute::call(function, {compute::field_ref("bound"), value}),
                    {arrow::field("bound", bound->type())}, {bound}, true);
  }

  /// `column function value`.
  Result<Outcomes> Compare(const std::string& function, const Bounds& column,
                           const Expression& value) const {
    if (function == "not_equal") {
      ARROW_ASSIGN_OR_RAISE(Outcomes equal, Compare("equal", column, value));
      return std::move(equal).Negated();
    }
    Outcomes outcomes;
    if (function == "equal") {
      ARROW_ASSIGN_OR_RAISE(const Outcomes below, Compare("less_equal", column, value));
      ARROW_ASSIGN_OR_RAISE(const Outcomes above, Compare("greater_equal", column, value));
      outcomes = {Both(below.may_be_true, above.may_be_true),
                  Either(below.may_be_false, above.may_be_false)};
    } else {
      ARROW_ASSIGN_OR_RAISE(const Outcomes of_min, Test(function, column.min, value));
      ARROW_ASSIGN_OR_RAISE(const Outcomes of_max, Test(function, column.max, value));
      outcomes = {
          Either(of_min.may_be_true, of_max.may_be_true),
          column.may_be_nan() ? All(true) : Either(of_min.may_be_false, of_max.may_be_false)};
    }
    return Outcomes{Both(outcomes.may_be_true, column.may_be_valid),
                    Both(outcomes.may_be_false, column.may_be_valid)};
  }

  Result<Outcomes> IsIn(const Bounds& column, const compute::SetLookupOptions& options) const {
    if (!options.value_set.is_array()) return Unknown();
    const ArrayPtr set = options.value_set.make_array();
    // Elsewhere `is_in` rounds its values in ways that a comparison does not.
    const auto both = [&](bool (*is)(arrow::Type::type)) {
      return is(set->type_id()) && is(column.min->type_id());
    };
    const bool exact = both(arrow::is_integer) || both(arrow::is_base_binary_like) ||
                       (set->type()->Equals(column.min->type()) && !column.may_be_nan());
    if (!exact || set->length() > kMostSetValues) return Unknown();
    Outcomes outcomes{set->null_count() > 0 ? column.may_be_null : All(false), All(true)};
    for (int64_t i = 0; i < set->length(); ++i) {
      if (set->IsNull(i)) continue;
      ARROW_ASSIGN_OR_RAISE(const ScalarPtr value, set->GetScalar(i));
      ARROW_ASSIGN_OR_RAISE(const Outcomes equal,
                            Compare("equal", column, compute::literal(value)));
      outcomes.may_be_true = Either(std::move(outcomes.may_be_true), equal.may_be_true);
    }
    return outcomes;
  }

  Result<Outcomes> Analyse(const Expression& expression) const {
    if (IsConstant(expression)) return EvaluateConstant(expression);
    if (const Bounds* flag = BoundsOf(expression)) {
      return Compare("equal", *flag, compute::literal(true));
    }
    const Expression::Call* call = expression.call();
    if (call == nullptr || call->arguments.empty()) return Unknown();
    return call->arguments.size() == 1 ? Unary(*call) : Binary(*call);
  }

  Result<Outcomes> Unary(const Expression::Call& call) const {
    if (call.function_name == "invert") return Of(call.arguments[0]).Negated();
    const Bounds* column = BoundsOf(call.arguments[0]);
    if (column == nullptr) return Unknown();
    if (call.function_name == "is_valid")
      return Outcomes{column->may_be_valid, column->may_be_null};
    if (call.function_name == "is_null") {
      const auto* options = static_cast<const compute::NullOptions*>(call.options.get());
      const bool nan_counts = options != nullptr && options->nan_is_null && column->may_be_nan();
      return Outcomes{nan_counts ? All(true) : column->may_be_null, column->may_be_valid};
    }
    if (call.function_name != "is_in" || !call.options) return Unknown();
    return IsIn(*column, static_cast<const compute::SetLookupOptions&>(*call.options));
  }

  Result<Outcomes> Binary(const Expression::Call& call) const {
    static const std::map<std::string, std::string> mirrored = {
        {"equal", "equal"},  {"not_equal", "not_equal"},      {"less", "greater"},
        {"greater", "less"}, {"less_equal", "greater_equal"}, {"greater_equal", "less_equal"}};
    const std::string& function = call.function_name;
    const Expression& left = call.arguments[0];
    const Expression& right = call.arguments[1];
    if (function == "and_kleene" || function == "and") {
      const Outcomes a = Of(left);
      const Outcomes b = Of(right);
      return Outcomes{Both(a.may_be_true, b.may_be_true), Either(a.may_be_false, b.may_be_false)};
    }
    if (function == "or_kleene" || function == "or") {
      const Outcomes a = Of(left);
      const Outcomes b = Of(right);
      return Outcomes{Either(a.may_be_true, b.may_be_true), Both(a.may_be_false, b.may_be_false)};
    }
    if (!mirrored.contains(function)) return Unknown();
    if (const Bounds* column = BoundsOf(left); column != nullptr && right.literal() != nullptr) {
      return Compare(function, *column, right);
    }
    if (const Bounds* column = BoundsOf(right); column != nullptr && left.literal() != nullptr) {
      return Compare(mirrored.at(function), *column, left);
    }
    return Unknown();
  }

  int64_t splits_;
  std::map<std::string, Bounds> columns_;
};

}  // namespace

Result<std::vector<bool>> SplitsThatMayMatch(const Source& source, const Expression& predicate,
                                             const std::map<std::string, std::string>& columns,
                                             const OpenContext& context) {
  std::map<std::string, Bounds> known;
  for (const auto& [name, column] : columns) {
    ARROW_ASSIGN_OR_RAISE(const std::vector<ValueRange> ranges,
                          source.ColumnStatistics(column, context));
    if (ranges.empty()) continue;
    auto bounds = Tabulate(ranges, source.info().schema->GetFieldByName(column)->type());
    if (bounds.ok()) known.emplace(name, *std::move(bounds));
  }
  const int64_t splits = source.info().num_splits;
  return known.empty() ? Flags(splits, true)
                       : Judge(splits, std::move(known)).Of(predicate).may_be_true;
}

}  // namespace feedrail::internal
