#include <algorithm>
#include <map>
#include <utility>

#include "feedrail/core/bisect.h"
#include "feedrail/exec/operators/passes.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/runtime/rounds.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

/// Once there have been rows, an endless repeat waits this many times as long for more.
constexpr int64_t kPatienceAfterRows = 64;

struct Repetition {
  int64_t number = 0;
  CursorPtr input;

  auto fields() { return std::tie(number, input); }
};

/// First come the repetitions that have `begun`. Then those from `next` on, each shared out afresh
/// by `assigner`, or whole if its world is 0.
struct RepeatCursor {
  int64_t next = 0;
  ShardAssigner assigner{.world = 0};
  std::vector<Repetition> begun;

  auto fields() { return std::tie(next, assigner, begun); }

  /// A window that began on other ranks may be made again, and must be shared out as it was then.
  StreamContext Sharing(StreamContext context) const {
    if (!context.ordering().draws_pieces || assigner.world == 0) return context;
    context.equal_counts = context.is_foreseeable && assigner.world > 1;
    context.place = assigner;
    if (context.ranks == 0) context.ranks = assigner.world;
    return context;
  }

  Status BeginNext(const Node& input, const StreamContext& context) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    CursorPtr start;
    if (assigner.world > 0) {
      ARROW_ASSIGN_OR_RAISE(start,
                            input.ShareOf({nullptr}, assigner, Branch(Sharing(context), next)));
    }
    begun.push_back({next++, std::move(start)});
    return {};
  }

  CursorPtr With(CursorPtr input) const {
    RepeatCursor after = *this;
    after.begun.front().input = std::move(input);
    return EncodeCursor(std::move(after));
  }
};

class RepeatStream final : public Stream {
 public:
  RepeatStream(NodePtr input, int op, int64_t times, PassTraits traits, RepeatCursor place,
               StreamContext context)
      : input_(std::move(input)),
        op_(op),
        times_(times),
        traits_(traits),
        place_(std::move(place)),
        context_(std::move(context)),
        had_rows_(!place_.begun.empty() && place_.next > 1) {}

  Result<std::optional<Block>> Next() override {
    while (true) {
      if (!stream_) {
        ARROW_RETURN_NOT_OK(context_.cancellation->Check());
        if (place_.begun.empty()) {
          if (place_.next >= times_) return std::nullopt;
          if (times_ == kEndless && empty_passes_++ > Patience()) return GiveUp();
          ARROW_RETURN_NOT_OK(place_.BeginNext(*input_, context_));
        }
        const auto& [repetition, cursor] = place_.begun.front();
        const StreamContext pass = ForPass(Branch(context_, repetition), empty_passes_ > 1);
        ARROW_ASSIGN_OR_RAISE(stream_, input_->Open(cursor, pass));
      }
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, stream_->Next());
      if (block) return Pass(*std::move(block));
      stream_.reset();
      place_.begun.erase(place_.begun.begin());
    }
  }

 private:
  /// With fewer rows than ranks, a rank's turn comes only once in several repetitions.
  int64_t Patience() const {
    return place_.assigner.world + traits_.empty_by_chance * (had_rows_ ? kPatienceAfterRows : 1);
  }

  Result<std::optional<Block>> GiveUp() const {
    if (!had_rows_ || traits_.empty_by_chance == 0) return std::nullopt;
    return Status::Invalid("repeat() cannot go on for ever: its input had rows, but gave none in ",
                           empty_passes_ - 1,
                           " repetitions in a row. A function must give its rows in every pass.");
  }

  Block Pass(Block block) {
    if (block.num_rows() > 0) {
      empty_passes_ = 0;
      had_rows_ = true;
    }
    if (context_.ordering().draws_pieces) {
      block.position.key = Hash(block.position.key, place_.begun.front().number);
    }
    block.resume_point =
        ResumePoint([inner = block.resume_point, place = place_](int64_t consumed) {
          return place.With(inner.After(consumed));
        });
    CountPassing(context_, op_, block);
    return block;
  }

  NodePtr input_;
  int op_;
  int64_t times_;
  PassTraits traits_;
  RepeatCursor place_;
  StreamContext context_;
  bool had_rows_;
  StreamPtr stream_;
  int64_t empty_passes_ = 0;  ///< Repetitions begun since the last row.
};

class RepeatNode final : public Node {
 public:
  RepeatNode(NodePtr input, int op, int64_t times, PassTraits traits)
      : input_(std::move(input)), op_(op), times_(times), traits_(traits) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    return std::make_unique<RepeatStream>(input_, op_, times_, traits_,
                                          DecodeCursor<RepeatCursor>(cursor), context);
  }

  Result<Cursors> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                          const StreamContext& context) const override {
    std::vector<RepeatCursor> places;
    RepeatCursor own;
    for (const CursorPtr& cursor : cursors) {
      RepeatCursor place = DecodeCursor<RepeatCursor>(cursor);
      if (place.next == kEndless) continue;  // A rank that was given nothing.
      own.next = std::max(own.next, place.next);
      places.push_back(std::move(place));
    }
    if (places.empty()) return Cursors(assigner.wanted, EncodeCursor(RepeatCursor{.next = times_}));
    if (times_ == kEndless && context.ordering().draws_pieces) {
      ARROW_RETURN_NOT_OK(traits_.CheckShared(assigner.world));
    }
    // Ranks that had fallen behind still owe their shares of the repetitions that others began.
    std::map<int64_t, Cursors> owed;
    for (RepeatCursor& place : places) {
      while (place.next < own.next) ARROW_RETURN_NOT_OK(place.BeginNext(*input_, context));
      for (const auto& [repetition, cursor] : place.begun) owed[repetition].push_back(cursor);
    }
    // A rank that had finished altogether has no cursor, yet no repetition is whole any more.
    const bool some_finished =
        places[0].assigner.world > std::ssize(places) && times_ != kEndless && own.next < times_;
    for (; some_finished && own.next < times_; ++own.next) {
      for (RepeatCursor& place : places) {
        ARROW_RETURN_NOT_OK(place.BeginNext(*input_, context));
        owed[own.next].push_back(place.begun.back().input);
      }
    }
    std::vector<RepeatCursor> shares(assigner.wanted, own);
    for (const auto& [repetition, inputs] : owed) {
      ARROW_ASSIGN_OR_RAISE(const Cursors parts,
                            input_->Reshard(inputs, assigner, Branch(context, repetition)));
      for (size_t i = 0; i < parts.size(); ++i) shares[i].begun.push_back({repetition, parts[i]});
    }
    Cursors encoded;
    for (RepeatCursor& share : shares) {
      share.assigner = own.assigner = assigner.For(std::ssize(encoded));
      encoded.push_back(EncodeCursor(std::move(share)));
    }
    ARROW_ASSIGN_OR_RAISE(const int64_t later, CountLater(own, context));
    if (later != kUnknownCount && later != kEndless) assigner.Assign(later);
    return encoded;
  }

  Result<Spot> Find(const CursorPtr& cursor, int64_t row,
                    const StreamContext& context) const override {
    RepeatCursor place = DecodeCursor<RepeatCursor>(cursor);
    int64_t passed = 0;
    for (int64_t empty_passes = 0;
         empty_passes <= place.assigner.world + traits_.empty_by_chance || times_ != kEndless;) {
      if (place.begun.empty()) {
        ARROW_ASSIGN_OR_RAISE(const int64_t rows, SkipRepetitions(place, row - passed, context));
        passed += rows;
        if (place.next >= times_) break;
        ARROW_RETURN_NOT_OK(place.BeginNext(*input_, context));
      }
      const auto& [repetition, input] = place.begun.front();
      ARROW_ASSIGN_OR_RAISE(Spot spot,
                            input_->Find(input, row - passed, Branch(context, repetition)));
      if (!spot.is_past_end()) {
        spot.WrapCursors(
            [place](CursorPtr after, int64_t) { return place.With(std::move(after)); });
        return spot;
      }
      passed += spot.offset;
      place.begun.erase(place.begun.begin());
      empty_passes = spot.offset > 0 || !place.begun.empty() ? 0 : empty_passes + 1;
    }
    return Spot::PastEnd(passed);
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto at = TryDecodeCursor<RepeatCursor>(cursor);
    return at && at->next >= 0 && at->next <= times_ &&
           (at->assigner.world == 0 || at->assigner.is_valid()) &&
           std::ranges::all_of(at->begun,
                               [&](const Repetition& each) { return input_->Accepts(each.input); });
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    RepeatCursor place = DecodeCursor<RepeatCursor>(cursor);
    ARROW_ASSIGN_OR_RAISE(int64_t count, CountLater(place, context));
    if (count == kEndless && context.purpose == Purpose::kCount) {
      // A limit would take its own size for the count.
      ARROW_ASSIGN_OR_RAISE(const bool has_rows, HasRows(cursor, context));
      return has_rows ? kEndless : 0;
    }
    if (count == kUnknownCount && context.counts_shares && times_ - place.next <= kMostCounted) {
      while (place.next < times_) ARROW_RETURN_NOT_OK(place.BeginNext(*input_, context));
      count = 0;
    } else if (place.assigner.world > 0 && count != kUnknownCount && count != kEndless) {
      count = place.assigner.Peek(count).size();
    }
    for (const auto& [repetition, input] : place.begun) {
      ARROW_ASSIGN_OR_RAISE(const int64_t left, input_->Count(input, Branch(context, repetition)));
      count = AddCounts(count, left);
    }
    return count;
  }

 private:
  /// The repetitions that are counted one by one, where shares follow estimates.
  static constexpr int64_t kMostCounted = 1024;

  /// The rows of all ranks in one repetition. Unknown if their shares do not follow from it.
  Result<int64_t> CountEach(const RepeatCursor& place, const StreamContext& context) const {
    StreamContext sharing = place.Sharing(context);
    sharing.counts_shares = context.counts_shares && place.assigner.world <= 1;
    return input_->Count(nullptr, sharing);
  }

  /// Runs the input up to its first row, unless it has a count.
  Result<bool> HasRows(const CursorPtr& cursor, StreamContext context) const {
    ARROW_ASSIGN_OR_RAISE(const int64_t each, input_->Count(nullptr, context));
    if (each != kUnknownCount) return each > 0;
    context.read_ahead = false;
    ARROW_ASSIGN_OR_RAISE(StreamPtr stream, Open(cursor, context));
    Timeline waits;
    ARROW_ASSIGN_OR_RAISE(const auto row, Input(std::move(stream), cursor, op_).Take(1, waits));
    return row.has_value();
  }

  /// The rows of all ranks in the repetitions that have not begun.
  Result<int64_t> CountLater(const RepeatCursor& place, const StreamContext& context) const {
    if (place.next >= times_) return 0;
    ARROW_ASSIGN_OR_RAISE(const int64_t each, CountEach(place, context));
    if (each == 0) return 0;
    if (times_ == kEndless) return kEndless;
    if (each == kUnknownCount) return each;
    return each > kEndless / (times_ - place.next) ? kEndless : each * (times_ - place.next);
  }

  /// Passes over repetitions that give this rank no more than `most` rows, and returns their rows.
  Result<int64_t> SkipRepetitions(RepeatCursor& place, int64_t most,
                                  const StreamContext& context) const {
    if (place.next >= times_) return 0;
    ARROW_ASSIGN_OR_RAISE(const int64_t each, CountEach(place, context));
    if (each == 0) place.next = times_;
    if (each <= 0 || each == kEndless) return 0;
    ShardAssigner whole;
    ShardAssigner& assigner = place.assigner.world > 0 ? place.assigner : whole;
    const int64_t skipped =
        FirstWhere(0, std::min(times_ - place.next, kFarthest / each),
                   [&](int64_t times) { return assigner.Peek((times + 1) * each).size() > most; });
    place.next += skipped;
    return assigner.Assign(skipped * each)[0].size();
  }

  NodePtr input_;
  int op_;
  int64_t times_;
  PassTraits traits_;
};

/// Several passes over the input, each with draws of its own.
class RepeatOperator final : public StreamOperator {
 public:
  explicit RepeatOperator(const RepeatOptions& options)
      : StreamOperator("repeat",
                       "repeat(" + (options.times ? std::to_string(*options.times) : "") + ")"),
        times_(options.times.value_or(kEndless)) {}

  Properties properties() const override {
    return {.count = CountEffect::kComputable,
            .picks_by_position = false,
            .draws_order = false,
            .repeats_rows = times_ > 1};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override { return input; }
  std::optional<Names> NeededColumns(const Names& wanted) const override { return wanted; }
  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output;
  }

  bool reads_rows() const override { return false; }

  NodePtr Lower(const Lowering& lowering) const override {
    const bool is_permuted = lowering.required.order.key.has_value();
    return std::make_shared<RepeatNode>(lowering.input(0, lowering.required), lowering.bound.id,
                                        times_,
                                        PassTraits::Of(lowering.bound.inputs[0], is_permuted));
  }

 private:
  int64_t times_;
};

Result<StepPtr> MakeRepeat(RepeatOptions& options, PlanDraft& draft) {
  const std::optional<int64_t>& times = options.times;
  if (times && *times < 0) return Status::Invalid("repeat must not be negative: ", *times);
  if (auto& sharding = draft.scope.sharding; sharding && sharding->rows_per_rank.value_or(0) > 0) {
    int64_t& rows = *sharding->rows_per_rank;
    rows = !times || *times > kEndless / rows ? kEndless : rows * *times;
  }
  return std::make_shared<RepeatOperator>(options);
}

}  // namespace

void Visit(Fields& field, RepeatOptions& x) { field("n", x.times); }

FEEDRAIL_REGISTER(StepType, kRepeatStep, StepType::MadeBy<RepeatOptions, MakeRepeat>("repeat"));

}  // namespace feedrail::internal
