#include "feedrail/operators/projection.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "feedrail/formats/parquet/annotations.h"

namespace feedrail::internal {
namespace {

class Select final : public NativeOperator {
 public:
  explicit Select(std::vector<std::string> columns)
      : NativeOperator("select_columns", Join(columns)), columns_(std::move(columns)) {}

  std::optional<Narrowed> Narrow(const Names& needed) const override {
    std::vector<std::string> columns = columns_;
    std::erase_if(columns, [&](const std::string& name) { return !needed.contains(name); });
    return Narrowed{std::make_shared<Select>(std::move(columns)), needed};
  }

  std::optional<std::string> InputFor(const std::string& output) const override { return output; }

 private:
  Result<BatchPtr> Transform(const BatchPtr& input) const override {
    return Project(*input, columns_);
  }

  std::vector<std::string> columns_;
};

class Drop final : public NativeOperator {
 public:
  explicit Drop(std::vector<std::string> columns)
      : NativeOperator("drop_columns", Join(columns)), columns_(columns.begin(), columns.end()) {}

  std::optional<Narrowed> Narrow(const Names& needed) const override {
    return Narrowed{std::make_shared<Drop>(std::vector<std::string>()), needed};
  }

  std::optional<std::string> InputFor(const std::string& output) const override { return output; }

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

class Rename final : public NativeOperator {
 public:
  explicit Rename(std::map<std::string, std::string> names)
      : NativeOperator(
            "rename_columns",
            Join(names, [](const auto& pair) { return pair.first + " -> " + pair.second; })),
        names_(std::move(names)) {}

  std::optional<Narrowed> Narrow(const Names& needed) const override {
    auto names = names_;
    std::erase_if(names, [&](const auto& pair) { return !needed.contains(pair.second); });
    Names inputs = needed;
    for (const auto& [from, to] : names) inputs.erase(to);
    for (const auto& [from, to] : names) inputs.insert(from);
    return Narrowed{std::make_shared<Rename>(std::move(names)), std::move(inputs)};
  }

  std::optional<std::string> InputFor(const std::string& output) const override {
    for (const auto& [from, to] : names_) {
      if (to == output) return from;
    }
    return output;
  }

 private:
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

Result<OperatorPtr> SelectColumns(std::vector<std::string> columns) {
  if (Names(columns.begin(), columns.end()).size() != columns.size()) {
    return Status::Invalid("select_columns names a column twice: ", Join(columns), ".");
  }
  return std::make_shared<Select>(std::move(columns));
}

Result<OperatorPtr> DropColumns(std::vector<std::string> columns) {
  return std::make_shared<Drop>(std::move(columns));
}

Result<OperatorPtr> RenameColumns(std::map<std::string, std::string> old_to_new) {
  return std::make_shared<Rename>(std::move(old_to_new));
}

Result<BatchPtr> Project(const arrow::RecordBatch& batch, const std::vector<std::string>& columns) {
  std::vector<int> indices;
  for (const std::string& name : columns) {
    ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(*batch.schema(), name));
    indices.push_back(index);
  }
  return batch.SelectColumns(indices);
}

}  // namespace feedrail::internal
