#include "feedrail/exec/write/partitions.h"

#include <arrow/array.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/row/grouper.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/type.h>

#include <algorithm>

#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"

namespace feedrail::internal {
namespace {

TypePtr KeyType(const TypePtr& type) {
  if (type->id() == arrow::Type::DICTIONARY) {
    return KeyType(static_cast<const arrow::DictionaryType&>(*type).value_type());
  }
  const bool as_text = type->id() == arrow::Type::STRING_VIEW ||
                       type->id() == arrow::Type::LARGE_STRING || type->id() == arrow::Type::NA;
  return as_text ? arrow::utf8() : type;
}

}  // namespace

Status CheckPartitionColumns(const arrow::Schema& schema, const std::vector<std::string>& columns) {
  for (const std::string& name : columns) {
    ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(schema, name));
    if (std::ranges::count(columns, name) > 1) {
      return Status::Invalid("partition_cols names '", name, "' twice.");
    }
    const arrow::Type::type id = KeyType(schema.field(index)->type())->id();
    if (name.empty() || !(arrow::is_integer(id) || arrow::is_date(id) || id == arrow::Type::BOOL ||
                          id == arrow::Type::STRING)) {
      return SchemaError("column '", name, "' is ", *schema.field(index)->type(),
                         ", which cannot name a folder. Partition by integers, strings, booleans "
                         "or dates.");
    }
  }
  if (std::ssize(columns) < schema.num_fields()) return {};
  return SchemaError("every column is a partition column, which leaves none for the files.");
}

Result<std::vector<PartitionRows>> SplitByPartition(const BatchPtr& batch,
                                                    const std::vector<std::string>& columns) {
  ARROW_RETURN_NOT_OK(CheckPartitionColumns(*batch->schema(), columns));
  arrow::compute::ExecBatch keys({}, batch->num_rows());
  for (const std::string& name : columns) {
    const ArrayPtr column = batch->GetColumnByName(name);
    ARROW_ASSIGN_OR_RAISE(keys.values.emplace_back(), CastArray(column, KeyType(column->type())));
  }
  ARROW_ASSIGN_OR_RAISE(const auto grouper, arrow::compute::Grouper::Make(keys.GetTypes()));
  ARROW_ASSIGN_OR_RAISE(const arrow::Datum groups,
                        grouper->Consume(arrow::compute::ExecSpan(keys)));
  std::vector<std::vector<RowRef>> members(grouper->num_groups());
  const auto* group_of = groups.array()->GetValues<uint32_t>(1);
  for (uint32_t row = 0; row < batch->num_rows(); ++row) members[group_of[row]].push_back({0, row});

  std::vector<int> others;
  for (int c = 0; c < batch->num_columns(); ++c) {
    if (std::ranges::count(columns, batch->column_name(c)) == 0) others.push_back(c);
  }
  ARROW_ASSIGN_OR_RAISE(const BatchPtr stored, batch->SelectColumns(others));
  std::vector<PartitionRows> parts;
  for (const std::vector<RowRef>& rows : members) {
    PartitionRows& part = parts.emplace_back();
    for (size_t key = 0; key < columns.size(); ++key) {
      ARROW_ASSIGN_OR_RAISE(const auto value, keys[key].make_array()->GetScalar(rows[0].row));
      ARROW_RETURN_NOT_OK(part.name.Add(columns[key], *value, columns.size() - key));
    }
    ARROW_ASSIGN_OR_RAISE(part.rows, Gather({stored}, rows));
  }
  return parts;
}

}  // namespace feedrail::internal
