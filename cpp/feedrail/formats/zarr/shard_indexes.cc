#include "feedrail/formats/zarr/shard_indexes.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "feedrail/formats/zarr/catalog.h"

namespace feedrail::internal::zarr {
namespace {

/// Of one step. More shards keep the connections busy by themselves, and larger indexes would
/// push those that are in use out of the cache.
constexpr double kMostShardsAhead = 4;
constexpr double kMostIndexBytesAhead = 128 << 10;

Result<std::shared_ptr<const OpenShard>> ReadIndex(const Transfer& transfer, const Layout& layout,
                                                   const Column& column, const std::string& path) {
  const ShardFormat& format = *column.array.shards();
  ObjectInfo info;
  Fetched fetched;
  Status outcome;
  // Not every server knows a range that is counted from the end.
  if (format.index_at_end || transfer.caches()) outcome = transfer.Stat(path).Value(&info);
  if (outcome.ok()) {
    const int64_t length = format.index.EncodedSize();
    const int64_t offset = format.index_at_end ? std::max<int64_t>(0, info.size - length) : 0;
    outcome = transfer.Read(path, info, {offset, length}).Value(&fetched);
  }
  if (info.size < 0) info = fetched.info;
  ARROW_RETURN_NOT_OK(Vouch(transfer, layout, column, path, outcome, info));
  Result<ShardIndex> index = format.DecodeIndex(fetched.bytes);
  ARROW_RETURN_NOT_OK(transfer.storage().Explain(index.status(), path));
  return std::make_shared<const OpenShard>(OpenShard{std::move(info), *std::move(index)});
}

/// One row of the selection, cut into shards along each axis.
std::vector<AxisCut> ShardCutsAt(const Column& column, int64_t row) {
  std::vector<AxisCut> cuts;
  for (int axis = 0; axis < std::ssize(column.array.shape); ++axis) {
    const Range& range = column.selection.axes[axis];
    cuts.emplace_back(axis == column.selection.row_axis ? range.Part(row, 1) : range,
                      column.array.stored.shape[axis]);
  }
  return cuts;
}

double CountChunks(const std::vector<AxisCut>& cuts) {
  double count = 1;
  for (const AxisCut& cut : cuts) count *= static_cast<double>(cut.size());
  return count;
}

}  // namespace

OpeningShard RequestIndex(Shared& shared, Io& io, const std::shared_ptr<const Column>& column,
                          const std::string& path) {
  return shared.shards.Get(path, column->array.shards()->index.bytes(), [&] {
    return io.Start([layout = shared.layout, path, column](const Transfer& transfer) {
      return ReadIndex(transfer, *layout, *column, path);
    });
  });
}

void RequestIndexesAt(Shared& shared, Io& io, int64_t row) {
  for (const auto& column : shared.layout->columns) {
    if (column->array.shards() == nullptr) continue;
    const std::vector<AxisCut> cuts = ShardCutsAt(*column, row);
    const auto count = static_cast<int64_t>(CountChunks(cuts));
    for (int64_t shard = 0; shard < count; ++shard) {
      Shape object;
      for (int64_t rest = shard; const AxisCut& cut : cuts) {
        object.push_back(cut[rest % cut.size()].chunk);
        rest /= cut.size();
      }
      RequestIndex(shared, io, column, JoinPath(column->path, column->array.KeyOf(object)));
    }
  }
}

int CountLookups(const Layout& layout) {
  int lookups = 0;
  double shards = 0;
  double bytes = 0;
  for (const auto& column : layout.columns) {
    const ShardFormat* format = column->array.shards();
    if (format == nullptr) continue;
    const double across = CountChunks(ShardCutsAt(*column, 0));
    shards += across;
    bytes += across * static_cast<double>(format->index.bytes());
    lookups = std::max(lookups, format->index_at_end ? 2 : 1);
  }
  const bool few = shards <= kMostShardsAhead && bytes <= kMostIndexBytesAhead;
  return few && layout.storage->remote() ? lookups : 0;
}

}  // namespace feedrail::internal::zarr
