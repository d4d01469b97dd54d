#include "feedrail/operators/fill_null.h"

#include <arrow/array.h>
#include <arrow/array/util.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/type.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/json_values.h"
#include "feedrail/core/marks.h"
#include "feedrail/core/tensors.h"

namespace feedrail::internal {
namespace {

using ScalarPtr = std::shared_ptr<arrow::Scalar>;
using arrow::Type;

/// `value` as one row of `type`; null if that type does not hold such values.
ArrayPtr AsRow(const ScalarPtr& value, const TypePtr& type) {
  const auto is_text = [](const arrow::DataType& of) {
    return arrow::is_base_binary_like(of.id()) || arrow::is_binary_view_like(of.id());
  };
  const auto is_time = [](const arrow::DataType& of) {
    return arrow::is_temporal(of.id()) || of.id() == Type::DURATION;
  };
  if (is_text(*value->type) != is_text(*type) || is_time(*value->type) != is_time(*type)) {
    return nullptr;
  }
  const ArrayPtr given = arrow::MakeArrayFromScalar(*value, 1).ValueOr(nullptr);
  return given ? CastArray(given, type, Casting::kRounding).ValueOr(nullptr) : nullptr;
}

Result<ArrayPtr> ReplaceNullRows(const ArrayPtr& array, const ArrayPtr& row) {
  if (array->null_count() == 0) return array;
  const SchemaPtr schema = arrow::schema({arrow::field("", array->type())});
  std::vector<RowRef> picks(array->length());
  for (uint32_t i = 0; i < picks.size(); ++i)
    picks[i] = array->IsNull(i) ? RowRef{1, 0} : RowRef{0, i};
  ARROW_ASSIGN_OR_RAISE(const BatchPtr filled,
                        Gather({arrow::RecordBatch::Make(schema, array->length(), {array}),
                                arrow::RecordBatch::Make(schema, 1, {row})},
                               picks));
  return filled->column(0);
}

/// Null if the array cannot hold the value.
Result<ArrayPtr> Fill(const ArrayPtr& array, const ScalarPtr& value) {
  const TypePtr& type = array->type();
  if (type->id() == Type::NA)
    return arrow::MakeArrayFromScalar(*value, array->length(), BufferPool());
  if (IsJson(*type)) {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr given, arrow::MakeArrayFromScalar(*value, 1));
    const ArrayPtr row = CastArray(given, type, Casting::kWiden).ValueOr(nullptr);
    return row ? ReplaceNullRows(array, row) : nullptr;
  }
  if (type->id() == Type::DICTIONARY) {
    const TypePtr& plain = static_cast<const arrow::DictionaryType&>(*type).value_type();
    ARROW_ASSIGN_OR_RAISE(ArrayPtr values, CastArray(array, plain));
    ARROW_ASSIGN_OR_RAISE(values, Fill(values, value));
    if (!values) return nullptr;
    return array->null_count() == 0 ? array : CastArray(values, type);
  }
  if (IsTensor(*type) && !FormOf(type).shape) {
    // As in a list, a null row has no shape to fill.
    auto data = array->data()->Copy();
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr lists, Fill(arrow::MakeArray(data->child_data[0]), value));
    if (!lists) return nullptr;
    data->child_data[0] = lists->data();
    return arrow::MakeArray(data);
  }
  if (type->id() == Type::EXTENSION) {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr values,
                          Fill(static_cast<const arrow::ExtensionArray&>(*array).storage(), value));
    return values ? arrow::ExtensionType::WrapArray(type, values) : nullptr;
  }
  if (!IsList(*type) || value->type->num_fields() > 0) {
    const ArrayPtr row = AsRow(value, type);
    return row ? ReplaceNullRows(array, row) : nullptr;
  }
  auto data = array->data()->Copy();
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr values, Fill(arrow::MakeArray(data->child_data[0]), value));
  if (!values || !values->type()->Equals(type->field(0)->type())) return nullptr;
  data->child_data[0] = values->data();
  if (type->id() != Type::FIXED_SIZE_LIST) return arrow::MakeArray(data);
  // A null row of a fixed size becomes a row of the value.
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr null_row, arrow::MakeArrayOfNull(type, 1));
  auto row = null_row->data()->Copy();
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr row_values,
                        Fill(arrow::MakeArray(row->child_data[0]), value));
  return ReplaceNullRows(arrow::MakeArray(data), arrow::MakeArray(arrow::ArrayData::Make(
                                                     type, 1, {nullptr}, {row_values->data()}, 0)));
}

class FillNulls final : public NativeOperator {
 public:
  explicit FillNulls(FillNullOptions options)
      : NativeOperator("fill_null",
                       options.value ? options.value->ToString()
                                     : Join(options.values,
                                            [](const auto& pair) {
                                              return pair.first + ": " + pair.second->ToString();
                                            }),
                       CountEffect::kKeeps),
        everywhere_(std::move(options.value)),
        named_(std::move(options.values)) {}

  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }

  OperatorPtr Narrowed(const Names& wanted) const override {
    FillNullOptions narrow{everywhere_, named_};
    std::erase_if(narrow.values, [&](const auto& pair) { return !wanted.contains(pair.first); });
    return std::make_shared<FillNulls>(std::move(narrow));
  }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return everywhere_ || named_.contains(output) ? std::nullopt : std::optional(output);
  }

 private:
  Result<BatchPtr> Transform(const BatchPtr& input) const override {
    for (const auto& [name, value] : named_)
      ARROW_RETURN_NOT_OK(FindColumn(*input->schema(), name));
    arrow::FieldVector fields = input->schema()->fields();
    arrow::ArrayVector columns = input->columns();
    for (size_t c = 0; c < columns.size(); ++c) {
      const auto entry = named_.find(fields[c]->name());
      const ScalarPtr& value = entry != named_.end() ? entry->second : everywhere_;
      if (!value) continue;
      ARROW_ASSIGN_OR_RAISE(ArrayPtr filled, Fill(columns[c], value));
      if (filled) {
        fields[c] = WithMark(fields[c]->WithType(filled->type()), kTentativeMark, "");
        columns[c] = std::move(filled);
      } else if (!everywhere_) {
        return SchemaError("column '", fields[c]->name(), "' is ", *fields[c]->type(),
                           " and cannot hold ", value->ToString(), ". Cast it first.");
      }
    }
    return arrow::RecordBatch::Make(arrow::schema(std::move(fields), input->schema()->metadata()),
                                    input->num_rows(), std::move(columns));
  }

  ScalarPtr everywhere_;
  std::map<std::string, ScalarPtr> named_;
};

}  // namespace

void Visit(Fields& field, FillNullOptions& x) {
  field("value", x.value);
  field("values", x.values, {.is_required = true});
  const auto is_null = [](const auto& pair) { return !pair.second->is_valid; };
  if ((x.value && !x.value->is_valid) || std::ranges::any_of(x.values, is_null)) {
    field.Require(Status::Invalid("fill_null needs a value other than None."));
  }
}

FEEDRAIL_REGISTER(StepType, kFillNullStep, StepType::Of<FillNulls, FillNullOptions>("fill_null"));

}  // namespace feedrail::internal
