#include "feedrail/formats/tfrecord/column_builder.h"

#include <arrow/array/data.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/utf8.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/clock.h"
#include "feedrail/core/nesting.h"
#include "feedrail/formats/source.h"

namespace feedrail::internal::tfrecord {
namespace {

using arrow::ArrayData;
using arrow::Type;

std::shared_ptr<arrow::DataType> TypeOnWire(Kind kind) {
  return kind == Kind::kInt64   ? arrow::int64()
         : kind == Kind::kFloat ? arrow::float32()
         : kind == Kind::kBytes ? arrow::binary()
                                : arrow::null();
}

int64_t ValueBytes(Kind kind) { return kind == Kind::kInt64 ? 8 : kind == Kind::kNone ? 0 : 4; }

std::pair<int64_t, int64_t> IntegerLimits(const arrow::DataType& type) {
  if (type.id() == Type::BOOL) return {0, 1};
  if (arrow::is_time(type.id())) {
    constexpr std::array<int64_t, 4> kPerSecond = {1, 1'000, 1'000'000, 1'000'000'000};
    return {0, kSecondsPerDay * kPerSecond[static_cast<const arrow::TimeType&>(type).unit()] - 1};
  }
  const int spare_bits = 64 - type.bit_width();
  if (!arrow::is_unsigned_integer(type.id())) {
    return {INT64_MIN >> spare_bits, INT64_MAX >> spare_bits};
  }
  return {0, std::min<uint64_t>(INT64_MAX, UINT64_MAX >> spare_bits)};
}

Result<std::shared_ptr<arrow::Buffer>> Take(arrow::BufferBuilder& builder, int64_t size) {
  builder.Rewind(size);
  if (builder.capacity() <= 2 * size + 1024) return builder.Finish();
  // Shrinking returns no memory, and a block is charged only for its size.
  arrow::BufferBuilder exact(BufferPool());
  if (size > 0) ARROW_RETURN_NOT_OK(exact.Append(builder.data(), size));
  builder.Reset();
  return exact.Finish();
}

int64_t OffsetAt(const arrow::BufferBuilder& offsets, int64_t index) {
  return Load<int32_t>(offsets.data() + 4 * index);
}

Status AppendOffset(arrow::BufferBuilder& offsets, int64_t offset) {
  const auto narrow = static_cast<int32_t>(offset);
  return offsets.Append(&narrow, sizeof(narrow));
}

Status SetNulls(ArrayData& array, const std::vector<int64_t>& nulls) {
  const int64_t count = std::ranges::lower_bound(nulls, array.length) - nulls.begin();
  if (count == 0 || array.type->id() == Type::NA) return {};
  const int64_t size = arrow::bit_util::BytesForBits(array.length);
  ARROW_ASSIGN_OR_RAISE(array.buffers[0], NewBuffer(size));
  uint8_t* const bits = array.buffers[0]->mutable_data();
  std::memset(bits, 0xFF, size);
  for (int64_t i = 0; i < count; ++i) arrow::bit_util::ClearBit(bits, nulls[i]);
  array.null_count = count;
  return {};
}

/// Makes `length` lists of the child's items. A fixed-size level does not use `offsets`.
Result<std::shared_ptr<ArrayData>> Wrap(const std::shared_ptr<arrow::DataType>& level,
                                        int64_t length, arrow::BufferBuilder& offsets,
                                        std::shared_ptr<ArrayData> child) {
  auto list = ArrayData::Make(level, length, {nullptr}, {std::move(child)}, 0);
  if (StorageOf(level)->id() == Type::LIST) {
    ARROW_ASSIGN_OR_RAISE(list->buffers.emplace_back(), Take(offsets, 4 * (length + 1)));
  } else if (StorageOf(level)->id() == Type::LARGE_LIST) {
    ARROW_ASSIGN_OR_RAISE(auto wide, NewBuffer(8 * (length + 1)));
    for (int64_t i = 0; i <= length; ++i) Store(wide->mutable_data() + 8 * i, OffsetAt(offsets, i));
    list->buffers.push_back(std::move(wide));
  }
  return list;
}

/// From the type on the wire to the column's. The values are known to fit.
Result<std::shared_ptr<ArrayData>> ConvertFromWire(std::shared_ptr<ArrayData> values,
                                                   const ColumnLayout& layout) {
  arrow::compute::ExecContext context(BufferPool());
  const auto temporal = TemporalStorage(*layout.value_type);
  const auto& stored = temporal ? temporal : layout.value_type;
  if (stored->id() != values->type->id() && stored->id() != Type::STRING) {
    const auto options = arrow::compute::CastOptions::Unsafe(stored);
    ARROW_ASSIGN_OR_RAISE(const auto cast, arrow::compute::Cast(values, options, &context));
    values = cast.array();
  }
  values->type = layout.value_type;
  if (const auto leaf = StorageOf(layout.leaf); leaf->id() == Type::DICTIONARY) {
    ARROW_ASSIGN_OR_RAISE(const auto encoded,
                          arrow::compute::CallFunction("dictionary_encode", {values}, &context));
    const auto cast =
        arrow::compute::Cast(encoded, arrow::compute::CastOptions::Safe(leaf), &context);
    if (!cast.ok()) {
      return SchemaError("column ", Quote(layout.field->name()), " does not fit ", leaf->ToString(),
                         ": ", cast.status().message(), ". Give it a wider index type.");
    }
    values = cast->array();
  }
  values->type = layout.leaf;
  return values;
}

}  // namespace

ColumnBuilder::ColumnBuilder(const ColumnLayout& layout)
    : layout_(layout),
      values_(BufferPool()),
      strings_(BufferPool()),
      cell_offsets_(BufferPool()),
      row_offsets_(BufferPool()) {
  const Type::type id = layout.value_type->id();
  const bool is_text = arrow::is_string(id) || id == Type::STRING_VIEW;
  if (is_text) arrow::util::InitializeUTF8();
  needs_check_ = layout.kind == Kind::kInt64
                     ? IntegerLimits(*layout.value_type).first != INT64_MIN || id == Type::DATE64
                     : is_text || id == Type::FIXED_SIZE_BINARY || id == Type::HALF_FLOAT;
  scalar_kind_ = layout.levels.empty() && !needs_check_ ? layout.kind : Kind::kNone;
}

template <typename... Args>
Status ColumnBuilder::Mismatch(Args&&... args) const {
  return SchemaError(layout_.steps ? "feature list " : "feature ", Quote(layout_.feature), " ",
                     std::forward<Args>(args)..., ", but its column has type ",
                     layout_.field->type()->ToString(), ".");
}

Status ColumnBuilder::Start(int64_t rows, const ColumnDensity& density) {
  rows_ = cells_ = 0;
  null_cells_.clear();
  null_rows_.clear();
  const auto begin = [&](arrow::BufferBuilder& buffer, double row_bytes, bool offsets) {
    const double bytes = std::min<double>(row_bytes * static_cast<double>(rows), 2 * kBlockBytes);
    buffer.Reset();
    ARROW_RETURN_NOT_OK(buffer.Reserve(static_cast<int64_t>(bytes) + 2 * kOutputSlack));
    return offsets ? AppendOffset(buffer, 0) : Status();
  };
  const bool has_strings = layout_.kind == Kind::kBytes;
  const double values =
      layout_.ragged ? density.values : density.cells * static_cast<double>(layout_.unit);
  ARROW_RETURN_NOT_OK(
      begin(values_, values * static_cast<double>(ValueBytes(layout_.kind)), has_strings));
  if (has_strings) ARROW_RETURN_NOT_OK(begin(strings_, density.string_bytes, false));
  if (layout_.ragged) ARROW_RETURN_NOT_OK(begin(cell_offsets_, 4 * density.cells, true));
  return layout_.steps ? begin(row_offsets_, 4, true) : Status();
}

int64_t ColumnBuilder::value_count() const {
  if (layout_.kind == Kind::kInt64) return values_.length() / 8;
  return values_.length() / 4 - (layout_.kind == Kind::kBytes ? 1 : 0);
}

Status ColumnBuilder::AppendAbsent() {
  if (!layout_.field->nullable()) return Mismatch("is absent and may not be null");
  if (!layout_.steps) return AppendNullCell();
  for (int64_t i = 0; i < layout_.fixed_steps; ++i) ARROW_RETURN_NOT_OK(AppendNullCell());
  null_rows_.push_back(rows_++);
  return AppendOffset(row_offsets_, cells_);
}

Status ColumnBuilder::AppendNullCell() {
  null_cells_.push_back(cells_++);
  if (layout_.ragged) return AppendOffset(cell_offsets_, value_count() / layout_.unit);
  if (layout_.kind != Kind::kBytes) {
    return values_.Append(layout_.unit * ValueBytes(layout_.kind), 0);
  }
  const int64_t width = std::max(0, layout_.value_type->byte_width());
  for (int64_t i = 0; i < layout_.unit; ++i) {
    ARROW_RETURN_NOT_OK(strings_.Append(width, 0));
    ARROW_RETURN_NOT_OK(AppendOffset(values_, strings_.length()));
  }
  return {};
}

Status ColumnBuilder::AppendString(Bytes value) {
  ++cells_;
  return AppendRun(value);
}

Status ColumnBuilder::AppendSteps(Bytes message) {
  const int64_t first = cells_;
  Status status;
  if (!ForEachStep(message, [&](Bytes step) { return (status = AppendCell(step)).ok(); })) {
    return status.ok() ? NotAnExample() : status;
  }
  if (layout_.fixed_steps >= 0 && cells_ - first != layout_.fixed_steps) {
    return Mismatch("has ", cells_ - first, " steps");
  }
  ++rows_;
  return AppendOffset(row_offsets_, cells_);
}

Status ColumnBuilder::AppendRun(Bytes run) {
  const int64_t size = std::ssize(run);
  if (layout_.kind == Kind::kInt64) {
    if (!HasRoom(values_, 8 * size + kOutputSlack)) {
      ARROW_RETURN_NOT_OK(values_.Reserve(8 * varints_.count(run) + kOutputSlack));
    }
    const int64_t count =
        varints_.decode(run, reinterpret_cast<int64_t*>(values_.mutable_data() + values_.length()));
    if (count < 0) return NotAnExample();
    values_.UnsafeAdvance(8 * count);
    return {};
  }
  if (layout_.kind == Kind::kFloat) {
    return size % 4 == 0 ? values_.Append(run.data(), size) : NotAnExample();
  }
  ARROW_RETURN_NOT_OK(strings_.Append(run.data(), size));
  return AppendOffset(values_, strings_.length());
}

Status ColumnBuilder::AppendCell(Bytes message) {
  Feature feature;
  if (!ParseFeature(message, feature)) return NotAnExample();
  if (feature.kind == Kind::kNone) return layout_.steps ? AppendNullCell() : AppendAbsent();
  if (feature.kind != layout_.kind) return Mismatch("holds ", KindName(feature.kind), " values");
  const int64_t first = value_count();
  Status status;
  if (!ForEachRun(feature, [&](Bytes run) { return (status = AppendRun(run)).ok(); })) {
    return status.ok() ? NotAnExample() : status;
  }
  const int64_t end = value_count();
  const int64_t count = end - first;
  const int64_t unit = layout_.unit;
  if (layout_.ragged ? unit != 1 && count % unit != 0 : count != unit) {
    return Mismatch("has ", count, count == 1 ? " value" : " values",
                    layout_.steps ? " in a step" : "");
  }
  if (needs_check_) ARROW_RETURN_NOT_OK(CheckValues(first));
  ++cells_;
  return layout_.ragged ? AppendOffset(cell_offsets_, unit == 1 ? end : end / unit) : Status();
}

Status ColumnBuilder::CheckValues(int64_t first) const {
  const int64_t end = value_count();
  if (layout_.kind == Kind::kInt64) {
    const auto [lowest, highest] = IntegerLimits(*layout_.value_type);
    const bool whole_days = layout_.value_type->id() == Type::DATE64;
    for (int64_t i = first; i < end; ++i) {
      const auto value = Load<int64_t>(values_.data() + 8 * i);
      if (value < lowest || value > highest ||
          (whole_days && value % (kSecondsPerDay * 1000) != 0)) {
        return Mismatch("has the value ", value);
      }
    }
  } else if (layout_.kind == Kind::kFloat) {
    constexpr float kHalfOverflow = 65520;
    for (int64_t i = first; i < end; ++i) {
      const auto value = Load<float>(values_.data() + 4 * i);
      if (std::isfinite(value) && std::abs(value) >= kHalfOverflow) {
        return Mismatch("has the value ", value);
      }
    }
  } else {
    const int64_t width = layout_.value_type->byte_width();
    for (int64_t i = first; i < end; ++i) {
      const int64_t size = OffsetAt(values_, i + 1) - OffsetAt(values_, i);
      if (width >= 0) {
        if (size != width) return Mismatch("has a value of ", size, " bytes");
      } else if (!arrow::util::ValidateUTF8(strings_.data() + OffsetAt(values_, i), size)) {
        return Mismatch("has a value that is not UTF-8");
      }
    }
  }
  return {};
}

Result<std::shared_ptr<ArrayData>> ColumnBuilder::FinishValues(int64_t count) {
  const Kind kind = layout_.kind;
  auto values =
      ArrayData::Make(TypeOnWire(kind), count, {nullptr}, kind == Kind::kNone ? count : 0);
  if (kind == Kind::kBytes) {
    const int64_t string_bytes = OffsetAt(values_, count);
    ARROW_ASSIGN_OR_RAISE(values->buffers.emplace_back(), Take(values_, 4 * (count + 1)));
    ARROW_ASSIGN_OR_RAISE(values->buffers.emplace_back(), Take(strings_, string_bytes));
  } else if (kind != Kind::kNone) {
    ARROW_ASSIGN_OR_RAISE(values->buffers.emplace_back(), Take(values_, count * ValueBytes(kind)));
  }
  if (layout_.levels.size() == (layout_.steps ? 1 : 0)) {
    ARROW_RETURN_NOT_OK(SetNulls(*values, null_cells_));
  }
  return ConvertFromWire(std::move(values), layout_);
}

Result<std::shared_ptr<ArrayData>> ColumnBuilder::Finish(int64_t rows) {
  const auto& levels = layout_.levels;
  const size_t cell_level = layout_.steps ? 1 : 0;
  const auto offsets_of = [&](size_t level) -> arrow::BufferBuilder& {
    return level < cell_level ? row_offsets_ : cell_offsets_;
  };
  std::vector<int64_t> lengths = {rows};
  for (size_t level = 0; level < levels.size(); ++level) {
    const auto* fixed = dynamic_cast<const arrow::FixedSizeListType*>(&*StorageOf(levels[level]));
    lengths.push_back(fixed != nullptr ? lengths.back() * fixed->list_size()
                                       : OffsetAt(offsets_of(level), lengths.back()));
  }
  ARROW_ASSIGN_OR_RAISE(auto array, FinishValues(lengths.back()));
  for (size_t level = levels.size(); level-- > 0;) {
    ARROW_ASSIGN_OR_RAISE(array,
                          Wrap(levels[level], lengths[level], offsets_of(level), std::move(array)));
    if (level <= cell_level) {
      ARROW_RETURN_NOT_OK(SetNulls(*array, level == cell_level ? null_cells_ : null_rows_));
    }
  }
  return array;
}

}  // namespace feedrail::internal::tfrecord
