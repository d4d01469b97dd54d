#include "feedrail/operators/projection.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "feedrail/formats/parquet/annotations.h"

namespace feedrail::internal {
namespace {

class SelectOperator final : public NativeOperator {
 public:
  explicit SelectOperator(SelectOptions options)
      : NativeOperator("select_columns", Join(options.columns), CountEffect::kKeeps),
        columns_(std::move(options.columns)) {}

  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }

  OperatorPtr Narrowed(const Names& wanted) const override {
    SelectOptions narrow{columns_};
    std::erase_if(narrow.columns, [&](const std::string& name) { return !wanted.contains(name); });
    return std::make_shared<SelectOperator>(std::move(narrow));
  }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output;
  }

 private:
  Result<BatchPtr> Transform(const BatchPtr& input) const override {
    return Project(*input, columns_);
  }

  std::vector<std::string> columns_;
};

class DropOperator final : public NativeOperator {
 public:
  explicit DropOperator(const DropOptions& options)
      : NativeOperator("drop_columns", Join(options.columns), CountEffect::kKeeps),
        columns_(options.columns.begin(), options.columns.end()) {}

  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }

  OperatorPtr Narrowed(const Names& /*wanted*/) const override { return MakeIdentity(); }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output;
  }

 private:
  Result<BatchPtr> Transform(const BatchPtr& input) const override {
    for (const std::string& name : columns_)
      ARROW_RETURN_NOT_OK(FindColumn(*input->schema(), name));
    std::vector<int> kept;
    for (int c = 0; c < input->num_columns(); ++c) {
      if (!columns_.contains(input->column_name(c))) kept.push_back(c);
    }
    return input->SelectColumns(kept);
  }

  Names columns_;
};

class RenameOperator final : public NativeOperator {
 public:
  explicit RenameOperator(RenameOptions options)
      : NativeOperator(
            "rename_columns",
            Join(options.names, [](const auto& pair) { return pair.first + " -> " + pair.second; }),
            CountEffect::kKeeps),
        names_(std::move(options.names)) {}

  std::optional<Names> NeededColumns(const Names& wanted) const override {
    Names inputs = wanted;
    const auto names = Wanted(wanted).names;
    for (const auto& [from, to] : names) inputs.erase(to);
    for (const auto& [from, to] : names) inputs.insert(from);
    return inputs;
  }

  OperatorPtr Narrowed(const Names& wanted) const override {
    return std::make_shared<RenameOperator>(Wanted(wanted));
  }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    for (const auto& [from, to] : names_) {
      if (to == output) return from;
    }
    return output;
  }

 private:
  RenameOptions Wanted(const Names& wanted) const {
    RenameOptions narrow{names_};
    std::erase_if(narrow.names, [&](const auto& pair) { return !wanted.contains(pair.second); });
    return narrow;
  }

  Result<BatchPtr> Transform(const BatchPtr& input) const override {
    arrow::FieldVector fields = input->schema()->fields();
    std::map<std::string, std::optional<std::string>> sources;
    for (const auto& [from, to] : names_) {
      ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(*input->schema(), from));
      fields[index] = fields[index]->WithName(to);
      sources[to] = from;
    }
    const SchemaPtr schema =
        arrow::schema(std::move(fields), pq::WithClassNamesOf(*input->schema(), sources));
    for (const auto& [from, to] : names_) ARROW_RETURN_NOT_OK(FindColumn(*schema, to));
    return arrow::RecordBatch::Make(schema, input->num_rows(), input->column_data());
  }

  std::map<std::string, std::string> names_;
};

}  // namespace

void Visit(Fields& field, SelectOptions& x) {
  field("cols", x.columns);
  if (Names(x.columns.begin(), x.columns.end()).size() != x.columns.size()) {
    field.Require(Status::Invalid("select_columns names a column twice: ", Join(x.columns), "."));
  }
}

void Visit(Fields& field, DropOptions& x) { field("cols", x.columns); }

void Visit(Fields& field, RenameOptions& x) { field("names", x.names); }

FEEDRAIL_REGISTER(StepType, kSelectStep,
                  StepType::Of<SelectOperator, SelectOptions>("select_columns"));
FEEDRAIL_REGISTER(StepType, kDropStep, StepType::Of<DropOperator, DropOptions>("drop_columns"));
FEEDRAIL_REGISTER(StepType, kRenameStep,
                  StepType::Of<RenameOperator, RenameOptions>("rename_columns"));

OperatorPtr MakeIdentity() { return std::make_shared<DropOperator>(DropOptions()); }

Result<BatchPtr> Project(const arrow::RecordBatch& batch, const std::vector<std::string>& columns) {
  std::vector<int> indices;
  for (const std::string& name : columns) {
    ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(*batch.schema(), name));
    indices.push_back(index);
  }
  return batch.SelectColumns(indices);
}

}  // namespace feedrail::internal
