#include "feedrail/formats/ipc/slicing.h"

#include <arrow/array/data.h>
#include <arrow/buffer.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/bitmap_ops.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/nesting.h"

namespace feedrail::internal::ipc {
namespace {

enum class Form : uint8_t { kNull, kBits, kFixed, kBytes, kViews, kList, kNested, kOther };

/// `width` is that of an element of its second buffer; or the rows of a child in each row.
struct Shape {
  Form form = Form::kOther;
  int64_t width = 0;
};

Shape ShapeOfStorage(const arrow::DataType& type) {
  using arrow::Type;
  switch (type.id()) {
    case Type::NA:
      return {Form::kNull};
    case Type::BOOL:
      return {Form::kBits};
    case Type::STRING:
    case Type::BINARY:
      return {Form::kBytes, 4};
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return {Form::kBytes, 8};
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      return {Form::kViews, 16};
    case Type::LIST:
    case Type::MAP:
      return {Form::kList, 4};
    case Type::LARGE_LIST:
      return {Form::kList, 8};
    case Type::FIXED_SIZE_LIST:
      return {Form::kNested, static_cast<const arrow::FixedSizeListType&>(type).list_size()};
    case Type::STRUCT:
      return {Form::kNested, 1};
    default:
      return arrow::is_fixed_width(type.id()) ? Shape{Form::kFixed, type.byte_width()} : Shape();
  }
}

/// One that no buffer or array has, if it overflows.
Extent Scaled(Extent rows, int64_t factor) {
  Extent scaled;
  const bool overflows = __builtin_mul_overflow(rows.offset, factor, &scaled.offset) ||
                         __builtin_mul_overflow(rows.length, factor, &scaled.length);
  return overflows ? Extent{-1, INT64_MAX} : scaled;
}

Extent BytesOfBits(Extent rows) {
  return {rows.offset / 8, rows.length == 0 ? 0 : (rows.end() - 1) / 8 + 1 - rows.offset / 8};
}

class ColumnPlacer {
 public:
  explicit ColumnPlacer(const MessageHeader& header) : header_(header) {}

  Result<StoredArray> Place(const TypePtr& type) {
    constexpr int64_t kMostValues = int64_t{1} << 60;
    const TypePtr storage = StorageOf(type);
    const Form form = ShapeOfStorage(*storage).form;
    if (node_ == header_.nodes.size() ||
        (form == Form::kViews && views_ == header_.view_buffers.size())) {
      return Mismatch();
    }
    StoredArray array{type, header_.nodes[node_++], buffer_};
    const int64_t own = form == Form::kNull     ? 0
                        : form == Form::kNested ? 1
                        : form == Form::kBytes  ? 3
                                                : 2;
    const int64_t more = form == Form::kViews ? header_.view_buffers[views_++] : 0;
    const int64_t left = std::ssize(header_.buffers) - static_cast<int64_t>(buffer_);
    if (more < 0 || more > left - own || array.node.length > kMostValues) return Mismatch();
    array.own_end = buffer_ += own + more;
    for (const FieldPtr& child : storage->fields()) {
      ARROW_ASSIGN_OR_RAISE(array.children.emplace_back(), Place(child->type()));
    }
    array.end = buffer_;
    return array;
  }

  static Status Mismatch() { return DataError("its arrays are not those of the schema."); }

 private:
  const MessageHeader& header_;
  size_t node_ = 0;
  size_t buffer_ = 0;
  size_t views_ = 0;
};

Result<BufferPtr> SliceBits(BatchBody& body, size_t buffer, Extent rows) {
  ARROW_ASSIGN_OR_RAISE(BufferPtr bytes, body.Read(buffer, BytesOfBits(rows)));
  if (rows.offset % 8 == 0 || rows.length == 0) return bytes;
  return arrow::internal::CopyBitmap(CappedPool(), bytes->data(), rows.offset % 8, rows.length);
}

/// Adds the rows' offsets to `data`, counted from 0, and returns the values that they span.
template <typename Offset>
Result<Extent> SliceOffsets(BatchBody& body, size_t buffer, Extent rows, arrow::ArrayData& data) {
  BufferPtr& bytes = data.buffers.emplace_back();
  if (rows.length == 0) {
    ARROW_ASSIGN_OR_RAISE(bytes, arrow::AllocateEmptyBitmap(8 * sizeof(Offset), CappedPool()));
    return Extent();
  }
  ARROW_ASSIGN_OR_RAISE(bytes,
                        body.Read(buffer, Scaled({rows.offset, rows.length + 1}, sizeof(Offset))));
  const std::span offsets(bytes->mutable_data_as<Offset>(), rows.length + 1);
  const Offset first = offsets[0];
  if (first < 0 || !std::ranges::is_sorted(offsets)) return DataError("its offsets do not rise.");
  for (Offset& offset : offsets) offset -= first;
  return Extent{first, offsets.back()};
}

/// Views may point anywhere in any buffer. What these do is read in the stored order, into one.
Status SliceViewedBytes(const StoredArray& array, BatchBody& body, arrow::ArrayData& data) {
  using View = arrow::BinaryViewType::c_type;
  constexpr int64_t kBridgedBytes = 256;
  std::vector<View*> outside;
  for (int64_t i = 0; i < data.length; ++i) {
    View& view = data.buffers[1]->mutable_data_as<View>()[i];
    if (data.buffers[0] && !arrow::bit_util::GetBit(data.buffers[0]->data(), i)) view = {};
    if (!view.is_inline()) outside.push_back(&view);
  }
  const auto place = [](const View* view) {
    return std::pair(view->ref.buffer_index, view->ref.offset);
  };
  if (!std::ranges::is_sorted(outside, {}, place)) std::ranges::sort(outside, {}, place);

  std::vector<std::pair<size_t, Extent>> runs;
  int64_t before = 0;  // The bytes of all runs but the last.
  for (View* view : outside) {
    const size_t buffer = array.first_buffer + 2 + static_cast<uint32_t>(view->ref.buffer_index);
    const Extent bytes{view->ref.offset, view->size()};
    if (buffer >= array.own_end) return DataError("a view points into no buffer.");
    ARROW_RETURN_NOT_OK(body.Check(buffer, bytes));
    if (runs.empty() || runs.back().first != buffer ||
        bytes.offset > runs.back().second.end() + kBridgedBytes) {
      before += runs.empty() ? 0 : runs.back().second.length;
      runs.emplace_back(buffer, bytes);
    }
    Extent& run = runs.back().second;
    run.length = std::max(run.length, bytes.end() - run.offset);
    if (before + run.length > INT32_MAX) return DataError("a block's views hold over 2 GiB.");
    view->ref.buffer_index = 0;
    view->ref.offset = static_cast<int32_t>(before + bytes.offset - run.offset);
  }
  if (runs.empty()) return {};
  ARROW_ASSIGN_OR_RAISE(data.buffers.emplace_back(),
                        arrow::AllocateBuffer(before + runs.back().second.length, CappedPool()));
  uint8_t* out = data.buffers.back()->mutable_data();
  for (const auto& [buffer, run] : runs) {
    ARROW_RETURN_NOT_OK(body.Read(buffer, run, out));
    out += run.length;
  }
  return {};
}

}  // namespace

bool CanBeSliced(const arrow::Schema& schema) {
  const auto is_other = [](const arrow::DataType& type) {
    return ShapeOfStorage(type).form == Form::kOther;
  };
  return std::ranges::none_of(
      schema.fields(), [&](const FieldPtr& field) { return AnyType(field->type(), is_other); });
}

Result<std::vector<StoredArray>> LayOutColumns(const arrow::Schema& schema,
                                               const MessageHeader& header) {
  ColumnPlacer placer(header);
  std::vector<StoredArray> columns;
  for (const FieldPtr& field : schema.fields()) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), placer.Place(field->type()));
    if (columns.back().node.length != header.rows) return ColumnPlacer::Mismatch();
  }
  return columns;
}

void ForeseeSlice(const StoredArray& array, Extent rows, const MessageHeader& header,
                  std::vector<Extent>& ranges) {
  const auto [form, width] = ShapeOfStorage(*StorageOf(array.type));
  if (form == Form::kNull || !rows.FitsIn(array.node.length)) return;
  const auto add = [&](size_t buffer, Extent part) {
    const Extent& whole = header.buffers[array.first_buffer + buffer];
    if (part.FitsIn(whole.length)) ranges.push_back({whole.offset + part.offset, part.length});
  };
  if (array.node.nulls != 0) add(0, BytesOfBits(rows));
  if (form == Form::kNested) {
    for (const StoredArray& child : array.children) {
      ForeseeSlice(child, Scaled(rows, width), header, ranges);
    }
    return;
  }
  if (form == Form::kBytes || form == Form::kList) ++rows.length;
  add(1, form == Form::kBits ? BytesOfBits(rows) : Scaled(rows, width));
}

Result<ArrayDataPtr> Slice(const StoredArray& array, Extent rows, BatchBody& body) {
  if (!rows.FitsIn(array.node.length)) {
    return DataError("its rows reach past the ", array.node.length, " values that it has.");
  }
  const auto [form, width] = ShapeOfStorage(*StorageOf(array.type));
  ArrayDataPtr data = arrow::ArrayData::Make(array.type, rows.length, {nullptr},
                                             form == Form::kNull ? rows.length : 0);
  if (form == Form::kNull) return data;
  if (array.node.nulls != 0) {
    ARROW_ASSIGN_OR_RAISE(data->buffers[0], SliceBits(body, array.first_buffer, rows));
    data->null_count = arrow::kUnknownNullCount;
  }
  const size_t second = array.first_buffer + 1;
  Extent values = Scaled(rows, width);
  if (form == Form::kBits) {
    ARROW_ASSIGN_OR_RAISE(data->buffers.emplace_back(), SliceBits(body, second, rows));
  } else if (form == Form::kFixed || form == Form::kViews) {
    ARROW_ASSIGN_OR_RAISE(data->buffers.emplace_back(), body.Read(second, values));
  } else if (form != Form::kNested) {
    ARROW_ASSIGN_OR_RAISE(values, width == 4 ? SliceOffsets<int32_t>(body, second, rows, *data)
                                             : SliceOffsets<int64_t>(body, second, rows, *data));
  }
  if (form == Form::kViews) ARROW_RETURN_NOT_OK(SliceViewedBytes(array, body, *data));
  if (form == Form::kBytes) {
    ARROW_ASSIGN_OR_RAISE(data->buffers.emplace_back(), body.Read(second + 1, values));
  }
  for (const StoredArray& child : array.children) {
    ARROW_ASSIGN_OR_RAISE(data->child_data.emplace_back(), Slice(child, values, body));
  }
  return data;
}

}  // namespace feedrail::internal::ipc
