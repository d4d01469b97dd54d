#include "feedrail/formats/index/row_index.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "feedrail/core/thread_pool.h"

namespace feedrail::internal {

RowIndex::RowIndex(std::shared_ptr<const FileList> files, const OpenContext& context,
                   std::string kind, int64_t segment_bytes, Tallier tallier)
    : files_(std::move(files)),
      store_(files_, context),
      kind_(std::move(kind)),
      segment_bytes_(segment_bytes),
      tallier_(std::move(tallier)) {}

Result<RowIndex::Entry> RowIndex::Load(Segment segment, bool makes,
                                       const ReadContext& context) const {
  const auto [file, begin] = segment;
  const int64_t end = begin + std::min(segment_bytes_, files_->files[file].size - begin);
  const std::string kind = kind_ + ", rows 1 from " + std::to_string(begin);
  if (const std::optional<std::string> bytes = store_.Get(file, kind, context.io)) {
    if (std::optional<RowTally> tally = RowTally::Decode(*bytes, begin, end)) {
      return Entry{.tally = std::make_shared<RowTally>(*std::move(tally)), .is_stored = true};
    }
  }
  if (!makes) return Entry();
  const auto tally = std::make_shared<RowTally>(begin, end);
  const Status status = tallier_(file, *tally, context);
  if (IsDataError(status) || status.IsInvalid()) return Entry{.damage = status};
  ARROW_RETURN_NOT_OK(status);
  return Entry{.tally = tally, .is_stored = store_.Put(file, kind, tally->Encode())};
}

Result<RowIndex::Entry> RowIndex::EntryOf(Segment segment, bool makes,
                                          const ReadContext& context) const {
  constexpr std::chrono::milliseconds kPoll(50);
  constexpr int64_t kKeptBytes = int64_t{16} << 20;
  std::unique_lock lock(mutex_);
  while (loading_.contains(segment)) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    {
      // The loading thread may need this one's place in the pool, and taking it back may wait.
      const ThreadPool::Waiting waiting;
      loaded_.wait_for(lock, kPoll, [&] { return !loading_.contains(segment); });
      lock.unlock();
    }
    lock.lock();
  }
  if (const auto known = entries_.find(segment); known != entries_.end()) {
    const Entry& entry = known->second;
    if (!makes || entry.tally || !entry.damage.ok()) return entry;
  }
  loading_.insert(segment);
  lock.unlock();
  Result<Entry> entry = Guarded([&] { return Load(segment, makes, context); });
  lock.lock();
  loading_.erase(segment);
  loaded_.notify_all();
  ARROW_RETURN_NOT_OK(entry.status());
  if (stored_bytes_ > kKeptBytes) {
    std::erase_if(entries_, [](const auto& each) { return each.second.is_stored; });
    stored_bytes_ = 0;
  }
  if (entry->is_stored) {
    stored_bytes_ += static_cast<int64_t>(sizeof(Entry) + sizeof(RowTally) +
                                          entry->tally->cells.capacity() * sizeof(RowTally::Cell));
  }
  return entries_[segment] = *entry;
}

Result<IndexedRange> RowIndex::Look(size_t file, int64_t begin, int64_t end, bool makes,
                                    const ReadContext& context) const {
  const int64_t size = files_->files[file].size;
  end = std::min(end, size);
  if (begin >= end || begin % kIndexCellBytes != 0 || (end < size && end % kIndexCellBytes != 0)) {
    return IndexedRange();
  }
  int64_t rows = 0;
  std::optional<int64_t> first;
  for (int64_t at = begin; at < end;) {
    ARROW_ASSIGN_OR_RAISE(const Entry entry,
                          EntryOf({file, at - at % segment_bytes_}, makes, context));
    if (!entry.tally) return IndexedRange{.damage = entry.damage};
    const RowTally& tally = *entry.tally;
    if (tally.is_whole) return IndexedRange{.rows = begin == 0 ? tally.rows : 0};
    for (; at < std::min(end, tally.end); at += kIndexCellBytes) {
      const size_t cell = (at - tally.begin) / kIndexCellBytes;
      if (cell >= tally.cells.size() || tally.cells[cell].rows == 0) continue;
      if (!first) first = at + tally.cells[cell].first;
      rows += tally.cells[cell].rows;
    }
  }
  return IndexedRange{rows, first};
}

}  // namespace feedrail::internal
