#include "feedrail/exec/operators/equal_shards.h"

#include <algorithm>
#include <utility>

#include "feedrail/operators/segment.h"

namespace feedrail::internal {
namespace {

/// After the first wrap the input is a repetition: of the rank's own share, or of everything if
/// that is empty.
struct ShardCursor {
  int64_t left = kEndless;
  int64_t dropped = 0;
  int64_t wraps = 0;
  ShardAssigner assigner;
  CursorPtr input;

  auto fields() { return std::tie(left, dropped, wraps, assigner.rank, assigner.world, input); }

  CursorPtr After(int64_t rows, CursorPtr at) const {
    ShardCursor after = *this;
    if (left != kEndless) after.left -= rows;
    after.input = std::move(at);
    return EncodeCursor(std::move(after));
  }

  StreamContext InputContext(StreamContext context) const {
    context.place = assigner;
    if (context.ordering().draws_pieces) context.wraps = wraps;
    return context;
  }

  /// Where a wrap begins: at the rank's own share, or if it `borrows` at all rows.
  Result<CursorPtr> Again(const Node& node, bool borrows, const StreamContext& context) const {
    if (borrows && !context.ordering().draws_pieces) return nullptr;
    ShardAssigner own = borrows ? ShardAssigner() : assigner;
    return node.ShareOf({nullptr}, own, InputContext(context));
  }
};

class EqualShardsStream final : public Stream {
 public:
  EqualShardsStream(NodePtr input, EqualShardsOptions options, ShardCursor place,
                    StreamContext context)
      : input_(std::move(input)),
        options_(std::move(options)),
        place_(std::move(place)),
        context_(std::move(context)) {}

  Result<std::optional<Block>> Next() override {
    while (place_.left > 0) {
      if (!stream_) {
        const StreamContext pass = ForPass(place_.InputContext(context_), empty_passes_ > 1);
        ARROW_ASSIGN_OR_RAISE(stream_, input_->Open(place_.input, pass));
      }
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, stream_->Next());
      if (block) return Pass(*std::move(block));
      if (EndedEarly()) {
        if (!options_.equal || place_.assigner.world == 1) return std::nullopt;
        // The others repeat their shares for ever, and would wait for this rank.
        return UnequalShards("no row is left of the share of rank " +
                             std::to_string(place_.assigner.rank) + " to repeat");
      }
      ARROW_RETURN_NOT_OK(Wrap());
    }
    Record(&IteratorReport::rows_dropped, std::exchange(place_.dropped, 0));
    return std::nullopt;
  }

 private:
  /// Whether a share that has run out was counted on an endless repeat, which then had no rows.
  bool EndedEarly() const {
    if (options_.rows_per_rank) return false;
    return place_.left == kEndless || (context_.ordering().draws_pieces && place_.wraps == 0 &&
                                       place_.left > 1 && !options_.by_expected_count);
  }

  Block Pass(Block block) {
    block = block.TakeFront(place_.left);
    block.resume_point =
        ResumePoint([inner = block.resume_point, place = place_](int64_t consumed) {
          return place.After(consumed, inner.After(consumed));
        });
    if (place_.left != kEndless) place_.left -= block.num_rows();
    if (block.num_rows() > 0) empty_passes_ = 0;
    if (place_.wraps > 0) Record(&IteratorReport::rows_repeated, block.num_rows());
    if (place_.left == 0) {
      stream_.reset();
      Record(&IteratorReport::rows_dropped, std::exchange(place_.dropped, 0));
    }
    return block;
  }

  Status Wrap() {
    stream_.reset();
    const bool borrows = ++empty_passes_ > 1;
    // A pass that borrows takes the place of the empty one.
    if (empty_passes_ != 2 || !context_.ordering().draws_pieces) ++place_.wraps;
    if (empty_passes_ > 2 + options_.traits.empty_by_chance) {
      return Status::Invalid("rows_per_rank cannot be reached: the dataset has no rows.");
    }
    if (borrows && options_.rows_per_rank && place_.assigner.world > 1 && !context_.dry_run &&
        !std::exchange(has_warned_, true)) {
      context_.run->stats->Warn(
          "no row is left of the share of rank " + std::to_string(place_.assigner.rank) +
          ", so it repeats those of others to reach rows_per_rank. shuffle() first, or filter with "
          "expr=, to spread the rows over the ranks.");
    }
    return place_.Again(*input_, borrows, context_).Value(&place_.input);
  }

  void Record(int64_t IteratorReport::* count, int64_t rows) const {
    if (context_.dry_run) return;
    context_.run->stats->Update([&](Report& report) { report.iterator.*count += rows; });
  }

  NodePtr input_;
  EqualShardsOptions options_;
  ShardCursor place_;
  StreamContext context_;
  StreamPtr stream_;
  int empty_passes_ = 0;  ///< Wraps since the last row.
  bool has_warned_ = false;
};

class EqualShardsNode final : public Node {
 public:
  EqualShardsNode(NodePtr input, EqualShardsOptions options)
      : input_(std::move(input)), options_(std::move(options)) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    return std::make_unique<EqualShardsStream>(input_, options_, At(cursor), context);
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    const bool equalises = options_.equal && assigner.world > 1;
    const bool is_promised = options_.rows_per_rank || (equalises && options_.by_expected_count);
    if (options_.rows_per_rank && context.ordering().draws_pieces) {
      ARROW_RETURN_NOT_OK(options_.traits.CheckShared(assigner.world));
    }
    Cursors inputs;
    int64_t promised = 0;
    for (const CursorPtr& cursor : cursors) {
      const ShardCursor place = At(cursor);
      if (place.wraps == 0) inputs.push_back(place.input);
      if (!is_promised) continue;
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, Promised(cursor, assigner.world, context));
      promised = AddCounts(promised, rows);
    }
    ARROW_ASSIGN_OR_RAISE(Cursors shares, input_->Reshard(inputs, assigner, context));
    for (int64_t i = 0; i < assigner.wanted; ++i) {
      ShardCursor share{.assigner = {assigner.rank + i, assigner.world}, .input = shares[i]};
      if (is_promised || equalises) {
        ARROW_ASSIGN_OR_RAISE(const int64_t own, input_->Count(share.input, context));
        ARROW_ASSIGN_OR_RAISE(share.left, is_promised ? PartOf(promised, assigner.world)
                                                      : Equalised(own, assigner.For(i)));
        if (own != kEndless) share.dropped = std::max<int64_t>(0, own - share.left);
      }
      shares[i] = EncodeCursor(std::move(share));
    }
    return shares;
  }

  Result<Spot> Find(const CursorPtr& cursor, int64_t row,
                    const StreamContext& context) const override {
    ShardCursor place = At(cursor);
    if (row >= place.left) return Spot::PastEnd(place.left);
    ARROW_ASSIGN_OR_RAISE(Spot spot, input_->Find(place.input, row, place.InputContext(context)));
    int64_t in_pass = row;
    if (spot.is_past_end()) {
      if (place.left == kEndless && !options_.rows_per_rank) return spot;
      in_pass -= spot.offset;
      const StreamContext own = place.InputContext(context);
      int64_t each = 0;
      for (const bool borrows : {false, true}) {
        if (each > 0) break;
        ARROW_ASSIGN_OR_RAISE(place.input, place.Again(*input_, borrows, context));
        ARROW_ASSIGN_OR_RAISE(each, input_->CountUpTo(place.input, in_pass + 1, own));
      }
      if (each == 0) return spot;
      place.wraps += 1 + in_pass / each;
      ARROW_ASSIGN_OR_RAISE(spot, input_->Find(place.input, in_pass % each, own));
    }
    spot.Clip(row, place.left - row);
    spot.WrapCursors([place, row](CursorPtr input, int64_t rows) {
      return place.After(row + rows, std::move(input));
    });
    return spot;
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<ShardCursor>(cursor);
    return at && at->left >= kUnknownCount && at->dropped >= 0 && IsCount(at->wraps) &&
           at->assigner.is_valid() && input_->Accepts(at->input);
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    const ShardCursor place = At(cursor);
    if (place.left != kEndless) return place.left;
    return input_->Count(place.input, place.InputContext(context));
  }

 private:
  ShardCursor At(const CursorPtr& cursor) const {
    return DecodeCursor(cursor, ShardCursor{.left = options_.rows_per_rank.value_or(kEndless)});
  }

  /// The rows that a cursor stands for, however many its input turns out to have.
  Result<int64_t> Promised(const CursorPtr& cursor, int64_t world, StreamContext context) const {
    const ShardCursor place = At(cursor);
    if (options_.rows_per_rank && !cursor) {
      return At(WholeEqualShards(place.left, world)).left;
    }
    if (options_.rows_per_rank || place.left != kEndless) return place.left;
    context.count = CountKind::kExpected;
    ARROW_ASSIGN_OR_RAISE(const int64_t rows, input_->Count(place.input, context));
    if (rows == kUnknownCount) return UnequalShards(options_.obstacle);
    return rows;
  }

  Result<int64_t> PartOf(int64_t promised, int64_t world) const {
    const bool round_up = (options_.pad || !options_.equal) && promised % world != 0;
    return promised == kEndless ? promised : promised / world + (round_up ? 1 : 0);
  }

  /// The assigner began at rank 0, so the ranks before its turn have one row more than the rest.
  Result<int64_t> Equalised(int64_t own, const ShardAssigner& assigner) const {
    if (own == kUnknownCount) return UnequalShards(options_.obstacle);
    if (own == kEndless) return own;
    const int64_t least = own - (assigner.rank < assigner.turn ? 1 : 0);
    return least + (options_.pad && assigner.turn > 0 ? 1 : 0);
  }

  NodePtr input_;
  EqualShardsOptions options_;
};

}  // namespace

CursorPtr WholeEqualShards(int64_t rows_per_rank, int64_t world) {
  return EncodeCursor(
      ShardCursor{.left = rows_per_rank > kEndless / world ? kEndless : rows_per_rank * world});
}

CursorPtr AsRepeats(const CursorPtr& share, int64_t rows) {
  ShardCursor place = DecodeCursor<ShardCursor>(share);
  return EncodeCursor(ShardCursor{rows, 0, 1, place.assigner, std::move(place.input)});
}

NodePtr MakeEqualShardsNode(NodePtr input, EqualShardsOptions options) {
  return std::make_shared<EqualShardsNode>(std::move(input), std::move(options));
}

}  // namespace feedrail::internal
