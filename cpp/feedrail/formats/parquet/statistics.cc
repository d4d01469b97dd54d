#include "feedrail/formats/parquet/statistics.h"

#include <arrow/compute/exec.h>
#include <arrow/scalar.h>
#include <arrow/type.h>
#include <parquet/schema.h>
#include <parquet/statistics.h>

namespace feedrail::internal::pq {
namespace {

/// `value` is a null pointer or a null scalar for a column of nulls.
ValueRange Constant(std::shared_ptr<arrow::Scalar> value) {
  if (value && !value->is_valid) value = nullptr;
  return {value, value, value == nullptr, value != nullptr, true};
}

/// The kinds of type within which a cast never swaps two values.
enum class Order : uint8_t { kNone, kBoolean, kNumber, kBytes, kDate, kTime, kTimestamp };

Order OrderOf(const arrow::DataType& type) {
  const arrow::Type::type id = type.id();
  if (id == arrow::Type::DICTIONARY) {
    return OrderOf(*static_cast<const arrow::DictionaryType&>(type).value_type());
  }
  if (id == arrow::Type::BOOL) return Order::kBoolean;
  if (arrow::is_numeric(id) || arrow::is_decimal(id)) return Order::kNumber;
  if (arrow::is_base_binary_like(id)) return Order::kBytes;
  if (arrow::is_date(id)) return Order::kDate;
  if (arrow::is_time(id)) return Order::kTime;
  return id == arrow::Type::TIMESTAMP ? Order::kTimestamp : Order::kNone;
}

bool KeepsOrder(const arrow::DataType& from, const arrow::DataType& to) {
  return OrderOf(from) != Order::kNone && OrderOf(from) == OrderOf(to);
}

/// Early writers compared the bytes of a decimal as signed, and said nothing of it.
bool HasSoundBounds(const parquet::FileMetaData& file, const parquet::ColumnDescriptor& column) {
  if (column.physical_type() != parquet::Type::BYTE_ARRAY &&
      column.physical_type() != parquet::Type::FIXED_LEN_BYTE_ARRAY) {
    return true;
  }
  return column.column_order().get_order() == parquet::ColumnOrder::TYPE_DEFINED_ORDER &&
         !(column.logical_type()->is_decimal() &&
           file.writer_version().application_ == "parquet-cpp");
}

/// Rebasing moves early values, and a few of them past each other. So nothing is known of them but
/// that they stay early.
Status AllowForRebasing(ValueRange& range, const Calendar& calendar) {
  const TypePtr type = range.min->type;
  const bool is_date = type->id() == arrow::Type::DATE32;
  const auto is_early = [&](const arrow::Scalar& bound) {
    return (is_date ? static_cast<const arrow::Date32Scalar&>(bound).value
                    : static_cast<const arrow::TimestampScalar&>(bound).value) <
           calendar.FirstUnchanged(*type);
  };
  if (is_early(*range.min)) {
    ARROW_ASSIGN_OR_RAISE(range.min, arrow::MakeScalar(type, is_date ? INT32_MIN : INT64_MIN));
  }
  if (is_early(*range.max)) {
    ARROW_ASSIGN_OR_RAISE(range.max, arrow::MakeScalar(type, calendar.FirstUnchanged(*type)));
  }
  return {};
}

ValueRange IndexRange(const RangeIndex& index, const RowGroup& group,
                      const arrow::DataType& wanted) {
  if (!KeepsOrder(*arrow::int64(), wanted)) return {};
  const auto [min, max] = std::minmax(
      {index.At(group.rows_before + group.begin), index.At(group.rows_before + group.end - 1)});
  return {arrow::MakeScalar(min), arrow::MakeScalar(max), /*may_be_null=*/false};
}

ValueRange StoredRange(const Footer& footer, const RowGroup& group, int column,
                       const arrow::DataType& wanted) {
  const TypePtr& type = footer.stored->field(column)->type();
  if (type->id() == arrow::Type::NA) return Constant(nullptr);
  if (type->num_fields() > 0 || footer.leaves[column].size() != 1) return {};
  const auto statistics =
      footer.metadata->RowGroup(group.index)->ColumnChunk(footer.leaves[column][0])->statistics();
  if (!statistics) return {};
  ValueRange range;
  if (statistics->HasNullCount()) {
    range.may_be_null = statistics->null_count() != 0;
    range.may_be_valid = statistics->null_count() != group.rows;
  }
  const bool bounded =
      statistics->HasMinMax() && HasSoundBounds(*footer.metadata, *statistics->descr()) &&
      parquet::arrow::StatisticsAsScalars(*statistics, &range.min, &range.max).ok();
  if (!bounded || !KeepsOrder(*range.min->type, *type) || !KeepsOrder(*type, wanted) ||
      (footer.calendar.Rebases(*range.min->type) &&
       !AllowForRebasing(range, footer.calendar).ok())) {
    range.min = range.max = nullptr;
  }
  return range;
}

/// What holds of the rows of both.
Result<ValueRange> Cover(const ValueRange& first, const ValueRange& second) {
  ValueRange both = first.may_be_valid ? first : second;
  both.may_be_null = first.may_be_null || second.may_be_null;
  if (!first.may_be_valid || !second.may_be_valid) return both;
  if (!first.min || !second.min) return ValueRange{.may_be_null = both.may_be_null};
  for (const auto& [function, bound] :
       {std::pair("less", &ValueRange::min), std::pair("greater", &ValueRange::max)}) {
    // Also false of NaN, which has to spoil the bound.
    ARROW_ASSIGN_OR_RAISE(const auto wider,
                          arrow::compute::CallFunction(function, {second.*bound, first.*bound}));
    if (wider.scalar_as<arrow::BooleanScalar>().value ||
        !(second.*bound)->Equals(*(second.*bound))) {
      both.*bound = second.*bound;
    }
  }
  return both;
}

Result<ValueRange> StatisticsOfSplit(const Layout& layout, int64_t split, const Footer& footer,
                                     const arrow::Field& field) {
  const int column = footer.stored->GetFieldIndex(field.name());
  const RangeIndex* index = footer.IndexFor(field);
  if (column < 0 && index == nullptr)
    return Constant(layout.partitions.Find(field.name(), layout.FileOf(split)));
  ARROW_ASSIGN_OR_RAISE(const std::vector<RowGroup> groups, GroupsOf(layout, split, footer));
  if (groups.empty()) return ValueRange();
  const auto range_of = [&](const RowGroup& group) {
    return index != nullptr ? IndexRange(*index, group, *field.type())
                            : StoredRange(footer, group, column, *field.type());
  };
  ValueRange range = range_of(groups[0]);
  for (const RowGroup& group : std::span(groups).subspan(1)) {
    ARROW_ASSIGN_OR_RAISE(range, Cover(range, range_of(group)));
  }
  return range;
}

}  // namespace

Result<std::vector<ValueRange>> ColumnStatistics(const Layout& layout, const arrow::Field& field,
                                                 const OpenContext& context) {
  std::vector<ValueRange> ranges(layout.CountSplits());
  std::vector<size_t> files;
  std::vector<int64_t> first_splits;
  for (int64_t split = 0; split < layout.CountSplits(); ++split) {
    const size_t file = layout.FileOf(split);
    if (auto value = layout.partitions.Find(field.name(), file))
      ranges[split] = Constant(std::move(value));
    if (!files.empty() && files.back() == file) continue;
    files.push_back(file);
    first_splits.push_back(split);
  }
  first_splits.push_back(layout.CountSplits());
  const bool is_stored = std::ranges::any_of(layout.schemas, [&](const StoredSchema& each) {
    return each.schema->GetFieldIndex(field.name()) >= 0;
  });
  if (!is_stored) return ranges;
  const auto visit = [&](size_t i, const Result<FooterPtr>& footer) -> Status {
    if (!footer.ok() && !IsDataError(footer.status())) return footer.status();
    for (int64_t split = first_splits[i]; split < first_splits[i + 1]; ++split) {
      ranges[split] = {};
      if (!footer.ok()) continue;
      // Damaged statistics tell nothing.
      const auto range = Guarded([&] { return StatisticsOfSplit(layout, split, **footer, field); });
      if (range.ok()) ranges[split] = *range;
    }
    return {};
  };
  ARROW_RETURN_NOT_OK(layout.footers->ForEach(files, context, visit));
  return ranges;
}

}  // namespace feedrail::internal::pq
