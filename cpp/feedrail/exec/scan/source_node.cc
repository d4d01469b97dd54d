#include "feedrail/exec/scan/source_node.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "feedrail/core/parallel.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/remote/reading.h"
#include "feedrail/exec/scan/recutter.h"

namespace feedrail::internal {
namespace {

/// Part of the epoch's row sequence, from row `row` of the split at `position` up to row
/// `end_row` of the split at `end_position`.
struct Range {
  int64_t position = 0;
  int64_t row = 0;
  int64_t end_position = 0;
  int64_t end_row = 0;

  bool empty() const { return std::pair(position, row) >= std::pair(end_position, end_row); }

  /// Removes and returns what lies in the first split.
  Range TakeSplit() {
    if (position == end_position) return std::exchange(*this, {});
    const Range first{position, row, position + 1, 0};
    ++position;
    row = 0;
    return first;
  }

  /// Of a range within one split.
  int64_t last_row() const { return end_position > position ? kEndless : end_row; }
};

struct Ranges {
  std::deque<Range> list;

  std::optional<Range> TakeSplit() {
    while (!list.empty() && list.front().empty()) list.pop_front();
    return list.empty() ? std::nullopt : std::optional(list.front().TakeSplit());
  }
};

struct Place {
  int64_t partial = 0;
  int64_t lanes = 0;
  Ranges ranges;

  static Result<Place> Decode(const CursorPtr& cursor, int64_t splits) {
    if (!cursor) return Place{.ranges = {{{0, 0, splits, 0}}}};
    const std::vector<int64_t>& v = cursor->values;
    Place place{v.at(0), v.at(1), {}};
    for (size_t i = 2; i < v.size(); i += 4) {
      place.ranges.list.push_back({v[i], v.at(i + 1), v.at(i + 2), v.at(i + 3)});
      if (v[i] < 0 || v[i + 1] < 0 ||
          std::pair(v[i + 2], v[i + 3]) > std::pair(splits, int64_t{0})) {
        return Status::Invalid("the loader state refers to rows that the dataset does not have.");
      }
    }
    return place;
  }

  int64_t CountParts() const {
    int64_t parts = 0;
    for (const Range& range : ranges.list) {
      parts += range.end_position - range.position + (range.end_row > 0 ? 1 : 0);
    }
    return parts;
  }

  CursorPtr Encode() const {
    std::vector<int64_t> values = {partial, 0};
    for (int64_t i = 0; const Range& range : ranges.list) {
      const bool is_lane = i++ < lanes;
      if (range.empty() && !is_lane) continue;
      values[1] += is_lane ? 1 : 0;
      values.insert(values.end(), {range.position, range.row, range.end_position, range.end_row});
    }
    return MakeCursor(std::move(values));
  }
};

/// Splits of one size end in the same turn, so lanes take them in rounds. Returns a number of lanes
/// near `usual` that leaves the last round nearly full, lest the epoch end on one or two splits.
int LanesFor(const Place& place, int usual) {
  if (usual == 1) return 1;
  if (place.lanes > 0) return static_cast<int>(place.lanes);
  const int64_t splits = place.CountParts();
  const auto merit = [&](int lanes) {
    return std::pair(std::min<int64_t>((splits - 1) % lanes + 1, usual), -std::abs(lanes - usual));
  };
  int best = usual;
  for (int lanes = usual * 3 / 4; lanes <= usual * 3 / 2; ++lanes) {
    if (merit(lanes) > merit(best)) best = lanes;
  }
  return best;
}

/// Which split stands at each position in one epoch.
class Sequence {
 public:
  Sequence(const SplitOrder& order, int64_t splits, uint64_t epoch_key) {
    if (!order.key) return;
    splits_ = std::make_shared<std::vector<int64_t>>(
        SpreadPermutation(splits, Hash(*order.key, epoch_key)));
  }

  int64_t SplitAt(int64_t position) const { return splits_ ? splits_->at(position) : position; }

 private:
  std::shared_ptr<const std::vector<int64_t>> splits_;
};

/// Takes a block from each lane in turn. A lane whose part has ended goes on with the next part.
class OrderedStream final : public Stream {
 public:
  OrderedStream(std::unique_ptr<SplitFeed> feed, Place place, int lanes, BlockShape shape,
                std::shared_ptr<Run> run, int op)
      : feed_(std::move(feed)),
        rest_(std::move(place.ranges)),
        shape_(shape),
        run_(std::move(run)),
        op_(op) {
    // Saved lanes keep their turns, also those that have nothing left.
    for (int64_t i = 0; i < place.lanes; ++i) {
      const Range range = rest_.list.at(0);
      rest_.list.pop_front();
      lanes_.push_back(
          {range, range.empty() ? -1 : next_part_++, Recutter(shape, i == 0 ? place.partial : 0)});
      if (range.empty()) lanes_.back().cutter.Push(std::nullopt);
    }
    while (std::ssize(lanes_) < lanes) {
      std::optional<Lane> lane = NextLane();
      if (!lane) break;
      lanes_.push_back(*std::move(lane));
    }
  }

  Result<std::optional<Block>> Next() override {
    while (!lanes_.empty()) {
      Lane& lane = lanes_.front();
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, lane.cutter.Pop(*run_, op_));
      if (block) {
        Advance(*block);
        return block;
      }
      if (lane.part >= 0) {
        ARROW_ASSIGN_OR_RAISE(block, feed_->Take(lane.part));
        if (!block) lane.part = -1;
        lane.cutter.Push(std::move(block));
      } else if (std::optional<Lane> next = NextLane()) {
        lane = *std::move(next);
      } else {
        lanes_.pop_front();
      }
    }
    return std::nullopt;
  }

 private:
  struct Lane {
    Range range;   ///< What it has not yet given.
    int64_t part;  ///< -1 once the feed has no more.
    Recutter cutter;
  };

  std::optional<Lane> NextLane() {
    const std::optional<Range> range = rest_.TakeSplit();
    if (!range) return std::nullopt;
    return Lane{*range, next_part_++, Recutter(shape_, 0)};
  }

  /// Marks the front lane's block, and ends that lane's turn.
  void Advance(Block& block) {
    Lane& lane = lanes_.front();
    lane.range.row = block.position.row;
    Place before{.lanes = std::ssize(lanes_)};
    for (const Lane& each : lanes_) before.ranges.list.push_back(each.range);
    before.ranges.list.insert(before.ranges.list.end(), rest_.list.begin(), rest_.list.end());
    block.resume_point = ResumePoint([before = std::move(before), rows = block.num_rows(),
                                      last = block.ends_split](int64_t consumed) {
      Place place = before;
      auto& list = place.ranges.list;
      list.front().row += consumed;
      place.partial = rows - consumed;
      if (consumed == rows) {
        if (last) list.front() = {};
        std::rotate(list.begin(), list.begin() + 1, list.begin() + place.lanes);
      }
      return place.Encode();
    });
    lane.range.row += block.num_rows();
    if (block.ends_split) lane.range = {};
    lanes_.push_back(std::move(lane));
    lanes_.pop_front();
  }

  std::unique_ptr<SplitFeed> feed_;
  Ranges rest_;
  BlockShape shape_;
  std::shared_ptr<Run> run_;
  int op_;
  std::deque<Lane> lanes_;
  int64_t next_part_ = 0;
};

class UnorderedStream final : public Stream {
 public:
  UnorderedStream(std::unique_ptr<SplitFeed> feed, BlockShape shape, std::shared_ptr<Run> run,
                  int op)
      : feed_(std::move(feed)), shape_(shape), run_(std::move(run)), op_(op) {}

  Result<std::optional<Block>> Next() override {
    while (true) {
      if (current_ != nullptr) {
        ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, current_->Pop(*run_, op_));
        if (block) return block;
        if (ended_part_) cutters_.erase(*ended_part_);
      }
      ARROW_ASSIGN_OR_RAISE(std::optional<SplitFeed::Taken> taken, feed_->TakeAny());
      if (!taken) return std::nullopt;
      ended_part_ = taken->block ? std::nullopt : std::optional(taken->part);
      current_ = &cutters_.try_emplace(taken->part, shape_, 0).first->second;
      current_->Push(std::move(taken->block));
    }
  }

 private:
  std::unique_ptr<SplitFeed> feed_;
  BlockShape shape_;
  std::shared_ptr<Run> run_;
  int op_;
  std::map<int64_t, Recutter> cutters_;
  Recutter* current_ = nullptr;
  std::optional<int64_t> ended_part_;
};

class SourceNode final : public ReadingNode {
 public:
  SourceNode(SourceStep step, SplitOrder order, BlockShape shape, Placement placement)
      : step_(std::move(step)),
        info_(step_.source->info()),
        order_(order),
        shape_(shape),
        placement_(std::move(placement)) {}

  bool reads_on_cluster() const override { return placement_.remote != nullptr; }

  Result<int64_t> CountParts(const CursorPtr& cursor) const override {
    ARROW_ASSIGN_OR_RAISE(const Place place, Place::Decode(cursor, info_.num_splits));
    return place.CountParts();
  }

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    return OpenThrough({}, !placement_.leaves_rows_away, cursor, context);
  }

  Result<StreamPtr> OpenThrough(const std::vector<SegmentStep>& steps, bool fetches,
                                const CursorPtr& cursor,
                                const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(Place place, Place::Decode(cursor, info_.num_splits));
    NextRange next_part = [ranges = place.ranges, sequence = SequenceOf(context)]() mutable {
      const std::optional<Range> range = ranges.TakeSplit();
      if (!range) return std::optional<SplitRange>();
      return std::optional(
          SplitRange{sequence.SplitAt(range->position), range->row, range->last_row()});
    };
    const int lanes = LanesFor(place, order_.lanes);
    // Lanes exist to mix the splits, which whatever is ready first would not do.
    const bool ordered = context.ordered || order_.lanes > 1;
    // What a source knows before it is read is said at once, since the run may not get to the end.
    if (const auto state = context.dry_run ? nullptr : step_.source->NewRunState()) {
      for (std::string& warning : state->Warnings()) context.run->stats->Warn(std::move(warning));
    }
    std::unique_ptr<SplitFeed> feed;
    BlockShape shape = shape_;
    if (context.dry_run) {
      feed = CountOnly(step_, std::move(next_part), context);
    } else if (!placement_.remote) {
      feed = ReadAhead(step_, std::move(next_part), lanes, context);
    } else {
      ARROW_ASSIGN_OR_RAISE(Cluster cluster, Cluster::Join(*placement_.remote, context.run));
      // The workers do the cutting, and so the stream does none.
      const int64_t partial = std::exchange(place.partial, 0);
      const bool resumes = ordered && place.lanes > 0 && !place.ranges.list.at(0).empty();
      feed = ReadOnCluster(std::move(cluster),
                           {step_, std::exchange(shape, {}), resumes ? partial : 0,
                            place.CountParts(), lanes, steps, fetches},
                           std::move(next_part), context);
    }
    if (!ordered) {
      return std::make_unique<UnorderedStream>(std::move(feed), shape, context.run, step_.id);
    }
    return std::make_unique<OrderedStream>(std::move(feed), std::move(place), lanes, shape,
                                           context.run, step_.id);
  }

  Result<CursorPtr> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                            const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(const std::vector<SizedPart> parts, Measure(cursors, context));
    const ShardAssigner::Share share = assigner.Assign(Total(parts));
    Place dealt;
    auto& list = dealt.ranges.list;
    int64_t start = 0;
    for (auto [range, size] : parts) {
      const int64_t begin = std::max(share.begin - start, int64_t{0});
      const int64_t end = std::min(share.end - start, size);
      start += size;
      // A split without rows may be a damaged file, which some rank has to report.
      if (size > 0 ? begin >= end : !OwnsEmptyPart(start, share, assigner)) continue;
      if (end < size && size > 0)
        range = {range.position, range.row, range.position, range.row + end};
      if (size > 0) range.row += begin;
      if (!list.empty() && list.back().end_position == range.position &&
          list.back().end_row == range.row) {
        list.back().end_position = range.end_position;
        list.back().end_row = range.end_row;
      } else {
        list.push_back(range);
      }
    }
    return dealt.Encode();
  }

  bool Accepts(const Cursor& cursor) const override {
    const std::vector<int64_t>& v = cursor.values;
    if (v.size() % 4 != 2 || !cursor.children.empty() || v[1] > std::ssize(v) / 4) return false;
    if (!IsCount(v[0]) || std::ranges::min(v) < 0) return false;
    for (int64_t i = 2; i < std::ssize(v); i += 4) {
      const std::pair end(v[i + 2], v[i + 3]);
      if (v[i] > end.first || end > std::pair(info_.num_splits, int64_t{0})) return false;
      const bool is_lane = i / 4 < v[1];
      if (is_lane && end > std::pair(v[i] + 1, int64_t{0})) return false;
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
    Range range;
    int64_t size =
        1;  ///< Its rows; 1 where they cannot be counted, so that splits are dealt whole.
  };

  static bool OwnsEmptyPart(int64_t at, const ShardAssigner::Share& share,
                            const ShardAssigner& assigner) {
    return at == 0 ? assigner.rank == 0 : share.begin < at && at <= share.end;
  }

  static int64_t Total(const std::vector<SizedPart>& parts) {
    int64_t total = 0;
    for (const SizedPart& part : parts) total += part.size;
    return total;
  }

  Sequence SequenceOf(const StreamContext& context) const {
    const std::scoped_lock lock(sequencing_);
    if (!sequence_ || sequence_->first != context.epoch_key) {
      sequence_.emplace(context.epoch_key, Sequence(order_, info_.num_splits, context.epoch_key));
    }
    return sequence_->second;
  }

  Result<std::vector<SizedPart>> Measure(const Cursors& cursors,
                                         const StreamContext& context) const {
    std::vector<SizedPart> parts;
    for (const CursorPtr& cursor : cursors) {
      ARROW_ASSIGN_OR_RAISE(Place place, Place::Decode(cursor, info_.num_splits));
      while (const std::optional<Range> range = place.ranges.TakeSplit()) parts.push_back({*range});
    }
    if (info_.counting == SourceInfo::Counting::kImpossible) return parts;
    ARROW_RETURN_NOT_OK(CountSplits(context));
    const Sequence sequence = SequenceOf(context);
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
      ARROW_ASSIGN_OR_RAISE(const auto blocks, step_.source->CountBlocks(split, counting));
      rows[split] = std::reduce(blocks.begin(), blocks.end());
      return {};
    }));
    run.stats->Drain(*counting.io);
    split_rows_ = std::move(rows);
    return {};
  }

  SourceStep step_;
  const SourceInfo& info_;
  SplitOrder order_;
  BlockShape shape_;
  Placement placement_;
  mutable std::mutex counting_;
  mutable std::vector<int64_t> split_rows_;
  mutable std::mutex sequencing_;
  /// The latest, with its epoch key: a dry run asks for it three times for each rank.
  mutable std::optional<std::pair<uint64_t, Sequence>> sequence_;
};

}  // namespace

NodePtr MakeSourceNode(SourceStep step, SplitOrder order, BlockShape shape, Placement placement) {
  return std::make_shared<SourceNode>(std::move(step), order, shape, std::move(placement));
}

}  // namespace feedrail::internal
