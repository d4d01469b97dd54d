#include "feedrail/core/gather.h"

#include <arrow/array.h>
#include <arrow/array/builder_base.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/bitmap_ops.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>

#include "feedrail/core/buffer_pool.h"

namespace feedrail::internal {
namespace {

using arrow::ArrayData;
using arrow::Type;
using Sources = std::vector<const ArrayData*>;

constexpr size_t kPrefetchedRows = 16;
constexpr int64_t kCacheLine = 64;
constexpr int64_t kPrefetchedBytes = 4 * kCacheLine;
constexpr int64_t kNextRowBytes = 64 * kCacheLine;

/// Shuffled rows each miss the cache, and the processor cannot foresee them.
void Prefetch(const uint8_t* row, int64_t bytes) {
  for (int64_t at = 0; at < std::min(bytes + kCacheLine - 1, kPrefetchedBytes); at += kCacheLine) {
    __builtin_prefetch(row + std::min(at, bytes - 1));
  }
}

/// A long row ends before the processor has caught up with it, so the rest follows a row ahead.
void PrefetchRest(const uint8_t* row, int64_t bytes) {
  for (int64_t at = kPrefetchedBytes; at < std::min(bytes, kNextRowBytes); at += kCacheLine) {
    __builtin_prefetch(row + at, 0, 2);
  }
}

struct RowRange {
  uint32_t source;
  int64_t row;
  int64_t length;
};

constexpr int64_t LengthOf(const RowRef& /*pick*/) { return 1; }
constexpr int64_t LengthOf(const RowRange& pick) { return pick.length; }

template <typename Pick>
Result<ArrayDataPtr> GatherColumn(const TypePtr& type, const Sources& sources,
                                  std::span<const Pick> picks);

/// Gathers one column. `Pick` is RowRef or RowRange; nested values are always picked by range.
template <typename Pick>
class ColumnGatherer {
 public:
  ColumnGatherer(const Sources& sources, std::span<const Pick> picks)
      : sources_(sources), picks_(picks) {
    for (const Pick& pick : picks) length_ += LengthOf(pick);
  }

  Result<ArrayDataPtr> Run(const TypePtr& type) {
    switch (type->id()) {
      case Type::NA:
        return ArrayData::Make(type, length_, {nullptr}, length_);
      case Type::EXTENSION: {
        const TypePtr& storage = static_cast<const arrow::ExtensionType&>(*type).storage_type();
        ARROW_ASSIGN_OR_RAISE(ArrayDataPtr data, Run(storage));
        if (data->type == storage) data->type = type;
        return data;
      }
      case Type::BOOL: {
        ARROW_ASSIGN_OR_RAISE(BufferPtr bits, Bits(1));
        return Finish(type, {nullptr, std::move(bits)});
      }
      case Type::STRING:
      case Type::BINARY:
      case Type::LIST:
      case Type::MAP:
        return Variable<int32_t>(type);
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY:
      case Type::LARGE_LIST:
        return Variable<int64_t>(type);
      case Type::FIXED_SIZE_LIST: {
        const int64_t size = static_cast<const arrow::FixedSizeListType&>(*type).list_size();
        return IsMatrix(*type) && size > 0 ? Matrix(type, size) : Nested(type, size);
      }
      case Type::STRUCT:
        return Nested(type, 1);
      default:
        return type->bit_width() >= 8 ? Fixed(type) : ThroughBuilder(type);
    }
  }

 private:
  /// The pick to prefetch during pick `i`.
  const Pick& Later(size_t i) const {
    return picks_[std::min(i + kPrefetchedRows, picks_.size() - 1)];
  }

  /// Where each source's values begin, which spares each pick the way through its arrays.
  template <typename Value, typename StartOf>
  std::vector<const Value*> Starts(const StartOf& start_of) const {
    std::vector<const Value*> starts;
    starts.reserve(sources_.size());
    for (const ArrayData* source : sources_) starts.push_back(start_of(*source));
    return starts;
  }

  /// Gathers bitmap `buffer`. A source without it counts as all ones.
  Result<BufferPtr> Bits(int buffer) const {
    ARROW_ASSIGN_OR_RAISE(BufferPtr out, NewBuffer((length_ + 7) / 8));
    uint8_t* bits = out->mutable_data();
    std::memset(bits, 0xFF, out->size());
    int64_t at = 0;
    for (const Pick& pick : picks_) {
      const ArrayData& source = *sources_[pick.source];
      if (const BufferPtr& from = source.buffers[buffer]) {
        const int64_t first = source.offset + pick.row;
        if (LengthOf(pick) > 1) {
          arrow::internal::CopyBitmap(from->data(), first, LengthOf(pick), bits, at);
        } else if (LengthOf(pick) == 1) {
          arrow::bit_util::SetBitTo(bits, at, arrow::bit_util::GetBit(from->data(), first));
        }
      }
      at += LengthOf(pick);
    }
    return out;
  }

  /// `buffers` begins with a place for the validity bitmap.
  Result<ArrayDataPtr> Finish(TypePtr type, arrow::BufferVector buffers,
                              arrow::ArrayDataVector children = {}) const {
    if (std::ranges::any_of(sources_, &ArrayData::MayHaveNulls)) {
      ARROW_ASSIGN_OR_RAISE(buffers[0], Bits(0));
    }
    const int64_t nulls = buffers[0] ? arrow::kUnknownNullCount : 0;
    return ArrayData::Make(std::move(type), length_, std::move(buffers), std::move(children),
                           nulls);
  }

  /// `Width` is a constant for the common sizes, which turns each memcpy into one move.
  template <typename Width>
  void CopyFixed(Width width, uint8_t* out) const {
    const auto starts = Starts<uint8_t>([&](const ArrayData& source) {
      return source.GetValues<uint8_t>(1, source.offset * width);
    });
    for (size_t i = 0; i < picks_.size(); ++i) {
      if constexpr (std::is_same_v<Pick, RowRange>) {
        const RowRange& later = Later(i);
        if (later.length > 0)
          Prefetch(starts[later.source] + later.row * width, later.length * width);
        const RowRange& next = picks_[std::min(i + 1, picks_.size() - 1)];
        if (next.length > 0)
          PrefetchRest(starts[next.source] + next.row * width, next.length * width);
      }
      const Pick& pick = picks_[i];
      if (LengthOf(pick) == 0) continue;
      std::memcpy(out, starts[pick.source] + pick.row * width, LengthOf(pick) * width);
      out += LengthOf(pick) * width;
    }
  }

  Result<ArrayDataPtr> Fixed(const TypePtr& type) const {
    const int64_t width = type->bit_width() / 8;
    ARROW_ASSIGN_OR_RAISE(BufferPtr values, NewBuffer(length_ * width));
    if (width == 4) {
      CopyFixed(std::integral_constant<int64_t, 4>(), values->mutable_data());
    } else if (width == 8) {
      CopyFixed(std::integral_constant<int64_t, 8>(), values->mutable_data());
    } else {
      CopyFixed(width, values->mutable_data());
    }
    ARROW_ASSIGN_OR_RAISE(ArrayDataPtr data, Finish(type, {nullptr, std::move(values)}));
    data->dictionary = sources_[0]->dictionary;
    return data;
  }

  template <typename Out, typename In>
  Result<BufferPtr> Offsets(const std::vector<const In*>& all_offsets) const {
    ARROW_ASSIGN_OR_RAISE(BufferPtr buffer, NewBuffer((length_ + 1) * sizeof(Out)));
    auto* out = buffer->mutable_data_as<Out>();
    *out = 0;
    for (const Pick& pick : picks_) {
      const In* in = all_offsets[pick.source] + pick.row;
      for (int64_t i = 0; i < LengthOf(pick); ++i, ++out) {
        out[1] = out[0] + static_cast<Out>(in[i + 1] - in[i]);
      }
    }
    return buffer;
  }

  template <typename In>
  Result<ArrayDataPtr> Variable(TypePtr type) const {
    const auto all_offsets =
        Starts<In>([](const ArrayData& source) { return source.GetValues<In>(1); });
    std::vector<RowRange> ranges;
    ranges.reserve(picks_.size());
    int64_t total = 0;
    for (size_t i = 0; i < picks_.size(); ++i) {
      __builtin_prefetch(all_offsets[Later(i).source] + Later(i).row);
      const Pick& pick = picks_[i];
      if (LengthOf(pick) == 0) continue;
      const In* offsets = all_offsets[pick.source] + pick.row;
      const int64_t size = offsets[LengthOf(pick)] - offsets[0];
      if (size > 0) ranges.push_back({pick.source, offsets[0], size});
      total += size;
    }
    const bool overflows = total > std::numeric_limits<In>::max();
    if (overflows && type->id() == Type::MAP) {
      return Status::CapacityError("a batch has over 2^31 map entries. Use a smaller batch_size.");
    }
    ARROW_ASSIGN_OR_RAISE(BufferPtr offsets,
                          (overflows ? Offsets<int64_t>(all_offsets) : Offsets<In>(all_offsets)));
    if (type->num_fields() == 0) {
      ARROW_ASSIGN_OR_RAISE(BufferPtr values, NewBuffer(total));
      uint8_t* out = values->mutable_data();
      const auto starts =
          Starts<uint8_t>([](const ArrayData& source) { return source.GetValues<uint8_t>(2, 0); });
      const auto start = [&](const RowRange& range) { return starts[range.source] + range.row; };
      for (size_t i = 0; i < ranges.size(); ++i) {
        const RowRange& later = ranges[std::min(i + kPrefetchedRows, ranges.size() - 1)];
        Prefetch(start(later), later.length);
        out = std::copy_n(start(ranges[i]), ranges[i].length, out);
      }
      if (overflows)
        type = type->id() == Type::STRING ? arrow::large_utf8() : arrow::large_binary();
      return Finish(std::move(type), {nullptr, std::move(offsets), std::move(values)});
    }
    ARROW_ASSIGN_OR_RAISE(ArrayDataPtr child, Child(*type, 0, ranges));
    if (overflows || child->type != type->field(0)->type()) {
      const auto field = type->field(0)->WithType(child->type);
      if (type->id() == Type::MAP) {
        type = std::make_shared<arrow::MapType>(field);
      } else {
        type = overflows || sizeof(In) == 8 ? arrow::large_list(field) : arrow::list(field);
      }
    }
    return Finish(std::move(type), {nullptr, std::move(offsets)}, {std::move(child)});
  }

  /// Whether fixed-size lists hold plain numbers and no nulls, so that a row is a run of bytes.
  bool IsMatrix(const arrow::DataType& type) const {
    return arrow::is_numeric(type.field(0)->type()->id()) &&
           std::ranges::none_of(sources_, [](const ArrayData* source) {
             return source->child_data[0]->MayHaveNulls();
           });
  }

  Result<ArrayDataPtr> Matrix(const TypePtr& type, int64_t size) const {
    const TypePtr& value_type = type->field(0)->type();
    const int64_t width = size * value_type->byte_width();
    const auto starts = Starts<uint8_t>([&](const ArrayData& source) {
      const ArrayData& values = *source.child_data[0];
      const int64_t first = values.offset + source.offset * size;
      return values.GetValues<uint8_t>(1, first * value_type->byte_width());
    });
    ARROW_ASSIGN_OR_RAISE(BufferPtr values, NewBuffer(length_ * width));
    uint8_t* out = values->mutable_data();
    for (size_t i = 0; i < picks_.size(); ++i) {
      Prefetch(starts[Later(i).source] + Later(i).row * width, width);
      const Pick& pick = picks_[i];
      out = std::copy_n(starts[pick.source] + pick.row * width, LengthOf(pick) * width, out);
    }
    return Finish(type, {nullptr},
                  {ArrayData::Make(value_type, length_ * size, {nullptr, std::move(values)}, 0)});
  }

  /// Structs and fixed-size lists: each row is `size` rows of each child.
  Result<ArrayDataPtr> Nested(TypePtr type, int64_t size) const {
    std::vector<RowRange> ranges;
    ranges.reserve(picks_.size());
    for (const Pick& pick : picks_) {
      const int64_t first = sources_[pick.source]->offset + pick.row;
      ranges.push_back({pick.source, first * size, LengthOf(pick) * size});
    }
    arrow::ArrayDataVector children;
    arrow::FieldVector fields = type->fields();
    for (int i = 0; i < type->num_fields(); ++i) {
      ARROW_ASSIGN_OR_RAISE(ArrayDataPtr child, Child(*type, i, ranges));
      if (child->type != fields[i]->type()) fields[i] = fields[i]->WithType(child->type);
      children.push_back(std::move(child));
    }
    if (fields != type->fields()) {
      type = type->id() == Type::STRUCT
                 ? arrow::struct_(fields)
                 : arrow::fixed_size_list(fields[0], static_cast<int32_t>(size));
    }
    return Finish(std::move(type), {nullptr}, std::move(children));
  }

  Result<ArrayDataPtr> Child(const arrow::DataType& type, int index,
                             std::span<const RowRange> ranges) const {
    Sources children;
    children.reserve(sources_.size());
    for (const ArrayData* source : sources_) children.push_back(source->child_data[index].get());
    return GatherColumn(type.field(index)->type(), children, ranges);
  }

  /// Views, unions and run-end encoding.
  Result<ArrayDataPtr> ThroughBuilder(const TypePtr& type) const {
    ARROW_ASSIGN_OR_RAISE(auto builder, arrow::MakeBuilderExactIndex(type, BufferPool()));
    std::vector<arrow::ArraySpan> spans;
    for (const ArrayData* source : sources_) spans.emplace_back(*source);
    for (const Pick& pick : picks_) {
      ARROW_RETURN_NOT_OK(builder->AppendArraySlice(spans[pick.source], pick.row, LengthOf(pick)));
    }
    ArrayDataPtr data;
    ARROW_RETURN_NOT_OK(builder->FinishInternal(&data));
    data->type = type;
    return data;
  }

  const Sources& sources_;
  std::span<const Pick> picks_;
  int64_t length_ = 0;
};

template <typename Pick>
Result<ArrayDataPtr> GatherColumn(const TypePtr& type, const Sources& sources,
                                  std::span<const Pick> picks) {
  return ColumnGatherer<Pick>(sources, picks).Run(type);
}

/// A batch like `model`, with columns whose types may have grown.
Result<BatchPtr> Assemble(const arrow::RecordBatch& model, int64_t length,
                          arrow::ArrayDataVector columns) {
  SchemaPtr schema = model.schema();
  for (int c = 0; c < schema->num_fields(); ++c) {
    if (!columns[c]->type->Equals(schema->field(c)->type())) {
      ARROW_ASSIGN_OR_RAISE(schema,
                            schema->SetField(c, schema->field(c)->WithType(columns[c]->type)));
    }
  }
  return arrow::RecordBatch::Make(std::move(schema), length, std::move(columns));
}

template <typename Pick>
Result<BatchPtr> GatherRows(const std::vector<BatchPtr>& batches, std::span<const Pick> picks) {
  const arrow::RecordBatch& first = *batches[0];
  arrow::ArrayDataVector columns(first.num_columns());
  Sources sources(batches.size());
  for (int c = 0; c < first.num_columns(); ++c) {
    for (size_t i = 0; i < batches.size(); ++i) sources[i] = batches[i]->column_data()[c].get();
    ARROW_ASSIGN_OR_RAISE(columns[c],
                          GatherColumn(first.schema()->field(c)->type(), sources, picks));
  }
  int64_t length = 0;
  for (const Pick& pick : picks) length += LengthOf(pick);
  return Assemble(first, length, std::move(columns));
}

/// The buffers of a batch that was given away, by address, until a column takes them back.
class LentBuffers {
 public:
  void Add(const ArrayData& data) {
    for (const BufferPtr& buffer : data.buffers) {
      if (buffer && buffer->size() > 0) buffers_.emplace(buffer->data(), buffer);
    }
    for (const auto& child : data.child_data) Add(*child);
  }

  /// The same values on the engine's own buffer objects, or null if any lie elsewhere.
  ArrayDataPtr Reclaim(const ArrayData& data) {
    ArrayDataPtr own = data.Copy();
    for (BufferPtr& buffer : own->buffers) {
      if (!buffer) continue;
      auto lent = buffers_.upper_bound(buffer->data());
      if (lent == buffers_.begin()) return nullptr;
      --lent;
      const int64_t start = buffer->data() - lent->first;
      if (start + buffer->size() > lent->second->size()) return nullptr;
      buffer = arrow::SliceBuffer(lent->second, start, buffer->size());
      buffers_.erase(lent);
    }
    for (ArrayDataPtr& child : own->child_data) {
      child = Reclaim(*child);
      if (!child) return nullptr;
    }
    return own;
  }

 private:
  std::map<const uint8_t*, BufferPtr> buffers_;
};

Result<ArrayDataPtr> CopyData(const ArrayData& data) {
  const RowRange all{0, 0, data.length};
  return GatherColumn(data.type, {&data}, std::span(&all, 1));
}

}  // namespace

Result<BatchPtr> Gather(const std::vector<BatchPtr>& sources, std::span<const RowRef> rows) {
  return GatherRows(sources, rows);
}

Result<BatchPtr> Concatenate(std::vector<BatchPtr> batches) {
  if (batches.size() == 1) return batches[0];
  ARROW_RETURN_NOT_OK(Unify(batches));
  std::vector<RowRange> ranges;
  ranges.reserve(batches.size());
  for (uint32_t i = 0; i < batches.size(); ++i) ranges.push_back({i, 0, batches[i]->num_rows()});
  return GatherRows<RowRange>(batches, ranges);
}

Result<BatchPtr> Copy(const BatchPtr& batch) { return TakeOwnership(batch, nullptr); }

Result<ArrayPtr> Copy(const ArrayPtr& array) {
  return CopyData(*array->data()).Map(arrow::MakeArray);
}

Result<BatchPtr> TakeOwnership(const BatchPtr& batch, const BatchPtr& given) {
  LentBuffers loan;
  // A few rows of what was given would keep all of it alive, and count as few.
  const bool reclaim = given && 2 * batch->num_rows() >= given->num_rows();
  if (reclaim) {
    for (const auto& column : given->column_data()) loan.Add(*column);
  }
  arrow::ArrayDataVector columns;
  for (const ArrayDataPtr& column : batch->column_data()) {
    ArrayDataPtr own = reclaim ? loan.Reclaim(*column) : nullptr;
    if (!own) {
      ARROW_ASSIGN_OR_RAISE(own, CopyData(*column));
    }
    columns.push_back(std::move(own));
  }
  return Assemble(*batch, batch->num_rows(), std::move(columns));
}

}  // namespace feedrail::internal
