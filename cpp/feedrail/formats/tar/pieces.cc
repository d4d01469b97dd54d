#include "feedrail/formats/tar/pieces.h"

#include <algorithm>
#include <utility>

namespace feedrail::internal::tar {
namespace {

/// A remote dataset up to this size is walked, and never searched.
constexpr int64_t kMostWalkedBytes = int64_t{256} << 20;
constexpr int64_t kFarthestSearch = int64_t{64} << 20;
/// No shard has a second segment, since only a walk from its start finds samples in halves.
constexpr int64_t kWholeShard = int64_t{1} << 62;

int64_t WholeRecords(int64_t bytes) {
  return (bytes + kRecordBytes - 1) / kRecordBytes * kRecordBytes;
}

RowIndex::Tallier ShardTallier(std::shared_ptr<const FileList> files, Ceiling record_bytes) {
  return [files = std::move(files), record_bytes](size_t file, RowTally& tally,
                                                  const ReadContext& context) -> Status {
    ARROW_ASSIGN_OR_RAISE(Samples samples, Samples::Open(*files, {file}, record_bytes, context.io,
                                                         *context.cancellation));
    tally.is_whole = samples.archive().is_compressed();
    while (true) {
      ARROW_ASSIGN_OR_RAISE(const std::optional<Sample> sample, samples.Pass());
      if (!sample) return {};
      if (sample->is_stray && !tally.is_whole) return samples.StrayError(*sample);
      tally.Add(sample->offset);
    }
  };
}

}  // namespace

ShardEntrances::ShardEntrances(std::shared_ptr<const FileList> files, const ShardSummary& summary,
                               int64_t usual_members, const OpenContext& context)
    : files_(std::move(files)),
      record_bytes_(context.limits.record_bytes),
      index_(files_, context, "tar, members up to " + std::to_string(record_bytes_.most),
             kWholeShard, ShardTallier(files_, record_bytes_)),
      usual_members_(usual_members) {
  int64_t bytes = 0;
  for (const FileEntry& file : files_->files) bytes += file.size;
  mean_bytes_ = std::max(summary.weight / std::max<int64_t>(1, summary.samples),
                         bytes / std::max<int64_t>(1, summary.estimated_samples));
  mean_bytes_ = std::min(mean_bytes_, kFarthestSearch);
  // A search would find the samples after damage, which the walk does not count.
  may_search_ = files_->storage->remote() && bytes > kMostWalkedBytes && !summary.holds_archives &&
                !context.skip_errors;
}

bool ShardEntrances::WasSearched(size_t file) const {
  const std::scoped_lock lock(mutex_);
  return is_plain_.contains(file);
}

Result<bool> ShardEntrances::IsPlain(size_t file, const ReadContext& context) const {
  if (const std::scoped_lock lock(mutex_); is_plain_.contains(file)) return is_plain_[file];
  ARROW_ASSIGN_OR_RAISE(const Samples samples,
                        Samples::Open(*files_, {.file = file, .read_bytes = 2 * kRecordBytes},
                                      record_bytes_, context.io, *context.cancellation));
  const std::scoped_lock lock(mutex_);
  return is_plain_[file] = !samples.archive().is_compressed();
}

Result<std::optional<int64_t>> ShardEntrances::SearchFrom(size_t file, int64_t from, int64_t offset,
                                                          const ReadContext& context) const {
  ARROW_ASSIGN_OR_RAISE(Samples samples,
                        Samples::Open(*files_, Sized({file, from, offset}), record_bytes_,
                                      context.io, *context.cancellation));
  if (from > 0) {
    ARROW_ASSIGN_OR_RAISE(const bool found, samples.archive().SkipToHeader(offset));
    if (!found) return std::nullopt;
  }
  // The first member may have lost the header with its true name. So the sample after it may be
  // the rest of its own, and only the third is known to begin one.
  for (int64_t passed = 0;; ++passed) {
    ARROW_ASSIGN_OR_RAISE(const std::optional<Sample> sample, samples.Pass());
    if (sample) continue;
    if (from > 0 && passed < 2) return std::nullopt;
    return samples.next_offset().value_or(files_->files[file].size);
  }
}

Result<std::optional<int64_t>> ShardEntrances::Search(size_t file, int64_t offset,
                                                      const ReadContext& context) const {
  if (offset >= files_->files[file].size) return files_->files[file].size;
  if (offset == 0) return 0;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = found_.extract({file, offset})) return known.mapped();
  }
  for (int64_t back = WholeRecords(3 * mean_bytes_ + 4 * kRecordBytes); back <= kFarthestSearch;
       back *= 4) {
    const auto found = SearchFrom(file, std::max<int64_t>(0, offset - back), offset, context);
    if (!IsDataError(found.status())) ARROW_RETURN_NOT_OK(found.status());
    if (const std::optional<int64_t> start = found.ValueOr(std::nullopt)) {
      const std::scoped_lock lock(mutex_);
      return found_[{file, offset}] = *start;
    }
    if (back >= offset) break;
  }
  return std::nullopt;
}

Split ShardEntrances::Sized(Split split) const {
  if (!files_->storage->remote()) return split;
  // In equal requests, of which the last ends soon after the last sample.
  const int64_t bytes =
      std::max<int64_t>(0, split.end - split.begin) + mean_bytes_ + 8 * kRecordBytes;
  split.read_bytes = WholeRecords(bytes / (bytes / kRemoteRead + 1));
  return split;
}

Status ShardEntrances::Confirm(size_t file, int64_t offset, int64_t found,
                               const ReadContext& context) const {
  const int64_t size = files_->files[file].size;
  const int64_t end = (found / kIndexCellBytes + 1) * kIndexCellBytes;
  ARROW_ASSIGN_OR_RAISE(const IndexedRange known, index_.Make(file, offset, end, context));
  ARROW_RETURN_NOT_OK(known.damage);
  return known.first.value_or(size) == found ? Status() : MisledSearch(files_->Show(file), offset);
}

Result<std::optional<Split>> ShardEntrances::Enter(const Split& range,
                                                   const ReadContext& context) const {
  const size_t file = range.file;
  if (range.begin == 0 && range.end >= files_->files[file].size) return Split{file};
  ARROW_ASSIGN_OR_RAISE(IndexedRange known, index_.Find(file, range.begin, range.end, context));
  // An index that has appeared meanwhile does not undo what other ranges' searches found.
  if (may_search_ && known.damage.ok() && (!known.rows || WasSearched(file))) {
    ARROW_ASSIGN_OR_RAISE(const bool is_plain, IsPlain(file, context));
    if (!is_plain) return range.begin == 0 ? std::optional(Split{file}) : std::nullopt;
    std::optional<int64_t> begin;
    if (!known.rows) ARROW_RETURN_NOT_OK(Search(file, range.begin, context).Value(&begin));
    ARROW_ASSIGN_OR_RAISE(const std::optional<int64_t> next, Search(file, range.end, context));
    if (begin && next) {
      const auto confirm = [=, this, &context] {
        return Confirm(file, range.begin, *begin, context);
      };
      const bool has_next = *next < files_->files[file].size;
      return Sized({.file = file,
                    .begin = *begin,
                    .end = range.end,
                    .searched = Searched{has_next ? next : std::nullopt, usual_members_, confirm}});
    }
    if (next) ARROW_RETURN_NOT_OK(Confirm(file, range.end, *next, context));
  }
  if (!known.rows) {
    ARROW_ASSIGN_OR_RAISE(known, index_.Make(file, range.begin, range.end, context));
  }
  // Other ranges of the shard may have been searched, and so must not be read again.
  if (may_search_) ARROW_RETURN_NOT_OK(known.damage);
  if (known.first) return Sized({file, *known.first, range.end});
  return range.begin == 0 && known.rows != 0 ? std::optional(Split{file}) : std::nullopt;
}

}  // namespace feedrail::internal::tar
