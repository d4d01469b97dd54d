// How ordering 1 reads a source. Stored states depend on all of it.

#include <arrow/record_batch.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <utility>

#include "feedrail/core/parallel.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/scan/recutter.h"
#include "feedrail/exec/scan/sequence_range.h"
#include "feedrail/exec/scan/source_node.h"

namespace feedrail::internal {
namespace {

/// The ranges that are left. The first `open` are the parts being read, in the order of their
/// turns. The next block has `partial` rows, unless that is 0.
struct SourceCursor {
  int64_t partial = 0;
  int64_t open = 0;
  std::deque<SequenceRange> ranges;

  auto fields() { return std::tie(partial, open, ranges); }

  std::optional<SequenceRange> TakeSplit() { return TakeFirstPart(ranges); }

  int64_t CountParts() const {
    int64_t parts = 0;
    for (const SequenceRange& range : ranges) parts += range.parts();
    return parts;
  }

  /// An open part keeps its turn even if it has nothing left.
  CursorPtr Encode() && {
    ranges.erase(
        std::remove_if(ranges.begin() + open, ranges.end(), std::mem_fn(&SequenceRange::empty)),
        ranges.end());
    return EncodeCursor(std::move(*this));
  }
};

/// How many splits to read at once. Equal splits finish together, so this is the number near
/// `usual` that leaves the last group nearly full, lest the epoch end on one or two splits.
int InterleaveFor(const SourceCursor& place, int usual) {
  if (usual == 1) return 1;
  if (place.open > 0) return static_cast<int>(place.open);
  const int64_t splits = place.CountParts();
  const auto merit = [&](int interleave) {
    return std::pair(std::min<int64_t>((splits - 1) % interleave + 1, usual),
                     -std::abs(interleave - usual));
  };
  int best = usual;
  for (int interleave = usual * 3 / 4; interleave <= usual * 3 / 2; ++interleave) {
    if (merit(interleave) > merit(best)) best = interleave;
  }
  return best;
}

/// Which split stands at each position in one epoch.
class SplitSequence {
 public:
  SplitSequence(const SplitOrder& order, int64_t splits, uint64_t epoch_key) {
    if (!order.key) return;
    splits_ = std::make_shared<std::vector<int64_t>>(
        SpreadPermutation(splits, Hash(*order.key, epoch_key)));
  }

  int64_t SplitAt(int64_t position) const { return splits_ ? splits_->at(position) : position; }

 private:
  std::shared_ptr<const std::vector<int64_t>> splits_;
};

/// Takes a block from each open part in turn. The next part takes the turn of one that has ended.
class OrderedStream final : public Stream {
 public:
  OrderedStream(std::unique_ptr<SplitFeed> feed, SourceCursor place, int interleave,
                BlockShape shape, std::shared_ptr<Run> run, int op)
      : feed_(std::move(feed)),
        rest_(std::move(place)),
        shape_(shape),
        run_(std::move(run)),
        op_(op) {
    // Saved parts keep their turns, also those that have nothing left.
    for (int64_t i = 0; i < rest_.open; ++i) {
      const SequenceRange range = rest_.ranges.at(0);
      rest_.ranges.pop_front();
      open_.push_back(
          {range, range.empty() ? -1 : next_part_++, Recutter(shape, i == 0 ? rest_.partial : 0)});
      if (range.empty()) open_.back().cutter.Push(std::nullopt);
    }
    while (std::ssize(open_) < interleave) {
      std::optional<OpenPart> part = OpenNext();
      if (!part) break;
      open_.push_back(*std::move(part));
    }
  }

  Result<std::optional<Block>> Next() override {
    while (!open_.empty()) {
      OpenPart& part = open_.front();
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, part.cutter.Pop(*run_, op_));
      if (block) {
        Advance(*block);
        return block;
      }
      if (part.number >= 0) {
        ARROW_ASSIGN_OR_RAISE(block, feed_->Take(part.number));
        if (!block) part.number = -1;
        part.cutter.Push(std::move(block));
      } else if (std::optional<OpenPart> next = OpenNext()) {
        part = *std::move(next);
      } else {
        open_.pop_front();
      }
    }
    return std::nullopt;
  }

 private:
  struct OpenPart {
    SequenceRange range;  ///< What it has not yet given.
    int64_t number;       ///< -1 once the feed has no more.
    Recutter cutter;
  };

  std::optional<OpenPart> OpenNext() {
    const std::optional<SequenceRange> range = rest_.TakeSplit();
    if (!range) return std::nullopt;
    return OpenPart{*range, next_part_++, Recutter(shape_, 0)};
  }

  /// Gives the front part's block its resume point, and ends that part's turn.
  void Advance(Block& block) {
    OpenPart& part = open_.front();
    part.range.row = block.position.row;
    SourceCursor before{.open = std::ssize(open_)};
    for (const OpenPart& each : open_) before.ranges.push_back(each.range);
    before.ranges.insert(before.ranges.end(), rest_.ranges.begin(), rest_.ranges.end());
    block.resume_point = ResumePoint([before = std::move(before), rows = block.num_rows(),
                                      last = block.ends_split](int64_t consumed) {
      SourceCursor place = before;
      auto& list = place.ranges;
      list.front().row += consumed;
      place.partial = rows - consumed;
      if (consumed == rows) {
        if (last) list.front() = {};
        std::rotate(list.begin(), list.begin() + 1, list.begin() + place.open);
      }
      return std::move(place).Encode();
    });
    part.range.row += block.num_rows();
    if (block.ends_split) part.range = {};
    open_.push_back(std::move(part));
    open_.pop_front();
  }

  std::unique_ptr<SplitFeed> feed_;
  SourceCursor rest_;
  BlockShape shape_;
  std::shared_ptr<Run> run_;
  int op_;
  std::deque<OpenPart> open_;
  int64_t next_part_ = 0;
};

class SourceNode final : public ReadingNode {
 public:
  explicit SourceNode(SourceSetup given)
      : ReadingNode(std::move(given)), step_(setup().step), info_(step_.scan->info()) {}

  int64_t CountParts(const CursorPtr& cursor) const override { return Decode(cursor).CountParts(); }

  Result<StreamPtr> OpenThrough(const std::vector<SegmentStep>& steps, bool fetches,
                                const CursorPtr& cursor,
                                const StreamContext& context) const override {
    SourceCursor place = Decode(cursor);
    NextRange next_part = [ranges = place, sequence = SequenceOf(context)]() mutable {
      const std::optional<SequenceRange> range = ranges.TakeSplit();
      if (!range) return std::optional<SplitRange>();
      return std::optional(
          SplitRange{sequence.SplitAt(range->position), range->row, range->last_row()});
    };
    const int interleave = InterleaveFor(place, setup().order.interleave);
    // Interleaving is there to mix the splits, which whatever is ready first would not do.
    const bool ordered = context.ordered || setup().order.interleave > 1;
    const bool resumes = ordered && place.open > 0 && !place.ranges.at(0).empty();
    ReadWork work{step_,
                  std::move(next_part),
                  place.CountParts(),
                  interleave,
                  setup().shape,
                  resumes ? place.partial : 0,
                  steps,
                  fetches};
    ARROW_ASSIGN_OR_RAISE(std::unique_ptr<SplitFeed> feed, StartReading(std::move(work), context));
    if (!ordered) return AsTheyCome(std::move(feed), context);
    const BlockShape shape = feed->is_cut() ? BlockShape() : setup().shape;
    if (feed->is_cut()) place.partial = 0;
    return std::make_unique<OrderedStream>(std::move(feed), std::move(place), interleave, shape,
                                           context.run, step_.id);
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(const std::vector<SizedPart> parts, Measure(cursors, context));
    Cursors shares;
    for (const ShardAssigner::Share& share : assigner.Assign(Total(parts))) {
      shares.push_back(CutShare(parts, share, assigner.rank + std::ssize(shares)));
    }
    return shares;
  }

  bool Accepts(const Cursor& cursor) const override {
    const std::optional<SourceCursor> at = TryDecodeCursor<SourceCursor>(cursor);
    if (!at || std::ranges::min(cursor.values) < 0) return false;
    if (!IsCount(at->partial) || at->open > std::ssize(at->ranges)) return false;
    for (int64_t i = 0; const SequenceRange& range : at->ranges) {
      const std::pair end(range.end_position, range.end_row);
      if (range.position > end.first || end > std::pair(info_.num_splits, int64_t{0})) return false;
      if (i++ < at->open && end > std::pair(range.position + 1, int64_t{0})) return false;
    }
    return true;
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    using Counting = SourceInfo::Counting;
    if (info_.counting == Counting::kImpossible || (step_.errors.skip && !context.equal_counts) ||
        (info_.counting == Counting::kByScanning && !context.may_scan)) {
      return kUnknownCount;
    }
    return Measure({cursor}, context).Map(Total);
  }

 private:
  struct SizedPart {
    SequenceRange range;
    /// Its rows; 1 where they cannot be counted, so that splits are assigned whole.
    int64_t size = 1;
  };

  SourceCursor Decode(const CursorPtr& cursor) const {
    return DecodeCursor(cursor, SourceCursor{.ranges = {{0, 0, info_.num_splits, 0}}});
  }

  static CursorPtr CutShare(const std::vector<SizedPart>& parts, ShardAssigner::Share share,
                            int64_t rank) {
    SourceCursor own;
    int64_t start = 0;
    for (auto [range, size] : parts) {
      const int64_t begin = std::max(share.begin - start, int64_t{0});
      const int64_t end = std::min(share.end - start, size);
      start += size;
      // A split without rows may be a damaged file, which some rank has to report.
      const bool owns_empty = start == 0 ? rank == 0 : share.begin < start && start <= share.end;
      if (size > 0 ? begin >= end : !owns_empty) continue;
      if (end < size && size > 0)
        range = {range.position, range.row, range.position, range.row + end};
      if (size > 0) range.row += begin;
      AppendRange(own.ranges, range);
    }
    return std::move(own).Encode();
  }

  static int64_t Total(const std::vector<SizedPart>& parts) {
    int64_t total = 0;
    for (const SizedPart& part : parts) total += part.size;
    return total;
  }

  SplitSequence SequenceOf(const StreamContext& context) const {
    const std::scoped_lock lock(sequencing_);
    if (!sequence_ || sequence_->first != context.epoch_key) {
      sequence_.emplace(context.epoch_key,
                        SplitSequence(setup().order, info_.num_splits, context.epoch_key));
    }
    return sequence_->second;
  }

  Result<std::vector<SizedPart>> Measure(const Cursors& cursors,
                                         const StreamContext& context) const {
    std::vector<SizedPart> parts;
    for (const CursorPtr& cursor : cursors) {
      SourceCursor place = Decode(cursor);
      while (const std::optional<SequenceRange> range = place.TakeSplit())
        parts.push_back({*range});
    }
    if (info_.counting == SourceInfo::Counting::kImpossible) return parts;
    ARROW_RETURN_NOT_OK(CountSplits(context));
    const SplitSequence sequence = SequenceOf(context);
    for (auto& [range, size] : parts) {
      const int64_t rows = split_rows_[sequence.SplitAt(range.position)];
      size = std::max(std::min(rows, range.last_row()) - range.row, int64_t{0});
    }
    std::erase_if(parts,
                  [](const SizedPart& part) { return part.size == 0 && part.range.row > 0; });
    return parts;
  }

  Status CountSplits(const StreamContext& context) const {
    const std::scoped_lock lock(counting_);
    if (std::ssize(split_rows_) == info_.num_splits) return {};
    const Run& run = *context.run;
    const ReadContext counting = CountingContext(*context.cancellation, step_.errors, run.io);
    std::vector<int64_t> rows(info_.num_splits);
    const int threads =
        info_.counting == SourceInfo::Counting::kByScanning ? run.settings.threads : 1;
    ARROW_RETURN_NOT_OK(ParallelFor(info_.num_splits, threads, [&](int64_t split) -> Status {
      ARROW_RETURN_NOT_OK(context.cancellation->Check());
      ARROW_ASSIGN_OR_RAISE(const auto blocks, step_.scan->CountBlocks(split, counting));
      rows[split] = RowsInBlocks(blocks);
      return {};
    }));
    run.stats->Drain(*counting.io);
    split_rows_ = std::move(rows);
    return {};
  }

  const SourceStep& step_;
  const SourceInfo& info_;
  mutable std::mutex counting_;
  mutable std::vector<int64_t> split_rows_;
  mutable std::mutex sequencing_;
  /// The latest, with its epoch key: a dry run asks for it three times for each rank.
  mutable std::optional<std::pair<uint64_t, SplitSequence>> sequence_;
};

}  // namespace

NodePtr MakeReleasedSourceNode(SourceSetup setup) {
  return std::make_shared<SourceNode>(std::move(setup));
}

}  // namespace feedrail::internal
