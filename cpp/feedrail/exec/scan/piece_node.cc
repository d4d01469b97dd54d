// Shares a source's pieces out, counts them and finds rows in them, all by sums over the epoch's
// sequence. piece_stream.h says how they are read.

#include <algorithm>
#include <numeric>
#include <utility>

#include "feedrail/exec/scan/piece_stream.h"

namespace feedrail::internal {
namespace {

/// With more pieces, only so many are looked at to tell whether any is large.
constexpr int64_t kMostProbedPieces = int64_t{1} << 14;

/// An estimated share ends where a piece does, if that changes it by no more than this part.
constexpr int64_t kSnappedPart = 16;

/// The pieces that are counted at once where only some are needed.
constexpr int64_t kCountedAtOnce = 16;

/// Ranges end to end, with each row at its weight from their start.
class WeighedRanges {
 public:
  /// With `whole`, a piece is never cut, and keeps its weight until it has ended.
  WeighedRanges(SequenceRanges ranges, Pieces::Ruler ruler, bool whole)
      : ranges_(std::move(ranges)), ruler_(std::move(ruler)), whole_(whole) {
    for (const SequenceRange& range : ranges_) {
      const int64_t end = whole_ ? (*ruler_)[range.position + range.parts()]
                                 : WeightAt(range.end_position, range.end_row);
      starts_.push_back(starts_.back() + end - WeightAt(range.position, range.row));
    }
  }

  struct Point {
    size_t range = 0;
    int64_t position = 0;
    int64_t row = 0;

    auto operator<=>(const Point&) const = default;
  };

  int64_t total() const { return starts_.back(); }

  /// The row at this weight, or the nearer end of its piece if that is within `snap` rows.
  Point At(int64_t weight, int64_t snap = 0) const {
    if (weight >= total()) return {ranges_.size()};
    const size_t index = std::ranges::upper_bound(starts_, weight) - starts_.begin() - 1;
    const SequenceRange& range = ranges_[index];
    weight += WeightAt(range.position, range.row) - starts_[index];
    const int64_t position = std::ranges::upper_bound(*ruler_, weight) - ruler_->begin() - 1;
    const int64_t before = weight - (*ruler_)[position];
    const int64_t after = (*ruler_)[position + 1] - weight;
    Point point{index, position, before};
    if (whole_ || std::min(before, after) <= snap) {
      point = {index, position + (after < before ? 1 : 0), 0};
    }
    return std::clamp(point, {index, range.position, range.row},
                      {index, range.end_position, range.end_row});
  }

  SequenceRanges Between(Point from, Point to) const {
    SequenceRanges between;
    for (size_t index = from.range; index <= to.range && index < ranges_.size(); ++index) {
      const SequenceRange& range = ranges_[index];
      const Point begin = std::max(from, {index, range.position, range.row});
      const Point end = std::min(to, {index, range.end_position, range.end_row});
      if (begin < end) AppendRange(between, {begin.position, begin.row, end.position, end.row});
    }
    return between;
  }

 private:
  int64_t WeightAt(int64_t position, int64_t row) const {
    const int64_t start = (*ruler_)[position];
    return row == 0 || whole_ ? start : std::min(start + row, (*ruler_)[position + 1]);
  }

  SequenceRanges ranges_;
  Pieces::Ruler ruler_;
  bool whole_;
  std::vector<int64_t> starts_ = {0};
};

/// Removes the first `parts` parts, and returns them.
SequenceRanges TakeParts(SequenceRanges& ranges, int64_t parts) {
  SequenceRanges taken;
  for (; parts > 0 && !ranges.empty(); ranges.pop_front()) {
    SequenceRange& range = ranges.front();
    if (range.empty()) continue;
    if (range.parts() > parts) {
      taken.push_back({range.position, range.row, range.position + parts, 0});
      range.position += parts;
      range.row = 0;
      break;
    }
    parts -= range.parts();
    taken.push_back(range);
  }
  return taken;
}

class PieceNode final : public ReadingNode {
 public:
  explicit PieceNode(SourceSetup given)
      : ReadingNode(std::move(given)),
        scan_(*setup().step.scan),
        pieces_(std::make_shared<Pieces>(setup().step, setup().order.key)),
        rules_{pieces_,           HasLargePieces() ? setup().order.interleave : 1,
               setup().turn_rows, setup().shape,
               is_countable(),    scan_.info().takes_turns_by_blocks} {}

  /// A task's results cannot be cut into turns.
  bool ReadsThrough(const Executor& executor) const override {
    return rules_.most_in_group == 1 && ReadingNode::ReadsThrough(executor);
  }

  int64_t CountParts(const CursorPtr& cursor) const override {
    return CountPartsIn(rules_.LeftOf(DecodeCursor<PieceCursor>(cursor)));
  }

  Result<StreamPtr> OpenThrough(const std::vector<SegmentStep>& steps, bool fetches,
                                const CursorPtr& cursor,
                                const StreamContext& context) const override {
    PieceCursor at = DecodeCursor<PieceCursor>(cursor);
    SequenceRanges left = rules_.LeftOf(at);
    const int64_t parts = CountPartsIn(left);
    NextRange next = [left = std::move(left), pieces = pieces_,
                      order = pieces_->OrderOf(context)]() mutable -> std::optional<SplitRange> {
      const std::optional<SequenceRange> part = TakeFirstPart(left);
      if (!part) return std::nullopt;
      return SplitRange{pieces->SplitOf(order[part->position]), part->row, part->last_row()};
    };
    ARROW_ASSIGN_OR_RAISE(
        std::unique_ptr<SplitFeed> feed,
        StartReading({setup().step, std::move(next), parts, static_cast<int>(rules_.most_in_group),
                      setup().shape, 0, steps, fetches},
                     context));
    // A shuffle's pieces are there to be mixed, which whatever is ready first would not do.
    if (!context.ordered && setup().order.interleave == 1) {
      return AsTheyCome(std::move(feed), context);
    }
    return StreamPieces(std::move(feed), rules_, std::move(at), setup().step.id, context);
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    SequenceRanges left;
    for (const CursorPtr& cursor : cursors) {
      std::ranges::copy(rules_.LeftOf(DecodeCursor<PieceCursor>(cursor)), std::back_inserter(left));
    }
    const bool exact = IsCountedFor(assigner.world, context);
    ARROW_ASSIGN_OR_RAISE(const WeighedRanges all, Weigh(std::move(left), exact, context));
    const int64_t snap = exact ? 0 : all.total() / assigner.world / kSnappedPart;
    Cursors shares;
    for (const ShardAssigner::Share& share : assigner.Assign(all.total())) {
      // A piece without rows may be a damaged file, which some rank has to report.
      const bool is_first = assigner.rank + std::ssize(shares) == 0;
      const auto from = is_first ? WeighedRanges::Point() : all.At(share.begin, snap);
      shares.push_back(EncodeCursor(PieceCursor{
          .is_counted = exact, .rest = EncodeCursor(all.Between(from, all.At(share.end, snap)))}));
    }
    return shares;
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    if (!is_countable()) return kUnknownCount;
    const PieceCursor at = DecodeCursor<PieceCursor>(cursor);
    if (context.count == CountKind::kEstimated) {
      const bool exact = at.is_counted || (scan_.is_filtered() && setup().needs_counts);
      return Weigh(rules_.LeftOf(at), exact, context).Map(std::mem_fn(&WeighedRanges::total));
    }
    if ((MayLoseRows(context) && context.count == CountKind::kExact) ||
        (!pieces_->is_free_to_count() && !context.may_scan)) {
      return kUnknownCount;
    }
    const bool exact = at.is_counted || IsCountedFor(context.place.world, context);
    if (!exact && !context.counts_shares) return kUnknownCount;
    return CountRowsIn(rules_.LeftOf(at), exact, context);
  }

  Result<Spot> Find(const CursorPtr& cursor, int64_t row,
                    const StreamContext& context) const override {
    if (!is_countable() || MayLoseRows(context)) return OnlyDataTells();
    PieceCursor at = DecodeCursor<PieceCursor>(cursor);
    const PieceOrder order = pieces_->OrderOf(context);
    SequenceRanges rest = rules_.RestOf(at);
    int64_t passed = 0;  // The rows before the group. Negative within the cursor's own.
    for (const OpenPiece& piece : at.group) passed -= piece.row - piece.first;
    while (true) {
      ARROW_ASSIGN_OR_RAISE(const std::vector<int64_t> counts, CountGroup(at, order, context));
      const int64_t rows = std::reduce(counts.begin(), counts.end());
      if (row < passed + rows) {
        Spot spot = FindInGroup(std::move(at), counts, row - passed);
        spot.Clip(row, kEndless);
        return spot;
      }
      passed += rows;
      ARROW_ASSIGN_OR_RAISE(const int64_t skipped,
                            SkipGroups(rest, row - passed, at.is_counted, context));
      passed += skipped;
      ARROW_RETURN_NOT_OK(rules_.NextGroup(at, rest, order, context));
      if (at.group.empty()) return Spot::PastEnd(passed);
    }
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<PieceCursor>(cursor);
    if (!at || !at->rest || !IsCount(at->round) || at->turn < 0 ||
        at->turn >= std::max<int64_t>(1, std::ssize(at->group)) ||
        std::ssize(at->group) > rules_.most_in_group) {
      return false;
    }
    const auto rest = TryDecodeCursor<SequenceRanges>(*at->rest);
    const auto is_range = [&](const SequenceRange& each) {
      return each.LiesWithin(pieces_->size());
    };
    const auto is_piece = [&](const OpenPiece& piece) {
      return IsCount(piece.first) && piece.first <= piece.row && IsCount(piece.row) &&
             piece.row <= piece.end && (piece.end == kEndless || IsCount(piece.end)) &&
             IsCount(piece.size) && 0 <= piece.position && piece.position < pieces_->size();
    };
    return rest && std::ranges::all_of(*rest, is_range) && std::ranges::all_of(at->group, is_piece);
  }

 private:
  bool is_countable() const { return scan_.info().counting != SourceInfo::Counting::kImpossible; }

  bool MayLoseRows(const StreamContext& context) const {
    return setup().step.errors.skip && !context.equal_counts;
  }

  bool HasLargePieces() const {
    if (setup().order.interleave == 1) return false;
    if (!is_countable()) return true;
    const int64_t step = 1 + pieces_->size() / kMostProbedPieces;
    const Cancellation never;
    const ReadContext counting = CountingContext(never, {.skip = true}, nullptr);
    for (int64_t piece = 0; piece < pieces_->size(); piece += step) {
      const int64_t split = pieces_->SplitOf(piece);
      const std::vector<int64_t> blocks =
          pieces_->is_free_to_count()
              ? scan_.CountBlocks(split, counting).ValueOr(std::vector<int64_t>())
              : std::vector{scan_.EstimateRows(split)};
      if (RowsInBlocks(blocks) > setup().turn_rows) return true;
    }
    return false;
  }

  bool IsCountedFor(int64_t world, const StreamContext& context) const {
    if (!is_countable()) return false;
    if (setup().needs_counts || pieces_->is_free_to_count()) return true;
    const OrderingPolicy::Shuffle& policy = context.ordering().shuffle;
    const SourceInfo& info = scan_.info();
    if (info.estimated_rows <=
        policy.most_counted_bytes / std::max<int64_t>(1, info.estimated_row_bytes)) {
      return true;
    }
    // A filter may leave all its rows in a few pieces.
    return scan_.is_filtered() &&
           (!setup().order.key || pieces_->size() / policy.fewest_filtered_pieces < world);
  }

  Result<WeighedRanges> Weigh(SequenceRanges ranges, bool exact,
                              const StreamContext& context) const {
    ARROW_ASSIGN_OR_RAISE(Pieces::Ruler ruler, pieces_->RulerOf(exact, context));
    return WeighedRanges(std::move(ranges), std::move(ruler),
                         !is_countable() || (!exact && scan_.is_filtered()));
  }

  /// Unless `counts_all`, it counts no piece outside the ranges.
  Result<int64_t> CountRowsIn(SequenceRanges ranges, bool counts_all,
                              const StreamContext& context) const {
    if (counts_all) {
      return Weigh(std::move(ranges), true, context).Map(std::mem_fn(&WeighedRanges::total));
    }
    const PieceOrder order = pieces_->OrderOf(context);
    std::vector<SequenceRange> parts;
    std::vector<int64_t> pieces;
    while (const std::optional<SequenceRange> part = TakeFirstPart(ranges)) {
      parts.push_back(*part);
      pieces.push_back(order[part->position]);
    }
    ARROW_RETURN_NOT_OK(pieces_->Count(pieces, context));
    int64_t total = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, pieces_->Weigh(pieces[i], true, context));
      total += std::max<int64_t>(0, std::min(rows, parts[i].last_row()) - parts[i].row);
    }
    return total;
  }

  /// The rows that each member has, from its first on.
  Result<std::vector<int64_t>> CountGroup(const PieceCursor& at, const PieceOrder& order,
                                          const StreamContext& context) const {
    std::vector<int64_t> counts;
    counts.reserve(at.group.size());
    for (const OpenPiece& piece : at.group) counts.push_back(order[piece.position]);
    ARROW_RETURN_NOT_OK(pieces_->Count(counts, context));
    for (size_t i = 0; i < counts.size(); ++i) {
      const OpenPiece& piece = at.group[i];
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, pieces_->Weigh(counts[i], true, context));
      counts[i] = std::max(piece.row, std::min(rows, piece.end)) - piece.first;
    }
    return counts;
  }

  /// Removes whole groups that have no more than `most` rows together, and returns their rows.
  Result<int64_t> SkipGroups(SequenceRanges& rest, int64_t most, bool is_counted,
                             const StreamContext& context) const {
    const bool counts_all = is_counted || pieces_->is_free_to_count();
    const int64_t parts = CountPartsIn(rest);
    int64_t whole = 0;
    if (counts_all) {
      ARROW_ASSIGN_OR_RAISE(const WeighedRanges all, Weigh(rest, true, context));
      WeighedRanges::Point point = all.At(most);
      point.row = 0;
      whole = CountPartsIn(all.Between({}, point));
      // Ranges that meet within a piece count as one there, which only makes this too few.
    } else {
      SequenceRanges left = rest;
      for (int64_t rows = 0; whole < parts; whole += kCountedAtOnce) {
        ARROW_ASSIGN_OR_RAISE(const int64_t more,
                              CountRowsIn(TakeParts(left, kCountedAtOnce), false, context));
        rows += more;
        if (rows > most) break;
      }
    }
    return CountRowsIn(TakeParts(rest, rules_.GroupStart(parts, whole)), counts_all, context);
  }

  Spot FindInGroup(PieceCursor at, const std::vector<int64_t>& counts, int64_t row) const {
    const Rounds::Turn turn = rules_.RoundsOf(at).Locate(counts, row);
    at.round = turn.round;
    at.turn = turn.index;
    for (size_t i = 0; i < counts.size(); ++i) {
      OpenPiece& piece = at.group[i];
      piece.row = piece.first + turn.given[i];
      piece.end = turn.given[i] == counts[i] && counts[i] > 0 ? piece.row : piece.end;
    }
    const int64_t found = at.group[turn.index].row + turn.offset;
    const int64_t left = counts[turn.index] - turn.given[turn.index];
    Spot spot{ResumePointInPiece(std::move(at), left), turn.rows, turn.offset};
    if (const int64_t grid = rules_.shape.grid; grid > 0) {
      spot.Clip(found % grid, rules_.shape.ToGridLine(found));
    }
    spot.split_before = turn.offset;
    spot.split_after = turn.rows - turn.offset;
    return spot;
  }

  const Scan& scan_;
  std::shared_ptr<const Pieces> pieces_;
  PieceRules rules_;
};

}  // namespace

NodePtr MakePieceNode(SourceSetup setup) { return std::make_shared<PieceNode>(std::move(setup)); }

}  // namespace feedrail::internal
