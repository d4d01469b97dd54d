#include <algorithm>
#include <map>
#include <utility>

#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/plan/streams.h"

namespace feedrail::internal {
namespace {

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

  Status BeginNext(const Node& input, const StreamContext& context) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    CursorPtr start;
    if (assigner.world > 0) {
      ARROW_ASSIGN_OR_RAISE(start, input.Reshard({nullptr}, assigner, Branch(context, next)));
    }
    begun.push_back({next++, std::move(start)});
    return {};
  }
};

class RepeatStream final : public Stream {
 public:
  RepeatStream(NodePtr input, int op, int64_t times, RepeatCursor place, StreamContext context)
      : input_(std::move(input)),
        op_(op),
        times_(times),
        place_(std::move(place)),
        context_(std::move(context)) {}

  Result<std::optional<Block>> Next() override {
    while (true) {
      if (!stream_) {
        ARROW_RETURN_NOT_OK(context_.cancellation->Check());
        if (place_.begun.empty()) {
          // With fewer rows than ranks, a rank's turn comes only once in several repetitions.
          const bool is_empty = times_ == kEndless && empty_passes_++ > place_.assigner.world;
          if (place_.next >= times_ || is_empty) return std::nullopt;
          ARROW_RETURN_NOT_OK(place_.BeginNext(*input_, context_));
        }
        const auto& [repetition, cursor] = place_.begun.front();
        ARROW_ASSIGN_OR_RAISE(stream_, input_->Open(cursor, Branch(context_, repetition)));
      }
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, stream_->Next());
      if (block) return Pass(*std::move(block));
      stream_.reset();
      place_.begun.erase(place_.begun.begin());
    }
  }

 private:
  Block Pass(Block block) {
    if (block.num_rows() > 0) empty_passes_ = 0;
    block.resume_point =
        ResumePoint([inner = block.resume_point, place = place_](int64_t consumed) {
          RepeatCursor after = place;
          after.begun.front().input = inner.After(consumed);
          return EncodeCursor(after);
        });
    CountPassing(context_, op_, block);
    return block;
  }

  NodePtr input_;
  int op_;
  int64_t times_;
  RepeatCursor place_;
  StreamContext context_;
  StreamPtr stream_;
  int64_t empty_passes_ = 0;  ///< Repetitions begun since the last row.
};

class RepeatNode final : public Node {
 public:
  RepeatNode(NodePtr input, int op, int64_t times)
      : input_(std::move(input)), op_(op), times_(times) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    return std::make_unique<RepeatStream>(input_, op_, times_, DecodeCursor<RepeatCursor>(cursor),
                                          context);
  }

  Result<CursorPtr> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                            const StreamContext& context) const override {
    if (cursors.empty()) return EncodeCursor(RepeatCursor{.next = times_});
    std::vector<RepeatCursor> places;
    RepeatCursor own;
    for (const CursorPtr& cursor : cursors) {
      places.push_back(DecodeCursor<RepeatCursor>(cursor));
      own.next = std::max(own.next, places.back().next);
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
    for (const auto& [repetition, inputs] : owed) {
      ARROW_ASSIGN_OR_RAISE(CursorPtr share,
                            input_->Reshard(inputs, assigner, Branch(context, repetition)));
      own.begun.push_back({repetition, std::move(share)});
    }
    own.assigner = assigner;
    ARROW_ASSIGN_OR_RAISE(const int64_t later, CountFrom(own.next, context));
    if (later != kUnknownCount && later != kEndless) assigner.Assign(later);
    return EncodeCursor(own);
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
    ARROW_ASSIGN_OR_RAISE(int64_t count, CountFrom(place.next, context));
    if (place.assigner.world > 0 && count != kUnknownCount && count != kEndless) {
      const ShardAssigner::Share share = place.assigner.Assign(count);
      count = share.end - share.begin;
    }
    for (const auto& [repetition, input] : place.begun) {
      ARROW_ASSIGN_OR_RAISE(const int64_t left, input_->Count(input, Branch(context, repetition)));
      count = AddCounts(count, left);
    }
    return count;
  }

 private:
  /// The rows of all ranks in the repetitions from `first` on.
  Result<int64_t> CountFrom(int64_t first, const StreamContext& context) const {
    if (first >= times_) return 0;
    ARROW_ASSIGN_OR_RAISE(const int64_t each, input_->Count(nullptr, context));
    if (each == 0) return 0;
    if (times_ == kEndless) return kEndless;
    if (each == kUnknownCount) return each;
    return each > kEndless / (times_ - first) ? kEndless : each * (times_ - first);
  }

  NodePtr input_;
  int op_;
  int64_t times_;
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
    return std::make_shared<RepeatNode>(lowering.input(0, lowering.required), lowering.bound.id,
                                        times_);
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
