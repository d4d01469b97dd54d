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
      if (!stream_) ARROW_RETURN_NOT_OK(input_->Open(place_.input, context_).Value(&stream_));
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, stream_->Next());
      if (block) return Pass(*std::move(block));
      if (place_.left == kEndless && !options_.rows_per_rank) {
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
  Block Pass(Block block) {
    block = block.TakeFront(place_.left);
    block.resume_point =
        ResumePoint([inner = block.resume_point, place = place_](int64_t consumed) {
          ShardCursor after = place;
          if (after.left != kEndless) after.left -= consumed;
          after.input = inner.After(consumed);
          return EncodeCursor(after);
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
    ++place_.wraps;
    place_.input = nullptr;
    if (++empty_passes_ > 2) {
      return Status::Invalid("rows_per_rank cannot be reached: the dataset has no rows.");
    }
    if (empty_passes_ == 1) {
      ShardAssigner assigner = place_.assigner;
      ARROW_ASSIGN_OR_RAISE(place_.input, input_->Reshard({nullptr}, assigner, context_));
    }
    return {};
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
};

class EqualShardsNode final : public Node {
 public:
  EqualShardsNode(NodePtr input, EqualShardsOptions options)
      : input_(std::move(input)), options_(std::move(options)) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    return std::make_unique<EqualShardsStream>(input_, options_, At(cursor), context);
  }

  Result<CursorPtr> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                            const StreamContext& context) const override {
    Cursors inputs;
    int64_t promised = 0;
    for (const CursorPtr& cursor : cursors) {
      const ShardCursor place = At(cursor);
      if (place.wraps == 0) inputs.push_back(place.input);
      for (int64_t rank = 0; rank < (cursor ? 1 : assigner.world); ++rank) {
        promised = AddCounts(promised, place.left);
      }
    }
    ShardCursor share{.assigner = {assigner.rank, assigner.world}};
    ARROW_ASSIGN_OR_RAISE(share.input, input_->Reshard(inputs, assigner, context));
    if (!options_.rows_per_rank && (!options_.equal || assigner.world == 1))
      return EncodeCursor(share);

    ARROW_ASSIGN_OR_RAISE(const int64_t own, input_->Count(share.input, context));
    if (options_.rows_per_rank) {
      const bool round_up = (options_.pad || !options_.equal) && promised % assigner.world != 0;
      share.left = promised == kEndless ? promised : promised / assigner.world + (round_up ? 1 : 0);
    } else if (own == kUnknownCount) {
      return UnequalShards(options_.obstacle);
    } else if (own != kEndless) {
      // The assigner began at rank 0, so the ranks before its turn have one row more than the rest.
      const int64_t least = own - (assigner.rank < assigner.turn ? 1 : 0);
      share.left = least + (options_.pad && assigner.turn > 0 ? 1 : 0);
    }
    if (own != kEndless) share.dropped = std::max<int64_t>(0, own - share.left);
    return EncodeCursor(share);
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<ShardCursor>(cursor);
    return at && at->left >= kUnknownCount && at->dropped >= 0 && IsCount(at->wraps) &&
           at->assigner.is_valid() && input_->Accepts(at->input);
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    const ShardCursor place = At(cursor);
    if (place.left != kEndless) return place.left;
    return input_->Count(place.input, context);
  }

 private:
  ShardCursor At(const CursorPtr& cursor) const {
    return DecodeCursor(cursor, ShardCursor{.left = options_.rows_per_rank.value_or(kEndless)});
  }

  NodePtr input_;
  EqualShardsOptions options_;
};

}  // namespace

CursorPtr WholeEqualShards(int64_t rows_per_rank, int64_t world) {
  return EncodeCursor(
      ShardCursor{.left = rows_per_rank > kEndless / world ? kEndless : rows_per_rank * world});
}

NodePtr MakeEqualShardsNode(NodePtr input, EqualShardsOptions options) {
  return std::make_shared<EqualShardsNode>(std::move(input), std::move(options));
}

}  // namespace feedrail::internal
