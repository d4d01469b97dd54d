#include "feedrail/exec/operators/virtual_ranks.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/gather.h"
#include "feedrail/exec/operators/taken_rows.h"

namespace feedrail::internal {
namespace {

constexpr int64_t kMostRowsInTurns = int64_t{1} << 16;

struct StreamPlace {
  int64_t given = 0;  ///< A stream that has given fewer than another has yet to have its turn.
  CursorPtr cursor;

  auto fields() { return std::tie(given, cursor); }
};

/// The streams `rank`, `rank + world` and so on. With none, it is the whole epoch.
struct StreamsCursor {
  int64_t left = kEndless;
  int64_t dropped = 0;
  int64_t rank = 0;
  int64_t world = 1;
  std::vector<StreamPlace> streams;

  auto fields() { return std::tie(left, dropped, rank, world, streams); }

  StreamContext InputContext(StreamContext context) const {
    context.ranks = world;
    context.sharers *= std::max<int64_t>(1, std::ssize(streams));
    context.ordered = true;
    return context;
  }

  void Consume(int64_t rows) { left -= left != kEndless ? rows : 0; }
};

/// What one stream has put into a block.
struct StreamRun {
  std::vector<RowRef> rows;
  std::vector<std::pair<ResumePoint, int64_t>> parts;  ///< Each with its number of rows.

  CursorPtr After(int64_t consumed) const {
    auto part = parts.begin();
    for (; consumed > part->second; ++part) consumed -= part->second;
    return part->first.After(consumed);
  }
};

class StreamsInTurn final : public Stream {
 public:
  StreamsInTurn(NodePtr input, int op, StreamsCursor at, StreamContext context)
      : input_(std::move(input)), op_(op), at_(std::move(at)), context_(std::move(context)) {}

  Result<std::optional<Block>> Next() override {
    Block block;
    if (!std::exchange(has_started_, true)) ARROW_RETURN_NOT_OK(Start(block.timeline));
    if (at_.left > 0) ARROW_RETURN_NOT_OK(TakeTurns(block));
    if (block.num_rows() == 0 && at_.left > 0 && at_.left != kEndless) {
      ARROW_RETURN_NOT_OK(Pad(block));
    }
    if (at_.left == 0) Finish();
    if (block.num_rows() == 0) return std::nullopt;
    return block;
  }

 private:
  Status Start(Timeline& waits) {
    for (const StreamPlace& stream : at_.streams) {
      ARROW_ASSIGN_OR_RAISE(StreamPtr opened, input_->Open(stream.cursor, context_));
      inputs_.emplace_back(std::move(opened), stream.cursor, op_);
    }
    const auto turn = context_.run->Reserve(kNoOperator, 0);  // The copy of a row of each.
    for (int64_t done = 0; Input& input : inputs_) {
      ARROW_ASSIGN_OR_RAISE(const Block* next, input.Peek(waits));
      if (next != nullptr) turn->Resize(turn->bytes() + next->bytes() / next->num_rows());
      ARROW_RETURN_NOT_OK(CheckInputsFit(context_, ++done, std::ssize(inputs_), "streams"));
    }
    return {};
  }

  /// The streams that come next, and in `turns` how many rows each is to give.
  Result<std::vector<uint32_t>> ChooseStreams(int64_t& turns, Timeline& waits) {
    std::vector<uint32_t> live;
    int64_t top = 0;
    int64_t turn_bytes = 1;
    int64_t ready = 0;
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      top = std::max(top, at_.streams[i].given);
      ARROW_ASSIGN_OR_RAISE(const Block* next, inputs_[i].Peek(waits));
      if (next == nullptr) continue;
      live.push_back(i);
      ready += next->num_rows();
      turn_bytes += next->bytes() / next->num_rows();
    }
    std::vector<uint32_t> behind = live;
    std::erase_if(behind, [&](uint32_t i) { return at_.streams[i].given == top; });
    // About the rows that are there, so that a slow function holds up no batch for long.
    turns = std::min(context_.ordering().block_bytes / turn_bytes,
                     std::min(ready, kMostRowsInTurns) / std::ssize(inputs_));
    turns = behind.empty() ? std::max<int64_t>(1, turns) : 1;
    return behind.empty() ? live : behind;
  }

  Status TakeTurns(Block& out) {
    int64_t turns = 0;
    ARROW_ASSIGN_OR_RAISE(const std::vector<uint32_t> chosen, ChooseStreams(turns, out.timeline));
    const auto runs = std::make_shared<std::vector<StreamRun>>(inputs_.size());
    const auto owners = std::make_shared<std::vector<uint32_t>>();
    std::vector<Block> parts;
    for (const uint32_t i : chosen) {
      ARROW_RETURN_NOT_OK(TakeRun(inputs_[i], turns, (*runs)[i], parts, out.timeline));
    }
    std::vector<RowRef> picks;
    for (int64_t turn = 0; turn < turns; ++turn) {
      for (const uint32_t i : chosen) {
        if (turn >= std::ssize((*runs)[i].rows) || std::ssize(picks) == at_.left) continue;
        picks.push_back((*runs)[i].rows[turn]);
        owners->push_back(i);
      }
    }
    if (picks.empty()) return {};
    const auto after = [before = at_, runs, owners](int64_t consumed) {
      StreamsCursor at = before;
      at.Consume(consumed);
      for (const uint32_t i : std::span(*owners).first(consumed)) ++at.streams[i].given;
      for (size_t i = 0; i < at.streams.size(); ++i) {
        const int64_t rows = at.streams[i].given - before.streams[i].given;
        if (rows > 0) at.streams[i].cursor = (*runs)[i].After(rows);
      }
      return at;
    };
    at_ = after(std::ssize(picks));
    out.resume_point =
        ResumePoint([after](int64_t consumed) { return EncodeCursor(after(consumed)); });
    return GatherShard(parts, picks, keeper_, *context_.run, out);
  }

  static Status TakeRun(Input& input, int64_t rows, StreamRun& run, std::vector<Block>& parts,
                        Timeline& waits) {
    const size_t first = parts.size();
    ARROW_RETURN_NOT_OK(TakeRowsUpTo(rows, input, parts, run.rows, waits));
    for (const Block& part : std::span(parts).subspan(first)) {
      run.parts.emplace_back(part.resume_point, part.num_rows());
    }
    return {};
  }

  /// A state that was saved within a turn leaves some ranks of another world size a row short.
  Status Pad(Block& out) {
    StreamContext again = context_;
    again.read_ahead = false;
    ShardAssigner own{at_.rank, at_.world * std::ssize(at_.streams)};
    ARROW_ASSIGN_OR_RAISE(const CursorPtr start, input_->ShareOf({nullptr}, own, again));
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, input_->Open(AsRepeats(start, at_.left), again));
    ARROW_ASSIGN_OR_RAISE(std::optional<Block> block,
                          Input(std::move(stream), nullptr, op_).Take(at_.left, out.timeline));
    if (!block) return Status::Invalid("shard() cannot pad a dataset that has no rows.");
    out.rows = block->rows;
    out.memory = block->memory;
    out.resume_point = ResumePoint([before = at_](int64_t consumed) {
      StreamsCursor at = before;
      at.Consume(consumed);
      return EncodeCursor(std::move(at));
    });
    at_.Consume(out.num_rows());
    return {};
  }

  void Finish() {
    inputs_.clear();
    context_.run->stats->Update(
        [&](Report& report) { report.iterator.rows_dropped += std::exchange(at_.dropped, 0); });
  }

  NodePtr input_;
  int op_;
  StreamsCursor at_;
  StreamContext context_;
  std::vector<Input> inputs_;
  SchemaKeeper keeper_;
  bool has_started_ = false;
};

class StreamsNode final : public Node {
 public:
  StreamsNode(NodePtr input, int op, int64_t streams, EqualShardsOptions options)
      : input_(std::move(input)), op_(op), streams_(streams), options_(std::move(options)) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(StreamsCursor at, OfOneRank(cursor));
    StreamContext inner = at.InputContext(context);
    return std::make_unique<StreamsInTurn>(input_, op_, std::move(at), std::move(inner));
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    ARROW_RETURN_NOT_OK(CheckWorldDivides(streams_, assigner.world));
    StreamContext inner = context;
    inner.ranks = assigner.world;
    ARROW_ASSIGN_OR_RAISE(const StreamsCursor all, Merge(cursors, inner));
    const int64_t odd = all.left % assigner.world;
    const bool rounds_up = odd > 0 && (options_.pad || !options_.equal);
    Cursors shares;
    for (int64_t rank = assigner.rank; rank < assigner.rank + assigner.wanted; ++rank) {
      StreamsCursor own{.rank = rank, .world = assigner.world};
      for (int64_t i = rank; i < streams_; i += assigner.world)
        own.streams.push_back(all.streams[i]);
      if (all.left != kEndless) {
        own.left = all.left / assigner.world + (rounds_up ? 1 : 0);
        ARROW_ASSIGN_OR_RAISE(const int64_t rows, CountStreams(own, inner));
        own.dropped = std::max<int64_t>(0, rows - own.left);
      }
      shares.push_back(EncodeCursor(std::move(own)));
    }
    return shares;
  }

  Result<Spot> Find(const CursorPtr& cursor, int64_t row,
                    const StreamContext& context) const override {
    ARROW_ASSIGN_OR_RAISE(StreamsCursor at, OfOneRank(cursor));
    // Unequal streams end at different times.
    if (!options_.equal && !options_.rows_per_rank) return OnlyDataTells();
    if (row >= at.left) return Spot::PastEnd(at.left);
    const StreamContext inner = at.InputContext(context);
    const int64_t least = std::ranges::min(at.streams, {}, &StreamPlace::given).given;
    int64_t rows = row + 1;
    for (const StreamPlace& stream : at.streams) rows += stream.given - least;
    const int64_t count = std::ssize(at.streams);
    for (int64_t i = 0; StreamPlace& stream : at.streams) {
      const int64_t given = least + rows / count + (i++ < rows % count ? 1 : 0);
      const int64_t more = std::max<int64_t>(0, given - stream.given);
      ARROW_ASSIGN_OR_RAISE(const Advanced moved, input_->Advance(stream.cursor, more, inner));
      stream = {stream.given + moved.rows, moved.cursor};
    }
    at.Consume(row + 1);
    // Only the loader asks, and only for the cursor after the row.
    return Spot{ResumePoint([after = EncodeCursor(std::move(at))](int64_t) { return after; }), 1};
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    const StreamsCursor at = DecodeCursor<StreamsCursor>(cursor);
    return at.left != kEndless ? at.left : CountStreams(at, at.InputContext(context));
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<StreamsCursor>(cursor);
    return at && at->left >= 0 && IsCount(at->dropped) && 0 <= at->rank && at->rank < at->world &&
           streams_ % at->world == 0 &&
           (at->streams.empty() || std::ssize(at->streams) == streams_ / at->world) &&
           std::ranges::all_of(
               at->streams,
               [&](const StreamPlace& stream) {
                 return IsCount(stream.given) && input_->Accepts(stream.cursor);
               });
  }

 private:
  static Result<StreamsCursor> OfOneRank(const CursorPtr& cursor) {
    StreamsCursor at = DecodeCursor<StreamsCursor>(cursor);
    if (at.streams.empty())
      return Status::Invalid("the loader state is damaged: it has no streams.");
    return at;
  }

  Result<int64_t> CountStreams(const StreamsCursor& at, const StreamContext& context) const {
    int64_t count = 0;
    for (const StreamPlace& stream : at.streams) {
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, input_->Count(stream.cursor, context));
      count = AddCounts(count, rows);
    }
    return count;
  }

  /// All streams as those of one rank. One that no cursor has is finished.
  Result<StreamsCursor> Merge(const Cursors& cursors, const StreamContext& context) const {
    StreamsCursor all{.left = 0, .streams = std::vector<StreamPlace>(streams_)};
    Cursors whole;
    for (const CursorPtr& cursor : cursors) {
      const StreamsCursor at = DecodeCursor<StreamsCursor>(
          cursor ? cursor : WholeStreams(options_.rows_per_rank.value_or(kEndless), context.ranks));
      all.left = AddCounts(all.left, at.left);
      for (int64_t i = at.rank; const StreamPlace& stream : at.streams) {
        all.streams[std::exchange(i, i + at.world)] = stream;
      }
      if (!at.streams.empty()) continue;
      const int64_t each = at.left == kEndless ? kEndless : (at.left + streams_ - 1) / streams_;
      whole = {options_.rows_per_rank ? WholeEqualShards(each, streams_) : nullptr};
    }
    if (!std::ranges::all_of(all.streams,
                             [](const auto& each) { return each.cursor != nullptr; })) {
      ShardAssigner assigner = ShardAssigner::ForAll(streams_);
      ARROW_ASSIGN_OR_RAISE(const Cursors fresh, input_->Reshard(whole, assigner, context));
      for (int64_t i = 0; i < streams_; ++i) {
        if (!all.streams[i].cursor) all.streams[i].cursor = fresh[i];
      }
    }
    if (!options_.equal && !options_.rows_per_rank) all.left = kEndless;
    if (all.left == kEndless && options_.equal && !options_.rows_per_rank) {
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, CountStreams(all, context));
      if (rows != kUnknownCount) all.left = rows;
    }
    // Ranks with unequal streams may have been many turns apart.
    const int64_t top = std::ranges::max(all.streams, {}, &StreamPlace::given).given;
    for (StreamPlace& stream : all.streams) stream.given = stream.given == top ? 1 : 0;
    return all;
  }

  NodePtr input_;
  int op_;
  int64_t streams_;
  EqualShardsOptions options_;
};

}  // namespace

NodePtr MakeStreamsNode(NodePtr input, int op, int64_t streams, EqualShardsOptions options) {
  return std::make_shared<StreamsNode>(std::move(input), op, streams, std::move(options));
}

CursorPtr WholeStreams(int64_t rows_per_rank, int64_t world) {
  return EncodeCursor(
      StreamsCursor{.left = rows_per_rank > kFarthest / world ? kEndless : rows_per_rank * world});
}

Status CheckWorldDivides(int64_t streams, int64_t world) {
  if (streams % world == 0) return {};
  return Status::Invalid("the world size must divide the streams, but it is ", world,
                         " and there are ", streams, ".");
}

Status UnevenLimit(int64_t rows, int64_t streams) {
  return Status::Invalid("limit(", rows,
                         ") follows shard(), so its rows must come evenly from a rank's ", streams,
                         " streams. Make it a multiple of that.");
}

}  // namespace feedrail::internal
