#include "feedrail/exec/scan/piece_stream.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

namespace feedrail::internal {
namespace {

class PieceStream final : public Stream {
 public:
  PieceStream(std::unique_ptr<SplitFeed> feed, PieceRules rules, PieceCursor at, int op,
              StreamContext context)
      : feed_(std::move(feed)),
        rules_(std::move(rules)),
        op_(op),
        context_(std::move(context)),
        order_(rules_.pieces->OrderOf(context_)),
        at_(std::move(at)),
        rest_(rules_.RestOf(at_)),
        rounds_(rules_.RoundsOf(at_)) {
    OpenLanes();
  }

  Result<std::optional<Block>> Next() override {
    while (true) {
      if (open_lanes_ == 0) {
        ARROW_RETURN_NOT_OK(rules_.NextGroup(at_, rest_, order_, context_));
        if (at_.group.empty()) return std::nullopt;
        rounds_ = rules_.RoundsOf(at_);
        OpenLanes();
      }
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, TakeInTurn());
      if (block) return block;
      if (++at_.turn == std::ssize(at_.group)) {
        at_.turn = 0;
        ++at_.round;
      }
      if (rules_.by_blocks) rules_.BeginTurn(at_.group[at_.turn]);
    }
  }

 private:
  /// What has been read of a member of the group.
  struct Lane {
    int64_t part = -1;  ///< The feed's number, or -1 once the feed has no more of it.
    bool is_open = false;
    bool begins_within = false;  ///< Skips in the rows before are not reported.
    Block pending;
    std::shared_ptr<const Origin> origin;
  };

  void OpenLanes() {
    lanes_.assign(at_.group.size(), {});
    for (size_t i = 0; i < lanes_.size(); ++i) {
      if (at_.group[i].has_ended()) continue;
      lanes_[i] = {.part = next_part_++, .is_open = true, .begins_within = at_.group[i].row > 0};
      ++open_lanes_;
    }
  }

  /// Nothing once the turn is over.
  Result<std::optional<Block>> TakeInTurn() {
    OpenPiece& piece = at_.group[at_.turn];
    Lane& lane = lanes_[at_.turn];
    const int64_t edge =
        rules_.by_blocks ? piece.size : piece.first + rounds_.Edge(at_.turn, at_.round + 1);
    while (lane.is_open && (piece.row < edge || piece.has_ended())) {
      ARROW_RETURN_NOT_OK(Refill(piece, lane));
      const bool has_rows = lane.pending.num_rows() > 0;
      if (!has_rows && piece.has_ended()) {
        lane.is_open = false;
        --open_lanes_;
        break;
      }
      // Skipped rows leave a gap, which has its place in the turns as they would have had.
      const int64_t next = has_rows ? lane.pending.position.row : piece.end;
      if (!context_.marks_losses && piece.row < next) {
        piece.row = std::min(next, edge);
        continue;
      }
      const int64_t stop = std::min(edge, piece.row + rules_.shape.ToGridLine(piece.row));
      Block block = has_rows && next < stop ? lane.pending.TakeFront(stop - next)
                                            : Block{.rows = BareRows(0), .origin = lane.origin};
      if (rules_.by_blocks) piece.size = std::min(stop, next + block.num_rows());
      block.lost = std::min(next, stop) - piece.row;
      const int64_t passed = block.lost + block.num_rows();
      // Rows that were skipped at its end may still follow.
      block.ends_split = block.ends_split && !context_.marks_losses;
      block.resume_point = ResumePointInPiece(at_, block.ends_split ? passed : -1);
      piece.row += passed;
      if (block.ends_split) piece.end = piece.row;
      return block;
    }
    return std::nullopt;
  }

  /// Leaves the lane with rows, or the piece with its true end.
  Status Refill(OpenPiece& piece, Lane& lane) {
    if (lane.pending.num_rows() > 0 || lane.part < 0) return {};
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, feed_->Take(lane.part));
    // Only a user's code makes more at once than it is asked for.
    if (!lane.origin && !rules_.has_sizes && ++begun_ <= std::ssize(lanes_)) {
      ARROW_RETURN_NOT_OK(CheckInputsFit(context_, begun_, std::ssize(lanes_),
                                         "shards that a shuffle reads at once",
                                         "yield smaller batches"));
    }
    if (!lane.origin) lane.origin = block ? block->origin : std::make_shared<Origin>();
    if (block) {
      lane.pending = *std::move(block);
      lane.pending.origin = lane.origin;
      return {};
    }
    lane.part = -1;
    int64_t rows = 0;
    if (context_.marks_losses && (at_.is_counted || lane.begins_within || HasSkipped())) {
      ARROW_ASSIGN_OR_RAISE(rows, rules_.pieces->Weigh(order_[piece.position], true, context_));
    }
    piece.end = std::max(piece.row, std::min(piece.end, rows));
    return {};
  }

  /// Until then, a piece need not be counted to know that it lacks no rows.
  bool HasSkipped() const {
    bool has_skipped = false;
    context_.run->stats->Update(
        [&](Report& report) { has_skipped = report.operators[op_].skipped > 0; });
    return has_skipped;
  }

  std::unique_ptr<SplitFeed> feed_;
  const PieceRules rules_;
  const int op_;
  const StreamContext context_;
  const PieceOrder order_;
  PieceCursor at_;
  SequenceRanges rest_;
  Rounds rounds_;
  std::vector<Lane> lanes_;
  int64_t open_lanes_ = 0;
  int64_t next_part_ = 0;
  int64_t begun_ = 0;
};

}  // namespace

SequenceRanges PieceRules::RestOf(const PieceCursor& at) const {
  return DecodeCursor(at.rest, SequenceRanges{{0, 0, pieces->size(), 0}});
}

SequenceRanges PieceRules::LeftOf(const PieceCursor& at) const {
  SequenceRanges left;
  for (const OpenPiece& piece : at.group) {
    if (!piece.has_ended()) left.push_back(piece.left());
  }
  for (const SequenceRange& range : RestOf(at)) {
    if (!range.empty()) left.push_back(range);
  }
  return left;
}

int64_t PieceRules::GroupStart(int64_t parts, int64_t part) const {
  const int64_t groups = (parts + most_in_group - 1) / most_in_group;
  if (part >= parts) return parts;
  const int64_t small = parts / groups;
  const int64_t in_large = parts % groups * (small + 1);
  return part < in_large ? part - part % (small + 1) : part - (part - in_large) % small;
}

Status PieceRules::NextGroup(PieceCursor& at, SequenceRanges& rest, const PieceOrder& order,
                             const StreamContext& context) const {
  const int64_t parts = CountPartsIn(rest);
  const int64_t groups = std::max<int64_t>(1, (parts + most_in_group - 1) / most_in_group);
  at = {.is_counted = at.is_counted};
  while (std::ssize(at.group) * groups < parts) {
    const SequenceRange part = TakeFirstPart(rest).value();
    OpenPiece& piece =
        at.group.emplace_back(OpenPiece{part.position, part.row, part.row, part.last_row()});
    if (by_blocks) BeginTurn(piece);
    if (most_in_group == 1 || !has_sizes) continue;
    ARROW_ASSIGN_OR_RAISE(const int64_t rows,
                          pieces->Weigh(order[part.position], at.is_counted, context));
    piece.size = std::max<int64_t>(0, std::min(rows, piece.end) - piece.first);
  }
  std::erase_if(rest, std::mem_fn(&SequenceRange::empty));
  at.rest = EncodeCursor(rest);
  return {};
}

void PieceRules::BeginTurn(OpenPiece& piece) const {
  piece.size =
      piece.row + std::min(most_in_group > 1 ? turn_rows : kEndless, kFarthest - piece.row);
}

Rounds PieceRules::RoundsOf(const PieceCursor& at) const {
  std::vector<int64_t> sizes;
  sizes.reserve(at.group.size());
  for (const OpenPiece& piece : at.group) {
    sizes.push_back(at.group.size() == 1 ? kFarthest : piece.size);
  }
  return {std::move(sizes), at.group.size() == 1 ? kFarthest : turn_rows};
}

ResumePoint ResumePointInPiece(PieceCursor at, int64_t ends_after) {
  return ResumePoint([at = std::move(at), ends_after](int64_t consumed) {
    PieceCursor after = at;
    OpenPiece& piece = after.group[after.turn];
    piece.row += consumed;
    if (consumed == ends_after) piece.end = piece.row;
    return EncodeCursor(std::move(after));
  });
}

StreamPtr StreamPieces(std::unique_ptr<SplitFeed> feed, PieceRules rules, PieceCursor at, int op,
                       StreamContext context) {
  return std::make_unique<PieceStream>(std::move(feed), std::move(rules), std::move(at), op,
                                       std::move(context));
}

}  // namespace feedrail::internal
