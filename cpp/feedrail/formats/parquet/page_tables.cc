#include "feedrail/formats/parquet/page_tables.h"

#include <algorithm>
#include <string>
#include <utility>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/parallel.h"
#include "feedrail/core/thread_pool.h"
#include "feedrail/formats/index/numbers.h"
#include "feedrail/formats/parquet/input.h"
#include "feedrail/formats/parquet/page_table.h"

namespace feedrail::internal::pq {
namespace {

constexpr int kRemoteWalksAtOnce = 16;
/// Remote pages below this size are fetched whole, since a request for each header costs more.
constexpr int64_t kSmallRemotePage = int64_t{128} << 10;
constexpr int64_t kTableEntryBytes = 128;

/// An index entry holds the tables of one row group: each leaf's number, then its table.
std::map<int, PageTable> DecodeGroupEntry(std::string_view bytes) {
  std::map<int, PageTable> tables;
  while (!bytes.empty()) {
    const std::optional<int64_t> leaf = TakeIndexNumber(bytes, INT32_MAX);
    std::optional<PageTable> table = TakePageTable(bytes);
    if (!leaf || !table) return {};
    tables[static_cast<int>(*leaf)] = *std::move(table);
  }
  return tables;
}

std::string EncodeGroupEntry(const std::map<int, PageTable>& tables) {
  std::string bytes;
  for (const auto& [leaf, table] : tables) {
    AppendIndexNumber(bytes, leaf);
    AppendPageTable(bytes, table);
  }
  return bytes;
}

/// What `work` returns, unless that is the file's fault.
template <typename Work>
Status UnlessDamaged(const Input& file, const Work& work) {
  const Status status = file.Classify(Guarded(work));
  return IsDataError(status) ? Status() : status;
}

}  // namespace

Result<PageTables::OfGroup> PageTables::Get(const Footer& footer, const RowGroup& group,
                                            std::span<const int> leaves,
                                            const ReadContext& context) const {
  const Recent<Group>::Key key(group.file, group.index);
  std::shared_ptr<Group> kept = kept_.Find(key);
  if (!kept) kept = kept_.Put(key, std::make_shared<Group>(), kTableEntryBytes);
  std::unique_lock lock(kept->mutex, std::try_to_lock);
  if (!lock) {
    // Its holder may be waiting for storage, and then needs a place in the pool to go on.
    const ThreadPool::Waiting waiting;
    lock.lock();
  }
  std::vector<int> missing(leaves.begin(), leaves.end());
  std::erase_if(missing, [&](int leaf) { return kept->tables.contains(leaf); });
  if (!missing.empty()) {
    OfGroup found;
    ARROW_RETURN_NOT_OK(Find(footer, group, std::move(missing), context, found));
    kept->tables.merge(found);
    int64_t bytes = kTableEntryBytes;
    for (const auto& [leaf, table] : kept->tables) {
      bytes += kTableEntryBytes + std::ssize(*table) * int64_t{sizeof(PageStart)};
    }
    kept_.Put(key, kept, bytes);
  }
  OfGroup tables;
  for (const int leaf : leaves) tables.insert(*kept->tables.find(leaf));
  return tables;
}

Status PageTables::Find(const Footer& footer, const RowGroup& group, std::vector<int> leaves,
                        const ReadContext& context, OfGroup& tables) const {
  const parquet::FileMetaData& metadata = *footer.metadata;
  const auto stated = metadata.RowGroup(group.index);
  const bool is_remote = files_->storage->remote();
  const auto file = std::make_shared<Input>(*files_, group.file);
  ARROW_RETURN_NOT_OK(file->Open(context.io));
  const auto keep = [&](int leaf, PageTable table) {
    tables[leaf] = std::make_shared<const PageTable>(std::move(table));
  };

  std::map<int, Chunk> wanted;
  std::map<int, arrow::io::ReadRange> indexes;
  std::vector<arrow::io::ReadRange> ranges;
  for (const int leaf : leaves) {
    keep(leaf, {});
    const Result<Chunk> chunk = Guarded([&] { return LocateChunk(file, metadata, *stated, leaf); });
    if (!chunk.ok() || (chunk->pages && chunk->pages->all == 1)) continue;
    wanted.emplace(leaf, *chunk);
    if (const auto range = OffsetIndexOf(metadata, *stated->ColumnChunk(leaf), leaf)) {
      ranges.push_back(indexes[leaf] = *range);
    }
  }
  if (is_remote && !ranges.empty()) ARROW_RETURN_NOT_OK(file->WillNeed(ranges));
  for (const auto& [leaf, range] : indexes) {
    ARROW_ASSIGN_OR_RAISE(PageTable table, ReadOffsetIndex(wanted.at(leaf), range));
    if (!table.empty()) wanted.erase(leaf);
    keep(leaf, std::move(table));
  }
  if (wanted.empty()) return {};

  const std::string kind = "parquet-pages-1-" + std::to_string(group.index);
  auto walked = DecodeGroupEntry(index_.Get(group.file, kind, context.io).value_or(""));
  leaves.clear();
  for (const auto& [leaf, chunk] : wanted) {
    if (FitsChunk(walked[leaf], chunk)) continue;
    walked[leaf].clear();
    leaves.push_back(leaf);
  }
  const auto walk = [&](int64_t i) -> Status {
    // A remote file plans its requests for one reader.
    const auto own = is_remote ? std::make_shared<Input>(*files_, group.file) : file;
    ARROW_RETURN_NOT_OK(own->Open(context.io));
    Chunk chunk = wanted.at(leaves[i]);
    chunk.file = own;
    if (is_remote && chunk.range.length < kSmallRemotePage * (chunk.pages ? chunk.pages->all : 1)) {
      ARROW_RETURN_NOT_OK(own->WillNeed({chunk.range}));
    }
    const AllocationCap cap(limits_.chunk_bytes, "a page");
    return UnlessDamaged(*own, [&] {
      return WalkPages(chunk, StatesRowsOfPages(metadata, *chunk.column), *context.cancellation,
                       walked.at(leaves[i]));
    });
  };
  ARROW_RETURN_NOT_OK(ParallelFor(std::ssize(leaves), is_remote ? kRemoteWalksAtOnce : 1, walk));
  for (const auto& [leaf, chunk] : wanted) keep(leaf, walked[leaf]);
  // A walk that stopped short may go further within higher limits.
  std::erase_if(walked, [&](const auto& entry) {
    return entry.second.empty() || entry.second.back().row != group.rows ||
           entry.second.back().continues;
  });
  if (!leaves.empty()) index_.Put(group.file, kind, EncodeGroupEntry(walked));
  return {};
}

}  // namespace feedrail::internal::pq
