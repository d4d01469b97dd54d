#include "feedrail/formats/json/decoder.h"

#include <arrow/array.h>
#include <arrow/array/concatenate.h>
#include <arrow/buffer_builder.h>
#include <arrow/extension_type.h>

#include <algorithm>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/cast.h"
#include "feedrail/formats/json/shredder.h"
#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/column_builder.h"

namespace feedrail::internal::json {
namespace {

using arrow::Type;

/// Taken apart at a time, so that its cells stay in cache.
constexpr size_t kShreddedBytes = size_t{256} << 10;
/// Each column takes microseconds to set up, which many values have to pay for.
constexpr size_t kShreddedBytesPerColumn = size_t{2} << 10;

/// Is told the index of a value that does not fit.
using Blame = std::function<void(int64_t, Status)>;

Result<ArrayPtr> Joined(const arrow::ArrayVector& parts) {
  return parts.size() == 1 ? parts[0] : arrow::Concatenate(parts, BufferPool());
}

/// Null if no value is.
Result<BufferPtr> ValidityOfPath(const PathValues& place) {
  arrow::TypedBufferBuilder<bool> valid(BufferPool());
  ARROW_RETURN_NOT_OK(valid.Reserve(place.size()));
  for (int64_t i = 0; i < place.size(); ++i) valid.UnsafeAppend(!place.IsNull(i));
  if (valid.false_count() == 0) return nullptr;
  return valid.Finish();
}

Result<ArrayPtr> BuildPlace(const PathValues& place, const Blame& blame,
                            const PathValues* object = nullptr);

Result<ArrayPtr> BuildScalars(const PathValues& place, const Blame& blame) {
  ARROW_ASSIGN_OR_RAISE(
      const auto builder,
      text::ColumnBuilder::Make({place.path, place.type}, place.column->notation, place.size()));
  ARROW_RETURN_NOT_OK(builder->Append(place.cells, [&](int64_t i) {
    blame(i, Misfit(*place.column, place.path, place.cells[i], *place.type));
  }));
  return builder->Finish();
}

Result<ArrayPtr> BuildObjects(const PathValues& place, const Blame& blame) {
  arrow::ArrayVector members;
  for (const PathValues& member : place.children) {
    ARROW_ASSIGN_OR_RAISE(members.emplace_back(), BuildPlace(member, blame, &place));
  }
  ARROW_ASSIGN_OR_RAISE(auto valid, ValidityOfPath(place));
  return std::make_shared<arrow::StructArray>(place.type, place.size(), members, std::move(valid));
}

/// The items of fixed-size lists, with nulls for those of a list that is null or does not fit.
Result<ArrayPtr> PaddedItems(const PathValues& place, const ArrayPtr& items, const Blame& blame) {
  const int32_t size = static_cast<const arrow::FixedSizeListType&>(*place.type).list_size();
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr gap, arrow::MakeArrayOfNull(items->type(), size));
  arrow::ArrayVector parts;
  int64_t taken = 0;
  for (int64_t i = 0; i < place.size(); ++i) {
    const int32_t length = place.offsets[i + 1] - place.offsets[i];
    if (length == size) continue;
    if (!place.IsNull(i)) {
      blame(i, SchemaError("column ", text::Shown(place.path), " has ", length,
                           " values, but its type fixes their number at ", size,
                           ". Declare it as a list if that varies."));
    }
    parts.push_back(items->Slice(taken, place.offsets[i] - taken));
    parts.push_back(gap);
    taken = place.offsets[i + 1];
  }
  parts.push_back(items->Slice(taken));
  return Joined(parts);
}

Result<ArrayPtr> BuildLists(const PathValues& place, const Blame& blame) {
  const Blame blame_list = [&](int64_t item, Status error) {
    blame(std::ranges::upper_bound(place.offsets, item) - place.offsets.begin() - 1,
          std::move(error));
  };
  ARROW_ASSIGN_OR_RAISE(ArrayPtr items, BuildPlace(place.children[0], blame_list));
  ARROW_ASSIGN_OR_RAISE(auto valid, ValidityOfPath(place));
  const TypePtr& type = place.type;
  if (type->id() == Type::FIXED_SIZE_LIST) {
    ARROW_ASSIGN_OR_RAISE(items, PaddedItems(place, items, blame));
    return std::make_shared<arrow::FixedSizeListArray>(type, place.size(), items, std::move(valid));
  }
  arrow::TypedBufferBuilder<int32_t> offsets(BufferPool());
  ARROW_RETURN_NOT_OK(offsets.Append(place.offsets.data(), std::ssize(place.offsets)));
  ARROW_ASSIGN_OR_RAISE(auto bounds, offsets.Finish());
  const TypePtr plain = type->id() == Type::MAP ? type : arrow::list(type->field(0));
  return CastArray(
      arrow::MakeArray(arrow::ArrayData::Make(
          plain, place.size(), {std::move(valid), std::move(bounds)}, {items->data()})),
      type);
}

/// `object` is the place whose member it is.
Result<ArrayPtr> BuildPlace(const PathValues& place, const Blame& blame, const PathValues* object) {
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr result,
                        place.shape == PathValues::kObject ? BuildObjects(place, blame)
                        : place.shape == PathValues::kList ? BuildLists(place, blame)
                                                           : BuildScalars(place, blame));
  for (int64_t i = 0; !place.field->nullable() && i < result->length(); ++i) {
    if (result->IsValid(i) || (object != nullptr && object->IsNull(i))) continue;
    blame(i, Misfit(*place.column, place.path, {}, *place.type));
  }
  const TypePtr& type = place.field->type();
  return type == place.type ? result : arrow::ExtensionType::WrapArray(type, result);
}

Status CheckPlace(const PathValues& place) {
  if (place.children.empty() && place.shape != PathValues::kObject) {
    return text::ColumnBuilder::Make({place.column->field->name(), place.type}, {}, 0).status();
  }
  for (const PathValues& child : place.children) ARROW_RETURN_NOT_OK(CheckPlace(child));
  return {};
}

}  // namespace

Status CheckDecodable(const text::Column& column) {
  return CheckPlace({column.field, &column, "", false});
}

Result<std::vector<ArrayPtr>> DecodeAny(const text::Projection& projection, Ceiling nesting,
                                        text::Chunk& chunk, const RawKeys& raw) {
  Shredder shredder(projection, nesting, raw);
  std::vector<arrow::ArrayVector> parts(projection.columns.size());
  const size_t piece_bytes = std::max(kShreddedBytes, kShreddedBytesPerColumn * parts.size());
  std::vector<text::Chunk::Row> kept;
  std::vector<int64_t> added;  // The rows of a piece that the shredder took.
  for (int64_t first = 0, last = 0; first < chunk.size(); first = last) {
    ++last;
    while (last < chunk.size() && chunk.Span(first, last).size() < piece_bytes) ++last;
    shredder.Reset(chunk.Span(first, last).size());
    added.clear();
    for (int64_t row = first; row < last; ++row) {
      if (Status status = shredder.Add(chunk.at(row)); !status.ok()) {
        chunk.Fail(row, std::move(status));
        continue;
      }
      added.push_back(row);
      kept.push_back(chunk.rows[row]);
    }
    const Blame blame = [&](int64_t at, Status error) { chunk.Fail(added[at], std::move(error)); };
    for (size_t i = 0; i < parts.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(parts[i].emplace_back(), BuildPlace(shredder.columns()[i], blame));
    }
  }
  chunk.rows = std::move(kept);

  std::vector<ArrayPtr> columns(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(columns[i], Joined(parts[i]));
    parts[i].clear();
  }
  return columns;
}

}  // namespace feedrail::internal::json
