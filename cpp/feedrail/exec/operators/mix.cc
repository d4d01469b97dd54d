#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/core/wide_rows.h"
#include "feedrail/exec/operators/stream_operator.h"
#include "feedrail/exec/runtime/chunked_node.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

/// State: values [key, round, whether each input has ended...], children [each input...].
/// A chunk is a round: a fixed number of draws, less those whose input ran out in it.
constexpr size_t kKey = 0;
constexpr size_t kRound = 1;
constexpr size_t kEnded = 2;

Cursor StateOrStart(const CursorPtr& state, size_t inputs) {
  return state ? *state : Cursor{std::vector<int64_t>(kEnded + inputs), Cursors(inputs)};
}

class MixStream final : public Stream {
 public:
  MixStream(std::vector<Input> inputs, int op, MixOptions options, Cursor state,
            StreamContext context)
      : inputs_(std::move(inputs)),
        op_(op),
        options_(std::move(options)),
        state_(std::make_shared<const Cursor>(std::move(state))),
        context_(std::move(context)),
        keeper_(options_.schema) {}

  Result<std::optional<Block>> Next() override {
    Block block;
    while (block.num_rows() == 0) {
      block.position.key =
          Hash(options_.key, context_.epoch_key, state_->values[kKey], state_->values[kRound]);
      const std::vector<uint32_t> draws = Draw(block.position.key);
      if (draws.empty()) return std::nullopt;
      ARROW_RETURN_NOT_OK(PlayRound(draws, block));
    }
    return block;
  }

 private:
  std::vector<uint32_t> Draw(uint64_t key) const {
    std::vector<uint32_t> live;
    std::vector<double> bounds;
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      if (state_->values.at(kEnded + i) != 0) continue;
      live.push_back(i);
      bounds.push_back((bounds.empty() ? 0 : bounds.back()) + options_.weights[i]);
    }
    std::vector<uint32_t> draws(live.empty() ? 0 : options_.round_rows);
    Random random(key);
    for (uint32_t& draw : draws) {
      const double point = ToUnit(random.Next()) * bounds.back();
      draw = live[std::upper_bound(bounds.begin(), bounds.end() - 1, point) - bounds.begin()];
    }
    return draws;
  }

  Status PlayRound(const std::vector<uint32_t>& draws, Block& out) {
    Cursor after = *state_;
    ++after.values[kRound];
    std::vector<Block> parts;
    std::vector<std::vector<RowRef>> rows(inputs_.size());
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      const int64_t wanted = std::ranges::count(draws, i);
      while (std::ssize(rows[i]) < wanted) {
        ARROW_ASSIGN_OR_RAISE(std::optional<Block> part,
                              inputs_[i].Take(wanted - std::ssize(rows[i]), out.timeline));
        if (!part) {
          after.values[kEnded + i] = 1;
          break;
        }
        for (uint32_t row = 0; row < part->num_rows(); ++row) {
          rows[i].push_back({static_cast<uint32_t>(parts.size()), row});
        }
        parts.push_back(*std::move(part));
      }
      if (wanted > 0)
        after.children[i] = after.values[kEnded + i] != 0 ? nullptr : inputs_[i].cursor();
    }
    std::vector<RowRef> picks;
    std::vector<size_t> used(inputs_.size());
    for (const uint32_t input : draws) {
      if (used[input] < rows[input].size()) picks.push_back(rows[input][used[input]++]);
    }
    const CursorPtr from = std::exchange(state_, std::make_shared<const Cursor>(std::move(after)));
    out.resume_point = ChunkedNode::ResumePointIn(from, state_, std::ssize(picks), 0);
    if (!context_.dry_run && !picks.empty())
      return WithContext(Interleave(parts, picks, out), "mix");
    out.rows = BareRows(std::ssize(picks));
    return {};
  }

  Status Interleave(const std::vector<Block>& parts, const std::vector<RowRef>& picks, Block& out) {
    TaskClock clock(*context_.run->stats, op_, 0);
    {
      const TaskClock::Scope timed(op_);
      std::vector<BatchPtr> batches;
      for (const Block& part : parts) {
        ARROW_ASSIGN_OR_RAISE(batches.emplace_back(), keeper_.Admit(part.rows));
      }
      ARROW_RETURN_NOT_OK(Unify(batches));
      ARROW_ASSIGN_OR_RAISE(out.rows, Gather(batches, picks));
    }
    out.memory = context_.run->Reserve(op_, FootprintOf(*out.rows));
    clock.CountOutput(op_, out.num_rows(), BytesOf(*out.rows));
    std::ranges::copy(clock.TakeTimeline(), std::back_inserter(out.timeline));
    clock.Commit();
    return {};
  }

  std::vector<Input> inputs_;
  int op_;
  MixOptions options_;
  CursorPtr state_;
  StreamContext context_;
  SchemaKeeper keeper_;
};

class MixNode final : public ChunkedNode {
 public:
  MixNode(std::vector<NodePtr> inputs, int op, MixOptions options)
      : inputs_(std::move(inputs)), op_(op), options_(std::move(options)) {}

  Result<StreamPtr> OpenState(const CursorPtr& state, const StreamContext& context,
                              Extent extent) const override {
    Cursor start = StateOrStart(state, inputs_.size());
    std::vector<Input> inputs;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      StreamContext branch = Branch(context, i);
      branch.read_ahead = context.read_ahead && extent == Extent::kAll;
      StreamPtr stream;
      if (start.values.at(kEnded + i) == 0) {
        ARROW_ASSIGN_OR_RAISE(stream, inputs_[i]->Open(start.children.at(i), branch));
      }
      inputs.emplace_back(std::move(stream), start.children.at(i), op_);
    }
    return std::make_unique<MixStream>(std::move(inputs), op_, options_, std::move(start), context);
  }

 protected:
  Result<CursorPtr> ReshardStates(const Cursors& states, ShardAssigner& assigner,
                                  const StreamContext& context) const override {
    Cursor dealt = StateOrStart(nullptr, inputs_.size());
    const Cursor first = StateOrStart(states.empty() ? nullptr : states[0], inputs_.size());
    dealt.values[kKey] = static_cast<int64_t>(
        Hash(first.values.at(kKey), first.values.at(kRound), assigner.rank, assigner.world));
    for (size_t i = 0; i < inputs_.size(); ++i) {
      Cursors left;
      for (const CursorPtr& state : states) {
        if (!state || state->values.at(kEnded + i) == 0) left.push_back(ChildOf(state, i));
      }
      if (left.empty()) {
        dealt.values[kEnded + i] = 1;
      } else {
        ARROW_ASSIGN_OR_RAISE(dealt.children[i],
                              inputs_[i]->Reshard(left, assigner, Branch(context, i)));
      }
    }
    return std::make_shared<const Cursor>(std::move(dealt));
  }

  bool AcceptsState(const Cursor& state) const override {
    const auto& [values, children] = state;
    if (values.size() != kEnded + inputs_.size() || children.size() != inputs_.size()) return false;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!inputs_[i]->Accepts(children[i])) return false;
    }
    return IsCount(values[kRound]);
  }

  Result<int64_t> CountState(const CursorPtr& state, const StreamContext& context) const override {
    int64_t count = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (state && state->values.at(kEnded + i) != 0) continue;
      ARROW_ASSIGN_OR_RAISE(const int64_t left,
                            inputs_[i]->Count(ChildOf(state, i), Branch(context, i)));
      count = AddCounts(count, left);
    }
    return count;
  }

 private:
  std::vector<NodePtr> inputs_;
  int op_;
  MixOptions options_;
};

}  // namespace

NodePtr MakeMixNode(std::vector<NodePtr> inputs, int op, MixOptions options) {
  return std::make_shared<MixNode>(std::move(inputs), op, std::move(options));
}

}  // namespace feedrail::internal
