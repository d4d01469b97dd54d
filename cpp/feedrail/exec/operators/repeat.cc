#include <algorithm>
#include <map>
#include <utility>

#include "feedrail/exec/operators/stream_operator.h"

namespace feedrail::internal {
namespace {

/// Cursor: values [next, rank, world, turn, repetition...], children [input...]. First come the
/// listed repetitions, each from its input cursor; then those from `next` on, each dealt afresh by
/// the assigner (rank, world, turn), or whole if world is 0.
struct Place {
  int64_t next = 0;
  ShardAssigner assigner{.world = 0};
  std::vector<std::pair<int64_t, CursorPtr>> begun;

  static Place Decode(const CursorPtr& cursor) {
    if (!cursor) return {};
    const auto& [values, children] = *cursor;
    Place place{values.at(0), {values.at(1), values.at(2), values.at(3)}, {}};
    for (size_t i = 0; i < children.size(); ++i)
      place.begun.emplace_back(values.at(4 + i), children[i]);
    return place;
  }

  CursorPtr Encode() const {
    Cursor cursor{{next, assigner.rank, assigner.world, assigner.turn}, {}};
    for (const auto& [repetition, input] : begun) {
      cursor.values.push_back(repetition);
      cursor.children.push_back(input);
    }
    return std::make_shared<const Cursor>(std::move(cursor));
  }

  Status BeginNext(const Node& input, const StreamContext& context) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    CursorPtr start;
    if (assigner.world > 0) {
      ARROW_ASSIGN_OR_RAISE(start, input.Reshard({nullptr}, assigner, Branch(context, next)));
    }
    begun.emplace_back(next++, std::move(start));
    return {};
  }
};

class RepeatStream final : public Stream {
 public:
  RepeatStream(NodePtr input, int op, int64_t times, Place place, StreamContext context)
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
          Place after = place;
          after.begun.front().second = inner.After(consumed);
          return after.Encode();
        });
    CountPassing(context_, op_, block);
    return block;
  }

  NodePtr input_;
  int op_;
  int64_t times_;
  Place place_;
  StreamContext context_;
  StreamPtr stream_;
  int64_t empty_passes_ = 0;  ///< Repetitions begun since the last row.
};

class RepeatNode final : public Node {
 public:
  RepeatNode(NodePtr input, int op, int64_t times)
      : input_(std::move(input)), op_(op), times_(times) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    return std::make_unique<RepeatStream>(input_, op_, times_, Place::Decode(cursor), context);
  }

  Result<CursorPtr> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                            const StreamContext& context) const override {
    if (cursors.empty()) return Place{.next = times_}.Encode();
    std::vector<Place> places;
    Place dealt;
    for (const CursorPtr& cursor : cursors) {
      places.push_back(Place::Decode(cursor));
      dealt.next = std::max(dealt.next, places.back().next);
    }
    // Ranks that had fallen behind still owe their shares of the repetitions that others began.
    std::map<int64_t, Cursors> owed;
    for (Place& place : places) {
      while (place.next < dealt.next) ARROW_RETURN_NOT_OK(place.BeginNext(*input_, context));
      for (const auto& [repetition, cursor] : place.begun) owed[repetition].push_back(cursor);
    }
    // A rank that had finished altogether has no cursor, yet no repetition is whole any more.
    const bool some_finished =
        places[0].assigner.world > std::ssize(places) && times_ != kEndless && dealt.next < times_;
    for (; some_finished && dealt.next < times_; ++dealt.next) {
      for (Place& place : places) {
        ARROW_RETURN_NOT_OK(place.BeginNext(*input_, context));
        owed[dealt.next].push_back(place.begun.back().second);
      }
    }
    for (const auto& [repetition, inputs] : owed) {
      ARROW_ASSIGN_OR_RAISE(CursorPtr share,
                            input_->Reshard(inputs, assigner, Branch(context, repetition)));
      dealt.begun.emplace_back(repetition, std::move(share));
    }
    dealt.assigner = assigner;
    ARROW_ASSIGN_OR_RAISE(const int64_t later, CountFrom(dealt.next, context));
    if (later != kUnknownCount && later != kEndless) assigner.Assign(later);
    return dealt.Encode();
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto& [values, children] = cursor;
    return values.size() == 4 + children.size() && values[0] >= 0 && values[0] <= times_ &&
           (values[2] == 0 || ShardAssigner{values[1], values[2], values[3]}.is_valid()) &&
           std::ranges::all_of(children,
                               [&](const CursorPtr& child) { return input_->Accepts(child); });
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    Place place = Place::Decode(cursor);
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

}  // namespace

NodePtr MakeRepeatNode(NodePtr input, int op, int64_t times) {
  return std::make_shared<RepeatNode>(std::move(input), op, times);
}

}  // namespace feedrail::internal
