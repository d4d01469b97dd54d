#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/exec/operators/stream_operator.h"

namespace feedrail::internal {
namespace {

/// The most inputs that take turns at once; further ones wait for one of these to end.
constexpr size_t kMostOpen = 16;

constexpr int64_t kEnded = -1;

/// Cursor: values [rows given by each input, or kEnded...], children [each input...].
class UnionStream final : public Stream {
 public:
  UnionStream(std::vector<NodePtr> inputs, int op, UnionOptions options, const CursorPtr& cursor,
              StreamContext context)
      : inputs_(std::move(inputs)),
        op_(op),
        options_(std::move(options)),
        context_(std::move(context)),
        keeper_(options_.schema),
        place_(cursor ? *cursor
                      : Cursor{std::vector<int64_t>(inputs_.size()), Cursors(inputs_.size())}),
        order_(inputs_.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    if (options_.run_rows > 0) {
      order_ = SpreadPermutation(std::ssize(inputs_), Hash(options_.key, context_.epoch_key));
    }
    std::erase_if(order_, [&](int64_t input) { return place_.values.at(input) == kEnded; });
  }

  Result<std::optional<Block>> Next() override {
    Timeline waits;
    while (!order_.empty()) {
      const int64_t index = Choose();
      if (!open_.contains(index)) {
        const CursorPtr& start = place_.children.at(index);
        ARROW_ASSIGN_OR_RAISE(StreamPtr stream,
                              inputs_[index]->Open(start, Branch(context_, index)));
        open_.try_emplace(index, std::move(stream), start, op_);
      }
      Input& input = open_.at(index);
      const int64_t run = options_.run_rows;
      const int64_t rows = run > 0 ? run - place_.values[index] % run : kEndless;
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, input.Take(rows, waits));
      if (block) {
        block->timeline = std::move(waits);
        ARROW_RETURN_NOT_OK(Pass(*block, index));
        place_.children[index] = input.cursor();
        return block;
      }
      open_.erase(index);
      std::erase(order_, index);
      place_.values[index] = kEnded;
      place_.children[index] = nullptr;
    }
    return std::nullopt;
  }

 private:
  /// The input in the middle of a run, else the one that is furthest behind its proportion.
  int64_t Choose() const {
    if (options_.run_rows == 0) return order_.front();
    const auto candidates = std::span(order_).first(std::min(order_.size(), kMostOpen));
    return *std::ranges::min_element(candidates, {}, [&](int64_t input) {
      const int64_t given = place_.values[input];
      if (given % options_.run_rows != 0) return -1.0;
      return static_cast<double>(2 * given + options_.run_rows) /
             static_cast<double>(options_.sizes[input]);
    });
  }

  Status Pass(Block& block, int64_t index) {
    if (!context_.dry_run) {
      auto rows = keeper_.Admit(block.rows);
      ARROW_RETURN_NOT_OK(WithContext(rows.status(), "union"));
      block.rows = *std::move(rows);
    }
    block.resume_point =
        ResumePoint([inner = block.resume_point, place = place_, index](int64_t consumed) {
          Cursor after = place;
          after.values[index] += consumed;
          after.children[index] = inner.After(consumed);
          return std::make_shared<const Cursor>(std::move(after));
        });
    place_.values[index] += block.num_rows();
    CountPassing(context_, op_, block);
    return {};
  }

  std::vector<NodePtr> inputs_;
  int op_;
  UnionOptions options_;
  StreamContext context_;
  SchemaKeeper keeper_;
  Cursor place_;
  std::vector<int64_t> order_;  ///< The inputs that have not ended.
  std::map<int64_t, Input> open_;
};

class UnionNode final : public Node {
 public:
  UnionNode(std::vector<NodePtr> inputs, int op, UnionOptions options)
      : inputs_(std::move(inputs)), op_(op), options_(std::move(options)) {}

  Result<StreamPtr> Open(const CursorPtr& cursor, const StreamContext& context) const override {
    return std::make_unique<UnionStream>(inputs_, op_, options_, cursor, context);
  }

  Result<CursorPtr> Reshard(const Cursors& cursors, ShardAssigner& assigner,
                            const StreamContext& context) const override {
    Cursor dealt{std::vector<int64_t>(inputs_.size()), Cursors(inputs_.size())};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      Cursors left;
      for (const CursorPtr& cursor : cursors) {
        if (!Ended(cursor, i)) left.push_back(ChildOf(cursor, i));
      }
      if (left.empty()) {
        dealt.values[i] = kEnded;
      } else {
        ARROW_ASSIGN_OR_RAISE(dealt.children[i],
                              inputs_[i]->Reshard(left, assigner, Branch(context, i)));
      }
    }
    return std::make_shared<const Cursor>(std::move(dealt));
  }

  bool Accepts(const Cursor& cursor) const override {
    const auto& [values, children] = cursor;
    if (values.size() != inputs_.size() || children.size() != inputs_.size()) return false;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (values[i] != kEnded && !IsCount(values[i])) return false;
      if (!inputs_[i]->Accepts(children[i])) return false;
    }
    return true;
  }

  Result<int64_t> Count(const CursorPtr& cursor, const StreamContext& context) const override {
    int64_t count = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (Ended(cursor, i)) continue;
      ARROW_ASSIGN_OR_RAISE(const int64_t left,
                            inputs_[i]->Count(ChildOf(cursor, i), Branch(context, i)));
      count = AddCounts(count, left);
    }
    return count;
  }

 private:
  static bool Ended(const CursorPtr& cursor, size_t input) {
    return cursor && cursor->values.at(input) == kEnded;
  }

  std::vector<NodePtr> inputs_;
  int op_;
  UnionOptions options_;
};

}  // namespace

NodePtr MakeUnionNode(std::vector<NodePtr> inputs, int op, UnionOptions options) {
  return std::make_shared<UnionNode>(std::move(inputs), op, std::move(options));
}

}  // namespace feedrail::internal
