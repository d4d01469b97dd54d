#include "feedrail/exec/operators/mix_node.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "feedrail/core/bisect.h"
#include "feedrail/exec/runtime/chunked_node.h"

namespace feedrail::internal {
namespace {

/// A chunk is a round, or a block of one.
class MixNode final : public ChunkedNode {
 public:
  explicit MixNode(MixSetup setup)
      : setup_(std::make_shared<const MixSetup>(std::move(setup))), inputs_(setup_->inputs) {}

  Result<StreamPtr> OpenState(const CursorPtr& state, const StreamContext& context,
                              Extent extent) const override {
    StreamContext own = context;
    own.read_ahead = context.read_ahead && extent == Extent::kAll;
    return OpenMixStream(setup_, state, std::move(own));
  }

  CursorPtr CutShort(const CursorPtr& state, int64_t rows) const override {
    // The rows that were consumed are made again, and a mix among the inputs would give others.
    if (std::ranges::any_of(inputs_, &MixSource::has_mix)) return nullptr;
    return MixState::CutShort(state, rows);
  }

 protected:
  Result<Cursors> ReshardStates(const Cursors& states, ShardAssigner& assigner,
                                const StreamContext& context) const override {
    const ShardAssigner before = assigner;
    std::vector<Cursors> left(inputs_.size());
    std::vector<MixCourse> courses;
    for (const CursorPtr& state : states) {
      const MixState at = At(state, context);
      courses.push_back(at.course());
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (!at.inputs[i].has_ended()) left[i].push_back(at.inputs[i].cursor);
      }
    }
    std::vector<std::vector<MixInput>> own(assigner.wanted);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      Cursors shares(own.size());
      if (!left[i].empty()) {
        // Equal shards go by the assigner's turn, which only rows that are delivered may move.
        ShardAssigner aside = assigner;
        ShardAssigner& used = ScheduleOf(context).back().weights[i] > 0 ? assigner : aside;
        ARROW_ASSIGN_OR_RAISE(
            shares, inputs_[i].node->Reshard(left[i], used, setup_->InputContext(context, i)));
      }
      for (size_t rank = 0; rank < own.size(); ++rank) {
        own[rank].push_back({left[i].empty() ? MixInput::kEnded : MixInput::kLive, shares[rank]});
      }
    }
    const MixState first = At(states.empty() ? nullptr : states[0], context);
    const int64_t origin = RowsSoFar(courses);
    const int64_t world = assigner.world;
    Cursors encoded;
    for (int64_t rank = assigner.rank; std::vector<MixInput>& inputs : own) {
      const MixCourse course{origin, (rank - before.turn + world) % world, world};
      encoded.push_back(
          MixState(*setup_, context, first.KeyFor(rank++, world), std::move(inputs), course)
              .Encode());
    }
    return encoded;
  }

  Result<Spot> FindFrom(const CursorPtr& state, int64_t row,
                        const StreamContext& context) const override {
    MixState at = At(state, context);
    for (int64_t passed = 0;;) {
      ARROW_RETURN_NOT_OK(context.cancellation->Check());
      const int64_t most = std::min((row - passed) / setup_->round_rows, at.WholeRoundsAhead());
      ARROW_ASSIGN_OR_RAISE(const int64_t full, CountFullRounds(at, most, context));
      ARROW_ASSIGN_OR_RAISE(const int64_t skipped, Pass(at, at.Quotas(full), context));
      at.PassRounds(full, skipped);
      passed += skipped;

      const CursorPtr from = at.Encode();
      const std::vector<uint32_t> draws = at.Draws();
      if (draws.empty()) return Spot::PastEnd(passed);
      std::vector<int64_t> quotas(inputs_.size());
      for (const uint32_t i : draws) ++quotas[i];
      ARROW_ASSIGN_OR_RAISE(const int64_t rows, Pass(at, quotas, context));
      at.PassDraws(std::ssize(draws), rows);
      if (row < passed + rows) {
        return Spot{ResumePointIn(from, at.Encode(), rows, 0), rows, row - passed};
      }
      passed += rows;
    }
  }

  bool AcceptsState(const Cursor& state) const override {
    const auto at = MixState::InputsIn(state, *setup_);
    return at && std::ranges::equal(*at, inputs_, [](const MixInput& input, const MixSource& of) {
             return of.node->Accepts(input.cursor);
           });
  }

  Result<int64_t> CountState(const CursorPtr& state, const StreamContext& context) const override {
    const MixState at = At(state, context);
    const MixSchedule& schedule = ScheduleOf(context);
    const bool is_open = context.count != CountKind::kEstimated && CutsDatasetShort(schedule);
    int64_t count = is_open ? kUnknownCount : 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (at.inputs[i].has_ended() || schedule.back().weights[i] == 0) continue;
      ARROW_ASSIGN_OR_RAISE(
          const int64_t left,
          inputs_[i].node->Count(at.inputs[i].cursor, setup_->InputContext(context, i)));
      count = AddCounts(count, left);
    }
    return count;
  }

 private:
  MixState At(const CursorPtr& state, const StreamContext& context) const {
    return MixState::Decode(state, *setup_, context);
  }

  const MixSchedule& ScheduleOf(const StreamContext& context) const {
    return setup_->history[setup_->WeightingOf(context)];
  }

  /// Of all ranks. One that has finished left no course, and counts as the furthest does.
  static int64_t RowsSoFar(const std::vector<MixCourse>& courses) {
    if (courses.empty()) return 0;
    const MixCourse furthest = std::ranges::max(courses, {}, &MixCourse::given);
    const __int128_t finished = std::max<int64_t>(0, furthest.world - std::ssize(courses));
    __int128_t rows = furthest.origin + finished * furthest.given;
    for (const MixCourse& course : courses) rows += course.given;
    return static_cast<int64_t>(std::min<__int128_t>(rows, kFarthest));
  }

  /// How many of the next `most` rounds pass before the first in which an input runs out.
  Result<int64_t> CountFullRounds(const MixState& at, int64_t most,
                                  const StreamContext& context) const {
    std::vector<int64_t> rows = at.Quotas(most);
    bool runs_out = false;
    for (size_t i = 0; i < rows.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(const int64_t there,
                            inputs_[i].node->CountUpTo(at.inputs[i].cursor, rows[i],
                                                       setup_->InputContext(context, i)));
      runs_out = std::exchange(rows[i], there) > there || runs_out;
    }
    return FirstWhere(runs_out ? 0 : most, most, [&](int64_t rounds) {
      return !std::ranges::equal(at.Quotas(rounds + 1), rows, std::less_equal());
    });
  }

  /// Moves each input on by its quota. Returns the rows that they had.
  Result<int64_t> Pass(MixState& at, const std::vector<int64_t>& quotas,
                       const StreamContext& context) const {
    int64_t rows = 0;
    for (size_t i = 0; i < quotas.size(); ++i) {
      if (quotas[i] == 0 || at.inputs[i].has_ended()) continue;
      ARROW_ASSIGN_OR_RAISE(const Advanced moved,
                            inputs_[i].node->Advance(at.inputs[i].cursor, quotas[i],
                                                     setup_->InputContext(context, i)));
      at.inputs[i] = moved.rows < quotas[i] ? MixInput{MixInput::kEndsWithRound}
                                            : MixInput{.cursor = moved.cursor};
      rows += moved.rows;
    }
    return rows;
  }

  std::shared_ptr<const MixSetup> setup_;
  const std::vector<MixSource>& inputs_;
};

}  // namespace

NodePtr MakeMixNode(MixSetup setup) { return std::make_shared<MixNode>(std::move(setup)); }

}  // namespace feedrail::internal
