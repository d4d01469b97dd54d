#include "feedrail/formats/parquet/fed_column.h"

#include <arrow/array.h>
#include <arrow/type.h>
#include <arrow/util/bitmap_ops.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/nesting.h"

namespace feedrail::internal::pq {
namespace {

Result<BufferPtr> ShortOffsets(const Slots& lists) {
  const auto* offsets = lists.offsets->data_as<int64_t>();
  if (offsets[lists.length] > INT32_MAX) {
    return Status::NotImplemented("lists of 2^31 or more values in a block");
  }
  ARROW_ASSIGN_OR_RAISE(BufferPtr narrow,
                        arrow::AllocateBuffer((lists.length + 1) * sizeof(int32_t), CappedPool()));
  std::copy_n(offsets, lists.length + 1, narrow->mutable_data_as<int32_t>());
  return narrow;
}

bool AreSameSlots(const Slots& one, const Slots& other) {
  return one.length == other.length && one.nulls == other.nulls &&
         (!one.offsets || one.offsets->Equals(*other.offsets)) &&
         (one.nulls == 0 || arrow::internal::BitmapEquals(one.validity->data(), 0,
                                                          other.validity->data(), 0, one.length));
}

}  // namespace

std::unique_ptr<FedColumn> FedColumn::Make(const FieldPtr& field, std::span<LeafFeed* const> feeds,
                                           const Kernels& kernels) {
  auto column = std::make_unique<FedColumn>();
  column->field_ = field;
  const bool handles =
      column->AddLeaves(*field, {Tier()}, feeds, kernels) && column->leaves_.size() == feeds.size();
  return handles ? std::move(column) : nullptr;
}

bool FedColumn::AddLeaves(const arrow::Field& field, std::vector<Tier> path,
                          std::span<LeafFeed* const> feeds, const Kernels& kernels) {
  const TypePtr& type = StorageOf(field.type());
  Tier& own = path.back();
  own.defined += field.nullable() ? 1 : 0;
  Tier below = own;
  switch (type->id()) {
    case arrow::Type::FIXED_SIZE_LIST:
      own.fixed_size = static_cast<const arrow::FixedSizeListType&>(*type).list_size();
      if (own.fixed_size < 0) return false;
      [[fallthrough]];
    case arrow::Type::LIST:
    case arrow::Type::LARGE_LIST:
      own.is_list = true;
      ++below.lists_above;
      below.exists = ++below.defined;
      [[fallthrough]];
    case arrow::Type::STRUCT:
      path.push_back(below);
      return type->num_fields() > 0 &&
             std::ranges::all_of(type->fields(), [&](const FieldPtr& child) {
               return AddLeaves(*child, path, feeds, kernels);
             });
    default:
      break;
  }
  if (leaves_.size() == feeds.size()) return false;
  LeafFeed* feed = feeds[leaves_.size()];
  const parquet::ColumnDescriptor& column = *feed->pages().chunk().column;
  if (!LeafValues::Handles(column, *type) ||
      std::cmp_not_equal(own.defined, column.max_definition_level()) ||
      std::cmp_not_equal(own.lists_above, column.max_repetition_level())) {
    return false;
  }
  leaves_.push_back({feed, std::move(path), LeafValues(column, type, kernels)});
  return true;
}

Result<bool> FedColumn::NextPage(Leaf& leaf) {
  ARROW_ASSIGN_OR_RAISE(auto page, leaf.feed->NextPage());
  if (!page) return false;
  if (page->type() == parquet::PageType::DICTIONARY_PAGE) {
    ARROW_RETURN_NOT_OK(
        leaf.values.SetDictionary(std::static_pointer_cast<parquet::DictionaryPage>(page)));
    return NextPage(leaf);
  }
  auto data = std::static_pointer_cast<parquet::DataPage>(page);
  ARROW_ASSIGN_OR_RAISE(leaf.page, PartsOf(*data, *leaf.feed->pages().chunk().column));
  leaf.levels_left = data->num_values();
  ARROW_RETURN_NOT_OK(leaf.values.AddPage(std::move(data), leaf.page));
  return true;
}

Result<FedColumn::Decoded> FedColumn::ReadLeaf(Leaf& leaf, int64_t rows) {
  SlotMaker maker(leaf.tiers, rows);
  do {
    if (leaf.levels_left == 0) {
      ARROW_ASSIGN_OR_RAISE(const bool has_more, NextPage(leaf));
      if (!has_more) break;
    }
    ARROW_ASSIGN_OR_RAISE(const int64_t present, maker.Take(leaf.page, leaf.levels_left));
    leaf.values.Owe(present);
  } while (leaf.levels_left == 0 && !maker.IsFull());
  if (maker.rows_left() > 0) {
    const ChunkPages& pages = leaf.feed->pages();
    return Status::Invalid("it ends after ", pages.position().row, " of its ", pages.chunk().rows,
                           " rows");
  }
  Decoded decoded;
  ARROW_ASSIGN_OR_RAISE(decoded.slots, maker.Finish());
  ARROW_ASSIGN_OR_RAISE(decoded.values, leaf.values.Decode(decoded.slots.back()));
  return decoded;
}

Result<ArrayDataPtr> FedColumn::Assemble(const arrow::Field& field, size_t tier,
                                         std::span<const Decoded>& leaves) {
  const arrow::DataType& type = *StorageOf(field.type());
  const std::span<const Decoded> from_first = leaves;
  const Slots& slots = leaves.front().slots[tier];
  // A field that cannot be null still has slots within a null struct or a null fixed-size list.
  auto data = field.nullable() ? arrow::ArrayData::Make(field.type(), slots.length,
                                                        {slots.validity}, slots.nulls)
                               : arrow::ArrayData::Make(field.type(), slots.length, {nullptr}, 0);
  if (type.num_fields() == 0) {
    std::ranges::copy(leaves.front().values, std::back_inserter(data->buffers));
    leaves = leaves.subspan(1);
    return data;
  }
  if (type.id() == arrow::Type::LARGE_LIST) data->buffers.push_back(slots.offsets);
  if (type.id() == arrow::Type::LIST) {
    ARROW_ASSIGN_OR_RAISE(data->buffers.emplace_back(), ShortOffsets(slots));
  }
  for (const FieldPtr& child : type.fields()) {
    ARROW_ASSIGN_OR_RAISE(data->child_data.emplace_back(), Assemble(*child, tier + 1, leaves));
  }
  for (const Decoded& other : from_first.subspan(1, from_first.size() - leaves.size() - 1)) {
    if (!AreSameSlots(slots, other.slots[tier])) {
      return Status::Invalid("its fields disagree on its nulls or the lengths of its lists");
    }
  }
  return data;
}

Result<ArrayPtr> FedColumn::Read(int64_t rows) {
  std::vector<Decoded> decoded;
  for (Leaf& leaf : leaves_) {
    ARROW_ASSIGN_OR_RAISE(decoded.emplace_back(), ReadLeaf(leaf, rows));
  }
  std::span<const Decoded> rest = decoded;
  return Assemble(*field_, 0, rest).Map(arrow::MakeArray);
}

}  // namespace feedrail::internal::pq
