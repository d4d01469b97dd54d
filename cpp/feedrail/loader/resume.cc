#include "feedrail/loader/resume.h"

#include <algorithm>
#include <set>
#include <utility>

#include "feedrail/loader/seek.h"

namespace feedrail::internal {
namespace {

bool IsComplete(const std::vector<Checkpoint>& states) {
  return std::ssize(states) == states[0].rank.world;
}

bool AnyBegun(const std::vector<Checkpoint>& states) {
  return std::ranges::any_of(states, [&](const Checkpoint& state) {
    return state.begun || state.epoch != states[0].epoch;
  });
}

const Checkpoint* Own(const std::vector<Checkpoint>& states, Rank rank) {
  const auto own = std::ranges::find(states, rank, &Checkpoint::rank);
  return own != states.end() ? &*own : nullptr;
}

/// Works out other ranks' cursors from counts alone.
class Reckoner {
 public:
  Reckoner(const Executable& plan, StreamContext context)
      : plan_(plan), context_(std::move(context)) {
    context_.equal_counts = context_.ordered = true;
    context_.dry_run = !context_.ordering().draws_pieces;
  }

  /// Where a phase leaves the `assigner`'s ranks, if it follows those of the `history`.
  Result<Cursors> After(const History& history, ShardAssigner assigner,
                        const History::Phase& last) const {
    Cursors cursors = history.origin;
    int64_t world = 0;
    for (const History::Phase& phase : history.phases) {
      ARROW_ASSIGN_OR_RAISE(cursors, Pass(cursors, std::exchange(world, phase.world),
                                          ShardAssigner::ForAll(phase.world), phase));
    }
    return Pass(cursors, world, assigner, last);
  }

 private:
  /// `cursors` are those of the phase before, which had `world` ranks.
  Result<Cursors> Pass(const Cursors& cursors, int64_t world, ShardAssigner assigner,
                       const History::Phase& phase) const {
    StreamContext context = context_;
    context.weighting = phase.weighting;
    Cursors shares;
    if (world == phase.world) {
      shares.assign(cursors.begin() + assigner.rank,
                    cursors.begin() + assigner.rank + assigner.wanted);
    } else {
      ARROW_ASSIGN_OR_RAISE(shares, plan_.root->Reshard(cursors, assigner, context));
    }
    for (CursorPtr& share : shares) {
      ARROW_RETURN_NOT_OK(context.cancellation->Check());
      ARROW_ASSIGN_OR_RAISE(const Advanced moved,
                            context.dry_run ? RunPast(*plan_.root, share, phase.rows, context)
                                            : plan_.root->Advance(share, phase.rows, context));
      if (moved.rows < phase.rows) {
        return Status::Invalid("the loader state is past the end of the dataset.");
      }
      share = moved.cursor;
    }
    return shares;
  }

  const Executable& plan_;
  StreamContext context_;
};

/// The cursors of the ranks that had not finished the epoch.
Result<Cursors> Unfinished(std::vector<Checkpoint> states, int64_t epoch, const Executable& plan,
                           StreamContext context) {
  std::ranges::sort(states, {}, [](const Checkpoint& state) { return state.rank.rank; });
  context.equal_counts = plan.is_foreseeable && plan.IsShared(states[0].rank);
  Cursors cursors;
  for (const Checkpoint& state : states) {
    if (state.epoch != epoch) continue;
    ARROW_ASSIGN_OR_RAISE(cursors.emplace_back(),
                          state.begun ? state.cursor : plan.Start(state.rank, context));
  }
  return cursors;
}

bool InStep(const std::vector<Checkpoint>& states) {
  return std::ranges::all_of(states, [&](const Checkpoint& state) {
    return state.history && state.rows == states[0].rows &&
           state.weighting == states[0].weighting &&
           state.history->phases == states[0].history->phases;
  });
}

}  // namespace

std::shared_ptr<const Executable> PlanOf(const std::vector<Checkpoint>& states) {
  const auto begun = std::ranges::find(states, true, &Checkpoint::begun);
  return begun != states.end() ? begun->plan : nullptr;
}

Result<int64_t> EpochOf(const std::vector<Checkpoint>& states) {
  if (states.empty()) return Status::Invalid("the list of loader states is empty.");
  const int64_t epoch = std::ranges::min(states, {}, &Checkpoint::epoch).epoch;
  std::set<int64_t> ranks;
  for (const Checkpoint& state : states) {
    if (state.rank.world != states[0].rank.world || !ranks.insert(state.rank.rank).second) {
      return Status::Invalid("the loader states are not those of one job: pass one for each rank.");
    }
    if (state.begun && state.ordering != PlanOf(states)->settings.ordering) {
      return Status::Invalid("the loader states were saved by different versions of Feedrail.");
    }
    if (state.begun && state.plan->mixes != PlanOf(states)->mixes) {
      return Status::Invalid("the loader states are not those of one job: their weights differ.");
    }
    if (state.epoch != epoch && (state.begun || state.epoch != epoch + 1)) {
      return Status::Invalid("the loader states are from epochs ", epoch, " and ", state.epoch,
                             ". Save those of all ranks at the same step.");
    }
  }
  if (states.size() > 1 && !IsComplete(states)) {
    return Status::Invalid("the list has the loader states of ", states.size(),
                           " ranks, but the job had ", states[0].rank.world,
                           ". Pass those of all ranks.");
  }
  return epoch;
}

Status CheckResumable(const std::vector<Checkpoint>& states, Rank rank) {
  if (!AnyBegun(states) || Own(states, rank) != nullptr || IsComplete(states) ||
      states[0].history || PlanOf(states)->is_dealt_at_end)
    return {};
  return Status::Invalid(
      "this is the loader state of rank ", states[0].rank.rank, " of ", states[0].rank.world,
      ", and rank ", rank.rank, " of ", rank.world,
      " cannot resume from it alone: the shards are unequal or their row counts depend on the "
      "data, so it does not tell how far the other ranks were. Pass the list of all ranks' "
      "states.");
}

Result<Checkpoint> Resume(const std::vector<Checkpoint>& states, Rank rank, const Executable& plan,
                          const StreamContext& context) {
  ARROW_RETURN_NOT_OK(CheckResumable(states, rank));
  ARROW_ASSIGN_OR_RAISE(const int64_t epoch, EpochOf(states));
  const Checkpoint* own = Own(states, rank);
  // Other ranks will work out this one's place by counts, which may end a chunk elsewhere than the
  // run did. That matters once the weights change at a chunk's end.
  const bool is_reckoned = own != nullptr && own->history && own->weighting != plan.weighting();
  if (own != nullptr && !is_reckoned) {
    if (own->epoch == epoch) return *own;
    // It had finished the epoch that others are still in, and must not get ahead of them.
    Checkpoint idle{.epoch = epoch, .rank = rank, .begun = true};
    ShardAssigner assigner{rank.rank, rank.world};
    ARROW_ASSIGN_OR_RAISE(idle.cursor, plan.root->ShareOf({}, assigner, context));
    return idle;
  }
  if (!AnyBegun(states)) return Checkpoint{epoch, rank};

  const Checkpoint& first = is_reckoned ? *own : states[0];
  const History::Phase last{first.rank.world, first.rows, first.weighting};
  Checkpoint resumed{.epoch = epoch, .rank = rank, .begun = true};
  resumed.phase = std::ranges::max(states, {}, &Checkpoint::phase).phase + 1;
  const auto stay_in_phase = [&] {
    resumed.rows = first.rows;
    resumed.phase = first.phase;
  };
  const Reckoner reckoner(plan, context);
  if (first.rank.world == rank.world && first.history) {
    ARROW_ASSIGN_OR_RAISE(const Cursors shares,
                          reckoner.After(*first.history, {rank.rank, rank.world}, last));
    resumed.cursor = shares[0];
    resumed.history = first.history;
    if (last.weighting == plan.weighting()) {
      stay_in_phase();
    } else {
      resumed.history->phases.push_back(last);
    }
    return resumed;
  }

  History history;
  Cursors cursors;
  if (InStep(states)) {
    history = *first.history;
    ARROW_ASSIGN_OR_RAISE(cursors,
                          reckoner.After(history, ShardAssigner::ForAll(last.world), last));
    history.phases.push_back(last);
  } else {
    ARROW_ASSIGN_OR_RAISE(cursors, Unfinished(states, epoch, plan, context));
    history.origin = cursors;
  }
  ShardAssigner assigner{rank.rank, rank.world};
  ARROW_ASSIGN_OR_RAISE(resumed.cursor, plan.root->ShareOf(cursors, assigner, context));
  if (plan.is_dealt_at_end && first.rank.world == rank.world) stay_in_phase();
  if (context.equal_counts) resumed.history = std::move(history);
  return resumed;
}

}  // namespace feedrail::internal
