#include "feedrail/exec/operators/deal.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/batch_rows.h"
#include "feedrail/exec/operators/taken_rows.h"
#include "feedrail/exec/operators/virtual_ranks.h"

namespace feedrail::internal {
namespace {

/// `input` is the start of a round, of which `dealt` rows are gone.
struct DealCursor {
  int64_t rank = 0;
  int64_t world = 1;
  int64_t dealt = 0;
  int64_t turns = 0;      ///< The rows that the rank has had.
  int64_t weighting = 0;  ///< Under which a round that has begun is finished.
  CursorPtr input;

  auto fields() { return std::tie(rank, world, dealt, turns, weighting, input); }
};

/// The context in which a rank runs the plan of all.
StreamContext AsOneRank(StreamContext context, int64_t world) {
  context.place = {};
  context.ranks = world;
  context.ordered = true;
  return context;
}

Result<CursorPtr> StartOfAll(const Node& input, const DealOptions& options,
                             const StreamContext& context) {
  ShardAssigner whole;
  return options.limits_per_rank.empty() ? CursorPtr() : input.ShareOf({nullptr}, whole, context);
}

/// Whole rounds of the input's rows, or the last round.
struct DealtRounds {
  std::vector<Block> parts;
  std::vector<RowRef> rows;

  void Add(Block part) { AddTakenPart(std::move(part), parts, rows); }
};

class DealStream final : public Stream {
 public:
  DealStream(NodePtr node, int op, DealOptions options, DealCursor at, StreamContext context)
      : node_(std::move(node)),
        op_(op),
        options_(std::move(options)),
        round_(options_.streams.value_or(at.world)),
        at_(std::move(at)),
        context_(std::move(context)) {}

  Result<std::optional<Block>> Next() override {
    Block out;
    if (at_.dealt % at_.world != 0) ARROW_RETURN_NOT_OK(BeginRoundsAnew(out.timeline));
    ARROW_RETURN_NOT_OK(OpenInput());
    ARROW_ASSIGN_OR_RAISE(const Block* next, input_.Peek(out.timeline));
    if (next == nullptr) return End();
    const int64_t ready = at_.weighting == context_.weighting ? next->num_rows() : 0;
    const int64_t wanted = std::max<int64_t>(1, ready / round_) * round_;
    DealtRounds rounds;
    ARROW_RETURN_NOT_OK(TakeUpTo(wanted, rounds, out.timeline));
    out.resume_point = ResumePointOf(rounds, wanted);
    const int64_t first = std::exchange(at_.dealt, 0) + at_.rank;
    if (std::ssize(rounds.rows) < wanted) {
      ARROW_RETURN_NOT_OK(Complete(rounds, first, out.timeline));
      if (std::ssize(rounds.rows) < wanted) return End();
    }
    at_.input = input_.cursor();
    has_given_ = true;
    std::vector<RowRef> own;
    for (int64_t i = first; i < wanted; i += at_.world) own.push_back(rounds.rows[i]);
    at_.turns += std::ssize(own);
    if (std::ssize(own) == wanted && rounds.parts.size() == 1) {
      out.rows = rounds.parts[0].rows;
      out.memory = rounds.parts[0].memory;
      return out;
    }
    ARROW_RETURN_NOT_OK(GatherShard(rounds.parts, own, keeper_, *context_.run, out));
    return out;
  }

 private:
  /// At the start, and again once a round of other weights is finished.
  Status OpenInput() {
    StreamContext context = context_;
    if (at_.dealt > 0) context.weighting = at_.weighting;
    if (std::exchange(is_open_, true) && at_.weighting == context.weighting) return {};
    at_.weighting = context.weighting;
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, node_->Open(at_.input, context));
    input_ = Input(std::move(stream), at_.input, op_);
    return {};
  }

  /// For a state that was saved within a turn of these ranks.
  Status BeginRoundsAnew(Timeline& waits) {
    ARROW_RETURN_NOT_OK(OpenInput());
    is_open_ = false;
    DealtRounds round;
    ARROW_RETURN_NOT_OK(TakeUpTo(at_.dealt, round, waits));
    const CursorPtr behind = input_.cursor();
    ARROW_RETURN_NOT_OK(TakeUpTo(round_, round, waits));
    // No cursor names a place among halved batches, so there the turn is repeated.
    const bool is_halved = options_.splits_batches && std::ssize(round.rows) < round_;
    at_.dealt = is_halved ? at_.dealt - at_.dealt % at_.world : 0;
    if (!is_halved) at_.input = behind;
    return {};
  }

  Status TakeUpTo(int64_t rows, DealtRounds& rounds, Timeline& waits) {
    return TakeRowsUpTo(rows, input_, rounds.parts, rounds.rows, waits);
  }

  /// Several rounds come of one block, so all but the last end within the first part.
  ResumePoint ResumePointOf(const DealtRounds& rounds, int64_t rows) const {
    return ResumePoint([before = at_, round = round_, rows, first = rounds.parts[0].resume_point,
                        end = input_.cursor()](int64_t consumed) {
      DealCursor at = before;
      const int64_t gone = std::min(rows, at.dealt + consumed * at.world);
      at.turns += consumed;
      at.dealt = gone % round;
      if (gone >= round) at.input = gone == rows ? end : first.After(gone - at.dealt);
      return EncodeCursor(std::move(at));
    });
  }

  /// Fills the last round up if it may, and else counts this rank's part of it as dropped.
  Status Complete(DealtRounds& round, int64_t first, Timeline& waits) {
    if (options_.splits_batches) {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr last, GatherBlocks(round.parts, round.rows, keeper_));
      ARROW_ASSIGN_OR_RAISE(BatchPtr split, SplitBatches(last, round_));
      (round = {}).Add({.rows = std::move(split)});
    }
    const auto own_before = [&](int64_t end) {
      return std::max<int64_t>(0, (end - first + at_.world - 1) / at_.world);
    };
    const int64_t own = own_before(std::ssize(round.rows));
    context_.run->stats->Update([&](Report& report) {
      if (options_.pad) report.iterator.rows_repeated += own_before(round_) - own;
      if (!options_.pad && std::ssize(round.rows) < round_) report.iterator.rows_dropped += own;
    });
    while (options_.pad && std::ssize(round.rows) < round_) {
      ARROW_RETURN_NOT_OK(AddRepeats(round, waits));
    }
    return {};
  }

  /// From the start of the epoch, as a rank that has wrapped around would make them.
  Status AddRepeats(DealtRounds& round, Timeline& waits) const {
    StreamContext again = context_;
    again.wraps = 1;
    again.read_ahead = false;
    ARROW_ASSIGN_OR_RAISE(const CursorPtr start, StartOfAll(*node_, options_, again));
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, node_->Open(start, again));
    Input input(std::move(stream), start, op_);
    for (bool is_first = true; std::ssize(round.rows) < round_; is_first = false) {
      const int64_t missing = round_ - std::ssize(round.rows);
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> part,
                            input.Take(options_.splits_batches ? 1 : missing, waits));
      if (!part && is_first) return Status::Invalid("shard() cannot pad a dataset without rows.");
      if (!part) break;
      if (options_.splits_batches) {
        ARROW_ASSIGN_OR_RAISE(const BatchPtr singles, SplitBatches(part->rows, kEndless));
        part->rows = singles->Slice(0, missing);
      }
      round.Add(*std::move(part));
    }
    return {};
  }

  Result<std::optional<Block>> End() {
    if (std::exchange(has_given_, true) || !input_.empty_schema()) return std::nullopt;
    ARROW_ASSIGN_OR_RAISE(BatchPtr none, EmptyBatch(input_.empty_schema()));
    return Block{.rows = std::move(none)};
  }

  NodePtr node_;
  Input input_{nullptr, nullptr, kNoOperator};
  bool is_open_ = false;
  int op_;
  DealOptions options_;
  int64_t round_;
  DealCursor at_;
  StreamContext context_;
  SchemaKeeper keeper_;
  bool has_given_ = false;
};

class DealNode final : public Node {
 public:
  DealNode(NodePtr input, int op, DealOptions options)
      : input_(std::move(input)), op_(op), options_(std::move(options)) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    const auto at = DecodeCursor<DealCursor>(cursor);
    return std::make_unique<DealStream>(input_, op_, options_, at, AsOneRank(context, at.world));
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    ARROW_RETURN_NOT_OK(
        CheckWorldDivides(options_.streams.value_or(assigner.world), assigner.world));
    const StreamContext inner = AsOneRank(context, assigner.world);
    auto at = DecodeCursor<DealCursor>(cursors.empty() ? nullptr : cursors[0]);
    for (const CursorPtr& other : cursors) {
      if (DecodeCursor<DealCursor>(other).turns == at.turns) continue;
      return Status::Invalid(
          "the loader states are from different steps. Save those of all ranks at the same step.");
    }
    ShardAssigner whole;
    if (cursors.empty() || !cursors[0]) {
      const int64_t own_streams = options_.streams.value_or(assigner.world) / assigner.world;
      for (const int64_t rows : options_.limits_per_rank) {
        if (rows % own_streams != 0) return UnevenLimit(rows, own_streams);
      }
      ARROW_ASSIGN_OR_RAISE(at.input, cursors.empty() ? input_->ShareOf({}, whole, inner)
                                                      : StartOfAll(*input_, options_, inner));
    }
    Cursors shares;
    at.world = assigner.world;
    for (at.rank = assigner.rank; at.rank < assigner.rank + assigner.wanted; ++at.rank) {
      shares.push_back(EncodeCursor(at));
    }
    return shares;
  }

  Result<int64_t> Count(const CursorPtr& /*cursor*/,
                        const StreamContext& /*context*/) const override {
    return kUnknownCount;
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<DealCursor>(cursor);
    if (!at || at->rank < 0 || at->rank >= at->world || at->world > INT32_MAX) return false;
    const int64_t round = options_.streams.value_or(at->world);
    return round % at->world == 0 && 0 <= at->dealt && at->dealt < round && IsCount(at->turns) &&
           IsCount(at->weighting) && input_->Accepts(at->input);
  }

 private:
  NodePtr input_;
  int op_;
  DealOptions options_;
};

}  // namespace

NodePtr MakeDealNode(NodePtr input, int op, DealOptions options) {
  return std::make_shared<DealNode>(std::move(input), op, std::move(options));
}

}  // namespace feedrail::internal
