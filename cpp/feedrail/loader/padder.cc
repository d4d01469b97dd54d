#include "feedrail/loader/padder.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "feedrail/core/marks.h"
#include "feedrail/core/tensors.h"
#include "feedrail/loader/flat_lists.h"

namespace feedrail::internal {
namespace {

/// Whether it holds small floats, or tuples or lists whose items are each batched by themselves.
bool IsMarkedForPython(const arrow::Field& field) {
  return !MarkOf(field, kDtypeMark).empty() ||
         (!MarkOf(field, kValueMark).empty() && !IsMarkedArray(field)) ||
         (IsList(*field.type()) && IsMarkedForPython(*field.type()->field(0)));
}

bool IsPaddedNatively(const arrow::Field& field) {
  return CanPad(*field.type()) && !IsMarkedForPython(field);
}

/// Whether what is asked makes any difference to the column, or may be an error.
bool PaddingApplies(const arrow::Field& field, const ColumnPadding& asked) {
  const TensorForm form = FormOf(field.type());
  const auto* dictionary = dynamic_cast<const arrow::DictionaryType*>(form.values.get());
  const arrow::Type::type values = (dictionary ? dictionary->value_type() : form.values)->id();
  const bool holds_numbers = values == arrow::Type::BOOL || arrow::is_numeric(values);
  if (asked.padding.widens_fixed) return true;
  if (!holds_numbers && asked.is_named) return true;
  if (!form.shape) {
    return (holds_numbers || values == arrow::Type::NA) &&
           asked.ragged != ColumnPadding::Ragged::kKept;
  }
  return holds_numbers && asked.casts_fixed && asked.padding.type.value_or(values) != values;
}

std::vector<ColumnPart> PartsOfColumn(const BatchRows& rows, int column) {
  if (rows.parts.empty())
    return {{rows.block->column_data()[column].get(), rows.offset, rows.rows}};
  std::vector<ColumnPart> parts;
  parts.reserve(rows.parts.size());
  for (const Block& part : rows.parts) {
    parts.push_back({part.rows->column_data()[column].get(), 0, part.num_rows()});
  }
  return parts;
}

}  // namespace

Result<PaddedColumn> ColumnPadding::Apply(const std::string& name,
                                          std::span<const ColumnPart> parts) const {
  if (ragged == Ragged::kOffsets && !FormOf(parts[0].data->type).shape) {
    ARROW_ASSIGN_OR_RAISE(FlatLists flat, FlattenColumn(name, parts, padding.type));
    return PaddedColumn{std::move(flat.values), std::move(flat.offsets)};
  }
  ARROW_ASSIGN_OR_RAISE(NdArray values, PadColumn(name, parts, padding));
  return PaddedColumn{std::move(values)};
}

bool Padder::Outline::has_work() const { return std::ranges::any_of(outputs, &Output::is_ours); }

Result<std::vector<PaddedColumn>> Padder::Outline::Apply(const BatchRows& rows) const {
  ARROW_RETURN_NOT_OK(failure);
  std::vector<PaddedColumn> arrays(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Output& output = outputs[i];
    if (!output.is_ours) continue;
    ARROW_ASSIGN_OR_RAISE(arrays[i], output.asked->Apply(schema->field(output.column)->name(),
                                                         PartsOfColumn(rows, output.column)));
  }
  return arrays;
}

const ColumnPadding& Padder::AskedOf(const std::string& name) const {
  const auto found = options_.named.find(name);
  return found == options_.named.end() ? options_.common : found->second;
}

bool Padder::Takes(const arrow::Field& field) const {
  return IsPaddedNatively(field) && PaddingApplies(field, AskedOf(field.name()));
}

std::shared_ptr<const Padder::Outline> Padder::OutlineOf(const BatchRows& rows) {
  const SchemaPtr& schema = rows.schema();
  const std::scoped_lock lock(mutex_);
  if (last_ && last_->schema == schema) return last_;
  Outline outline{.schema = schema};
  std::vector<Output> masks;
  for (int c = 0; c < schema->num_fields(); ++c) {
    const arrow::Field& field = *schema->field(c);
    const ColumnPadding& asked = AskedOf(field.name());
    if (asked.padding.is_mask) {
      outline.failure = SchemaError("mask_columns would add '", field.name(),
                                    "', which is a column already. Choose another name, or leave "
                                    "that column out with drop_columns.");
    }
    if (!asked.mask.empty() && !MarkOf(field, kPackedMark).empty()) {
      outline.failure = SchemaError("mask_columns names '", field.name(),
                                    "', whose padding by pack looks like tokens. Pass "
                                    "segments=True to pack: the mask is segment_ids > 0.");
    }
    outline.replaces.push_back(PaddingApplies(field, asked));
    if (!outline.replaces.back()) continue;
    const bool is_ours = IsPaddedNatively(field);
    outline.outputs.push_back({field.name(), c, &asked, is_ours});
    if (!asked.mask.empty()) masks.push_back({asked.mask, c, &AskedOf(asked.mask), is_ours});
  }
  outline.outputs.insert(outline.outputs.end(), masks.begin(), masks.end());
  return last_ = std::make_shared<const Outline>(std::move(outline));
}

int64_t Padder::BytesFor(const BatchRows& rows) {
  const std::shared_ptr<const Outline> outline = OutlineOf(rows);
  int64_t bytes = 0;
  for (const Output& output : outline->outputs) {
    const ColumnPadding& asked = *output.asked;
    const bool is_view = asked.ragged == ColumnPadding::Ragged::kOffsets && !asked.padding.type &&
                         rows.parts.empty();
    if (!output.is_ours || is_view) continue;
    const int64_t own = PaddedBytes(PartsOfColumn(rows, output.column), asked.padding);
    if (__builtin_add_overflow(bytes, own, &bytes)) return std::numeric_limits<int64_t>::max();
  }
  return bytes;
}

}  // namespace feedrail::internal
