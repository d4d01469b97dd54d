#include "feedrail/exec/operators/mix_stream.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <span>
#include <utility>

#include "feedrail/core/gather.h"
#include "feedrail/core/wide_rows.h"
#include "feedrail/exec/operators/taken_rows.h"
#include "feedrail/exec/operators/token_counts.h"
#include "feedrail/exec/runtime/chunked_node.h"
#include "feedrail/stats/mix_ledger.h"
#include "feedrail/stats/task_clock.h"

namespace feedrail::internal {
namespace {

/// The rows that a block has taken from its inputs.
struct MixParts {
  struct Taken {
    int64_t wanted = 0;
    std::vector<RowRef> rows;
    int64_t bytes = 0;
  };

  std::vector<Block> parts;
  std::vector<Taken> inputs;
};

class MixStream final : public Stream {
 public:
  MixStream(std::shared_ptr<const MixSetup> setup, const CursorPtr& state, StreamContext context)
      : setup_(std::move(setup)),
        context_(std::move(context)),
        state_(MixState::Decode(state, *setup_, context_)),
        inputs_(setup_->inputs.size()),
        keeper_(setup_->schema) {}

  /// Has those inputs open that the weights draw from, and no others.
  Status OpenInputs() {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const MixInput& at = state_.inputs[i];
      if (at.has_ended() || !state_.is_drawn_from(i)) {
        inputs_[i].reset();
      } else if (!inputs_[i]) {
        StreamContext branch = setup_->InputContext(context_, i);
        branch.sharers *= std::ssize(inputs_);
        ARROW_ASSIGN_OR_RAISE(StreamPtr stream, setup_->inputs[i].node->Open(at.cursor, branch));
        inputs_[i] = std::make_unique<Input>(std::move(stream), at.cursor, setup_->op);
      }
    }
    return {};
  }

  Result<std::optional<Block>> Next() override {
    Block block;
    while (block.num_rows() == 0) {
      block.position.key = state_.BlockKey();
      if (draws_.empty()) {
        draws_ = state_.Draws();
        ARROW_RETURN_NOT_OK(OpenInputs());
      }
      if (draws_.empty()) return std::nullopt;
      ARROW_RETURN_NOT_OK(Play(block));
    }
    return block;
  }

 private:
  /// An input's rows are measured again when it has given this many times as many.
  static constexpr int64_t kMeasuredGrowth = 8;

  /// Takes from input `i` what is wanted of it and not yet there.
  Status TakeWanted(uint32_t i, MixParts& block, Timeline& waits) {
    auto& [wanted, rows, bytes] = block.inputs[i];
    if (std::ssize(rows) == wanted || state_.inputs[i].has_ended()) return {};
    const bool is_first_take = inputs_[i]->blocks() == 0;
    const size_t first = block.parts.size();
    ARROW_RETURN_NOT_OK(TakeRowsUpTo(wanted, *inputs_[i], block.parts, rows, waits));
    if (setup_->block_bytes) {
      for (const Block& part : std::span(block.parts).subspan(first)) bytes += part.bytes();
    }
    if (std::ssize(rows) < wanted) state_.inputs[i] = {MixInput::kEndsWithRound};
    if (!is_first_take || !context_.ordering().draws_pieces) return {};
    return CheckInputsFit(context_, std::min(++begun_, std::ssize(inputs_)), std::ssize(inputs_),
                          "datasets of a mix");
  }

  /// How many of the round's draws make the next block. That follows from the rows alone, and not
  /// from the blocks in which they came.
  Result<int64_t> ChooseDraws(MixParts& block, Timeline& waits) {
    int64_t count = 0;
    std::vector<int64_t> row_bytes(inputs_.size());
    for (int64_t bytes = 0;
         count < std::ssize(draws_) && bytes < setup_->block_bytes.value_or(kEndless); ++count) {
      const uint32_t i = draws_[count];
      MixParts::Taken& taken = block.inputs[i];
      ++taken.wanted;
      if (setup_->block_bytes && taken.wanted >= kMeasuredGrowth * std::ssize(taken.rows)) {
        ARROW_RETURN_NOT_OK(TakeWanted(i, block, waits));
        bytes -= row_bytes[i] * (taken.wanted - 1);
        row_bytes[i] = taken.bytes / taken.wanted;
        bytes += row_bytes[i] * (taken.wanted - 1);
      }
      bytes += row_bytes[i];
    }
    return count;
  }

  Status Play(Block& out) {
    const CursorPtr from = state_.Encode();
    const int64_t turn = state_.course().given;
    MixParts block{.inputs = std::vector<MixParts::Taken>(inputs_.size())};
    ARROW_ASSIGN_OR_RAISE(const int64_t count, ChooseDraws(block, out.timeline));
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      if (block.inputs[i].wanted == 0) continue;
      ARROW_RETURN_NOT_OK(TakeWanted(i, block, out.timeline));
      if (!state_.inputs[i].has_ended()) state_.inputs[i].cursor = inputs_[i]->cursor();
    }
    std::vector<RowRef> picks;
    std::vector<MixDrawn::Row> sources;
    std::vector<size_t> used(inputs_.size());
    for (const uint32_t i : std::span(draws_).first(count)) {
      if (used[i] == block.inputs[i].rows.size()) continue;
      picks.push_back(block.inputs[i].rows[used[i]++]);
      sources.push_back({i});
    }
    draws_.erase(draws_.begin(), draws_.begin() + count);
    state_.PassDraws(count, std::ssize(picks));
    out.resume_point = ChunkedNode::ResumePointIn(from, state_.Encode(), std::ssize(picks), 0);
    out.rows = BareRows(std::ssize(picks));
    if (context_.dry_run || picks.empty()) return {};
    ARROW_RETURN_NOT_OK(WithContext(Interleave(block.parts, picks, out), "mix"));
    RecordShares(sources, turn, *out.rows);
    return {};
  }

  Status Interleave(const std::vector<Block>& parts, const std::vector<RowRef>& picks, Block& out) {
    const int op = setup_->op;
    TaskClock clock(*context_.run->stats, op, 0);
    {
      const TaskClock::Scope timed(op);
      ARROW_ASSIGN_OR_RAISE(out.rows, GatherBlocks(parts, picks, keeper_));
    }
    out.memory = context_.run->Reserve(op, FootprintOf(*out.rows));
    clock.CountOutput(op, out.num_rows(), BytesOf(*out.rows));
    std::ranges::copy(clock.TakeTimeline(), std::back_inserter(out.timeline));
    clock.Commit();
    return {};
  }

  /// Leaves out the rows that a resume only makes again.
  void RecordShares(std::span<MixDrawn::Row> sources, int64_t turn,
                    const arrow::RecordBatch& rows) const {
    const std::vector<uint32_t> tokens = CountTokens(rows);
    for (size_t i = 0; i < tokens.size(); ++i) sources[i].tokens = tokens[i];
    RunStats& stats = *context_.run->stats;
    // Mixes on other threads may share the counts.
    stats.Update([&](const Report& /*report*/) {
      for (RowsToKeep* kept = context_.kept.get(); kept != nullptr; kept = kept->later.get()) {
        const int64_t skipped = std::min(kept->skip, std::ssize(sources));
        sources = sources.subspan(skipped, std::min(kept->most, std::ssize(sources) - skipped));
        turn += skipped;
        kept->skip -= skipped;
        kept->most -= std::ssize(sources);
      }
    });
    stats.RecordMix({.op = setup_->op,
                     .names = setup_->names,
                     .rows = sources,
                     .has_tokens = !tokens.empty(),
                     .reaches_loop = context_.last_mix == setup_->op,
                     .stream = context_.place.rank,
                     .turn = turn});
  }

  const std::shared_ptr<const MixSetup> setup_;
  const StreamContext context_;
  MixState state_;
  std::vector<std::unique_ptr<Input>> inputs_;
  SchemaKeeper keeper_;
  std::vector<uint32_t> draws_;  ///< What is left of the round.
  int64_t begun_ = 0;            ///< The inputs that have been taken from.
};

}  // namespace

Result<StreamPtr> OpenMixStream(std::shared_ptr<const MixSetup> setup, const CursorPtr& state,
                                StreamContext context) {
  auto stream = std::make_unique<MixStream>(std::move(setup), state, std::move(context));
  ARROW_RETURN_NOT_OK(stream->OpenInputs());
  return stream;
}

}  // namespace feedrail::internal
