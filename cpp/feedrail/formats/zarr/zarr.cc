#include "feedrail/formats/zarr/zarr.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/zarr/catalog.h"
#include "feedrail/formats/zarr/shard_indexes.h"
#include "feedrail/formats/zarr/step.h"
#include "feedrail/storage/content_stamp.h"
#include "feedrail/storage/tree.h"

namespace feedrail::internal {
namespace zarr {
namespace {

using ArrayColumns = std::vector<std::shared_ptr<const Column>>;

constexpr int64_t kIndexCacheBytes = 32 * kMiB;
constexpr int64_t kChunkCacheBytes = 64 * kMiB;
constexpr double kLargestStep = 0x1p46;
constexpr double kMostChunksPerStep = 0x1p24;
constexpr int64_t kMostSteps = int64_t{1} << 31;

/// How the rows are cut into steps, and the steps assigned to splits.
struct Grid {
  AxisCut steps;
  int64_t chunk_length = 1;
  Range rows;
  int64_t num_splits = 0;
  bool has_long_rows = false;
  std::optional<uint64_t> shuffle_key;  ///< Permutes the rows of each split, which is one step.

  int64_t FirstStep(int64_t split) const { return split * steps.size() / num_splits; }
  int64_t FirstRow(int64_t step) const { return steps[step].first; }
  int64_t EndRow(int64_t step) const { return FirstRow(step) + steps[step].within.count; }
};

int64_t ChunkLength(const Column& column) {
  return column.array.chunks().shape[column.selection.row_axis];
}

/// The chunks that one row touches.
double ChunksAcross(const Column& column) {
  double count = 1;
  for (int axis = column.selection.row_axis + 1; axis < std::ssize(column.array.shape); ++axis) {
    count *= AxisCut(column.selection.axes[axis], column.array.chunks().shape[axis]).size();
  }
  return count;
}

/// The decoded bytes of all the chunks that a column touches.
double TouchedBytes(const Column& column) {
  return ChunksAcross(column) * column.row_cut().size() * column.array.chunks().bytes();
}

Grid ChooseGrid(ArrayColumns columns, int64_t row_bytes, const OpenContext& context) {
  const OrderingPolicy::Zarr& policy = context.ordering->zarr;
  std::ranges::stable_sort(columns, std::greater(), &Column::row_bytes);
  const Range rows = columns[0]->selection.rows();
  int64_t length = ChunkLength(*columns[0]);
  for (const auto& other : columns) {
    if (other->selection.rows() != rows || TouchedBytes(*other) <= policy.small_array_bytes)
      continue;
    const int64_t times = ChunkLength(*other) / std::gcd(length, ChunkLength(*other));
    if (static_cast<double>(length) * times * std::max<int64_t>(row_bytes, 1) <=
        policy.largest_common_step) {
      length *= times;
    }
  }
  const AxisCut steps(rows, length);
  const int64_t row_stride = columns[0]->array.chunks().strides()[columns[0]->selection.row_axis];
  return {steps, length, rows,
          context.num_splits > 0 ? std::min(context.num_splits, steps.size()) : steps.size(),
          std::min(row_stride, row_bytes) >= policy.shortest_scattered_row};
}

/// Sizes the caches to what the layout's columns can put in them.
void SizeCaches(Layout& layout, const Grid& grid) {
  constexpr double kOverhead = RunCache<SharedChunk>::kOverhead;
  double indexes = 0;
  double spanning = 0;
  double spanning_one_step = 0;
  for (const auto& column : layout.columns) {
    const double chunks = ChunksAcross(*column) * column->row_cut().size();
    if (const ShardFormat* shards = column->array.shards()) {
      double count = 1;
      for (size_t axis = 0; axis < column->array.shape.size(); ++axis) {
        count *= AxisCut(column->selection.axes[axis], column->array.stored.shape[axis]).size();
      }
      indexes += count * (shards->index.bytes() + kOverhead);
    }
    const bool aligned =
        column->selection.rows() == grid.rows && grid.chunk_length % ChunkLength(*column) == 0;
    if (aligned || ChunkLength(*column) == 1 || grid.steps.size() <= 1) continue;
    const double entry = column->array.chunks().bytes() + kOverhead;
    spanning += chunks * entry;
    spanning_one_step += 2 * ChunksAcross(*column) * entry;
  }
  layout.index_cache_bytes = static_cast<int64_t>(std::min<double>(indexes, kIndexCacheBytes));
  layout.chunk_cache_bytes = static_cast<int64_t>(
      std::min({spanning, std::max<double>(kChunkCacheBytes, spanning_one_step), kLargestStep}));
}

class StepsReader final : public SplitReader {
 public:
  StepsReader(std::shared_ptr<Shared> shared, SchemaPtr schema, const Grid& grid, int64_t split,
              int64_t first_row, ReadContext context)
      : shared_(std::move(shared)),
        schema_(std::move(schema)),
        grid_(grid),
        context_(std::move(context)),
        io_(shared_->layout->storage, context_.io, context_.cancellation),
        start_(grid.FirstRow(grid.FirstStep(split))),
        end_(grid.EndRow(grid.FirstStep(split + 1) - 1)),
        next_(start_ + std::min(first_row, end_ - start_)) {}

  Result<std::optional<SourceBlock>> Next() override {
    while (next_ < end_) {
      const int64_t first = std::exchange(next_, grid_.EndRow(grid_.steps.Find(next_)));
      // Once they are shuffled, the later rows of a step come from all over it.
      const int64_t from = grid_.shuffle_key ? start_ : first;
      auto arrays = ReadRows(*shared_, io_, *context_.cancellation, from, next_, Places());
      if (arrays.ok()) {
        const auto rows = arrow::RecordBatch::Make(schema_, next_ - from, *std::move(arrays));
        return SourceBlock{first > from ? rows->Slice(first - from) : rows, first - start_};
      }
      if (!IsDataError(arrays.status()) || !context_.tolerate) return arrays.status();
      ARROW_RETURN_NOT_OK(context_.tolerate(arrays.status()));
    }
    return std::nullopt;
  }

 private:
  std::vector<int64_t> Places() const {
    if (!grid_.shuffle_key || end_ - start_ == 1) return {};
    std::vector<int64_t> places(end_ - start_);
    std::iota(places.begin(), places.end(), 0);
    Random(Hash(*grid_.shuffle_key, context_.random_key)).Shuffle(places);
    return places;
  }

  std::shared_ptr<Shared> shared_;
  SchemaPtr schema_;
  Grid grid_;
  ReadContext context_;
  Io io_;
  int64_t start_;
  int64_t end_;
  int64_t next_;
};

class ZarrSource final : public Source {
 public:
  ZarrSource(std::string store, Layout layout, const Grid& grid, SourceInfo info)
      : store_(std::move(store)), grid_(grid), info_(std::move(info)) {
    SizeCaches(layout, grid_);
    info_.cache_bytes = layout.index_cache_bytes + layout.chunk_cache_bytes;
    info_.lookups = CountLookups(layout);
    arrow::FieldVector fields;
    for (const auto& column : layout.columns) fields.push_back(column->type.field());
    info_.schema = arrow::schema(std::move(fields));
    layout_ = std::make_shared<const Layout>(std::move(layout));
  }

  const SourceInfo& info() const override { return info_; }

  std::string PathOf(int64_t /*split*/) const override { return layout_->storage->Show(store_); }

  std::shared_ptr<RunState> NewRunState() const override {
    return std::make_shared<Shared>(layout_);
  }

  Result<std::unique_ptr<SplitReader>> Open(int64_t split, int64_t first_row,
                                            const ReadContext& context) const override {
    auto shared = std::dynamic_pointer_cast<Shared>(context.run);
    if (shared == nullptr) shared = std::make_shared<Shared>(layout_);
    return std::make_unique<StepsReader>(std::move(shared), info_.schema, grid_, split, first_row,
                                         context);
  }

  void Prefetch(int64_t split, int64_t first_row, const ReadContext& context) const override {
    const int64_t start = grid_.FirstRow(grid_.FirstStep(split));
    if (first_row >= grid_.EndRow(grid_.FirstStep(split + 1) - 1) - start) return;
    Io io(layout_->storage, context.io, context.cancellation);
    RequestIndexesAt(static_cast<Shared&>(*context.run), io, start + first_row);
  }

  Result<std::vector<int64_t>> CountBlocks(int64_t split,
                                           const ReadContext& /*context*/) const override {
    std::vector<int64_t> counts;
    for (int64_t step = grid_.FirstStep(split); step < grid_.FirstStep(split + 1); ++step) {
      counts.push_back(grid_.steps[step].within.count);
    }
    return counts;
  }

  SourcePtr Serve(const ScanRequest& request) const override {
    Layout layout = *layout_;
    if (request.columns)
      SelectFields(*info_.schema, *request.columns, layout_->columns, layout.columns);
    Grid grid = grid_;
    grid.shuffle_key = request.shuffle_key;
    return std::make_shared<ZarrSource>(store_, std::move(layout), grid, info_);
  }

 private:
  std::string store_;
  std::shared_ptr<const Layout> layout_;
  Grid grid_;
  SourceInfo info_;
};

IndexItem ItemOf(const Index& index) {
  // Within reach of any axis, and safe to add to.
  const auto near = [](std::optional<int64_t> position) {
    constexpr int64_t kFar = int64_t{1} << 62;
    return position ? std::optional(std::clamp(*position, -kFar, kFar)) : std::nullopt;
  };
  if (const auto* slice = std::get_if<feedrail::Slice>(&index)) {
    return {IndexItem::Kind::kSlice, near(slice->start), near(slice->stop), *near(slice->step)};
  }
  if (const auto* at = std::get_if<int64_t>(&index)) return {IndexItem::Kind::kInteger, near(*at)};
  return {std::holds_alternative<NewAxis>(index) ? IndexItem::Kind::kNewAxis
                                                 : IndexItem::Kind::kEllipsis};
}

Status Normalise(ZarrOptions& options) {
  if (options.arrays.empty()) options.arrays.emplace_back();
  std::set<std::string> names;
  for (ZarrArray& array : options.arrays) {
    array.path.erase(array.path.find_last_not_of('/') + 1);
    if (array.column.empty()) array.column = array.path.empty() ? "data" : LastName(array.path);
    if (!names.insert(array.column).second) {
      return Status::Invalid("two arrays would both be the column '", array.column,
                             "'. Pass arrays as a dict of column name to path.");
    }
    array.path.erase(0, array.path.find_first_not_of('/'));
    if (("/" + array.path + "/").find("/../") != std::string::npos) {
      return Status::Invalid("the array path '", array.path, "' leads out of the store.");
    }
  }
  return {};
}

Result<ArrayColumns> MakeColumns(const Storage& storage, const std::string& store,
                                 const ZarrOptions& options, std::vector<ArrayMetadata> arrays) {
  int64_t most_axes = 0;
  for (const ArrayMetadata& array : arrays)
    most_axes = std::max(most_axes, std::ssize(array.shape));
  ArrayColumns columns;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const ZarrArray& wanted = options.arrays[i];
    std::vector<IndexItem> index;
    for (const Index& item : wanted.select.empty() ? options.select : wanted.select)
      index.push_back(ItemOf(item));
    if (wanted.select.empty() && CountAxes(index) <= most_axes) {
      while (CountAxes(index) > std::ssize(arrays[i].shape)) index.pop_back();
    }
    auto column = std::make_shared<Column>();
    column->path = JoinPath(store, wanted.path);
    column->array = std::move(arrays[i]);
    Status status = Resolve(index, column->array.shape).Value(&column->selection);
    if (status.ok()) {
      status = ColumnType::Make(wanted.column, column->array, column->selection.row_shape,
                                options.decode_cf)
                   .Value(&column->type);
    }
    ARROW_RETURN_NOT_OK(storage.Explain(status, column->path));
    columns.push_back(column);

    const Range& rows = column->selection.rows();
    const Range& expected = columns[0]->selection.rows();
    const bool chosen = !wanted.select.empty() || !options.arrays[0].select.empty();
    if (rows.count != expected.count || (!chosen && rows != expected)) {
      return Status::Invalid(storage.Show(store), ": the arrays are not aligned on their first ",
                             "axis. '", options.arrays[0].path, "' gives ", expected.count,
                             " rows from index ", expected.start, ", and '", wanted.path, "' ",
                             rows.count, " from index ", rows.start,
                             ". Choose matching rows with select, which may be a dict by column.");
    }
  }
  return columns;
}

uint64_t Fingerprint(const ArrayColumns& columns, const ZarrOptions& options, const Grid& grid) {
  uint64_t hash =
      Hash(0, grid.chunk_length, grid.num_splits, grid.has_long_rows, options.decode_cf);
  for (size_t i = 0; i < columns.size(); ++i) {
    const Column& column = *columns[i];
    hash = HashText(options.arrays[i].path, HashText(column.type.field()->ToString(), hash));
    for (size_t axis = 0; axis < column.array.shape.size(); ++axis) {
      const Range& range = column.selection.axes[axis];
      hash = Hash(hash, column.array.shape[axis], range.start, range.step, range.count);
    }
  }
  return hash;
}

/// Stored objects along the diagonal of each column's selection, which stand for its content.
FileListPtr SampledObjects(const Layout& layout) {
  constexpr int64_t kObjects = 16;
  auto list = std::make_shared<FileList>(FileList{.storage = layout.storage});
  for (const auto& column : layout.columns) {
    if (column->selection.rows().count == 0 || column->row_bytes() == 0) continue;
    for (int64_t step = 0; step < kObjects; ++step) {
      Shape object;
      for (size_t axis = 0; axis < column->array.shape.size(); ++axis) {
        const AxisCut cut(column->selection.axes[axis], column->array.stored.shape[axis]);
        const int64_t last = cut.size() - 1;
        object.push_back(
            cut[std::min(last, step * ((last + kObjects - 2) / (kObjects - 1)))].chunk);
      }
      std::string path = JoinPath(column->path, column->array.KeyOf(object));
      if (step == 0 || list->files.back().path != path)
        list->files.push_back({std::move(path), -1});
    }
  }
  return list;
}

}  // namespace
}  // namespace zarr

// NOLINTNEXTLINE(performance-unnecessary-value-param): NewReader fixes the signature.
Result<SourcePtr> OpenZarr(FileListPtr root, const ZarrReadOptions& options,
                           const OpenContext& context) {
  const std::shared_ptr<const Storage>& storage = root->storage;
  std::string store = root->files.at(0).path;
  ZarrReadOptions normal = options;
  ARROW_RETURN_NOT_OK(zarr::Normalise(normal));
  while (store.size() > 1 && store.ends_with('/')) store.pop_back();
  Io io(storage, NewMeter(context.session), context.cancellation);
  ARROW_ASSIGN_OR_RAISE(auto arrays, zarr::LoadArrays(io, store, normal, context.limits));
  zarr::Layout layout{.storage = storage,
                      .missing_chunks_raise = options.missing_chunks == MissingChunks::kRaise,
                      .forbidden_is_missing = options.forbidden_is_missing,
                      .chunk_bytes = context.limits.chunk_bytes};
  ARROW_ASSIGN_OR_RAISE(layout.columns,
                        zarr::MakeColumns(*storage, store, normal, std::move(arrays)));

  SourceInfo info;
  for (const auto& column : layout.columns) info.estimated_row_bytes += column->row_bytes();
  const zarr::Grid grid = zarr::ChooseGrid(layout.columns, info.estimated_row_bytes, context);
  const double step_rows = std::min(grid.rows.count, grid.chunk_length);
  for (const auto& column : layout.columns) {
    const double chunks =
        zarr::ChunksAcross(*column) * std::ceil(step_rows / zarr::ChunkLength(*column));
    if (step_rows * column->row_bytes() > zarr::kLargestStep || chunks > zarr::kMostChunksPerStep ||
        grid.steps.size() > zarr::kMostSteps) {
      return Status::Invalid(storage->Show(column->path), ": the selection has too many chunks, ",
                             "or too large ones, to be read row by row. Select a part.");
    }
  }
  info.block_bytes = static_cast<int64_t>(step_rows) * info.estimated_row_bytes;
  info.num_splits = grid.num_splits;
  info.can_shuffle_splits = grid.has_long_rows && grid.num_splits == grid.steps.size();
  info.estimated_rows = grid.rows.count;
  info.fingerprint = zarr::Fingerprint(layout.columns, normal, grid);
  info.content = std::make_shared<ContentStamper>(zarr::SampledObjects(layout));
  return std::make_shared<const zarr::ZarrSource>(std::move(store), std::move(layout), grid,
                                                  std::move(info));
}

void Visit(Fields& field, Index& x) {
  zarr::IndexItem item = zarr::ItemOf(x);
  field("kind", item.kind, {.choices = {"slice", "integer", "new_axis", "ellipsis"}});
  field("start", item.start);
  field("stop", item.stop);
  field("step", item.step);
  const std::array<Index, 4> of_kind = {Slice{item.start, item.stop, item.step},
                                        item.start.value_or(0), NewAxis(), Ellipsis()};
  x = of_kind.at(static_cast<size_t>(item.kind));
}

void Visit(Fields& field, ZarrArray& x) {
  field("path", x.path);
  field("column", x.column);
  field("select", x.select, kUnhashed);
}

void Visit(Fields& field, ZarrReadOptions& x) {
  field("arrays", x.arrays, kUnhashed);
  field("select", x.select, kUnhashed);
  field("consolidated", x.consolidated, kUnhashed);
  field("missing_chunks", x.missing_chunks, {.is_hashed = false, .choices = {"fill", "raise"}});
  field("forbidden_is_missing", x.forbidden_is_missing, kUnhashed);
  field("decode_cf", x.decode_cf, kUnhashed);
  field("other_codecs", x.other_codecs, kUnhashed);
}

FEEDRAIL_REGISTER(FileFormat, kZarrFormat,
                  {.name = "zarr",
                   .extensions = "zarr",
                   .reader = "read_zarr",
                   .new_reader = NewReader<ZarrReadOptions, OpenZarr>,
                   .is_store = true});

}  // namespace feedrail::internal
