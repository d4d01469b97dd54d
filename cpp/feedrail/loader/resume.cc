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

  /// Where the assigner's ranks stand once each has delivered `rows` rows of its share of
  /// `cursors`.
  Result<Cursors> After(const Cursors& cursors, ShardAssigner assigner, int64_t rows) const {
    ARROW_ASSIGN_OR_RAISE(Cursors shares, plan_.root->Reshard(cursors, assigner, context_));
    for (CursorPtr& share : shares) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      ARROW_ASSIGN_OR_RAISE(const Advanced moved, context_.dry_run
                                                      ? RunPast(*plan_.root, share, rows, context_)
                                                      : plan_.root->Advance(share, rows, context_));
      if (moved.rows < rows) {
        return Status::Invalid("the loader state is past the end of the dataset.");
      }
      share = moved.cursor;
    }
    return shares;
  }

  /// What all the ranks had left after the last of the history's phases.
  Result<Cursors> Replay(const History& history) const {
    Cursors cursors = history.origin;
    for (const auto& [world, rows] : history.phases) {
      ARROW_ASSIGN_OR_RAISE(cursors, After(cursors, ShardAssigner::ForAll(world), rows));
    }
    return cursors;
  }

 private:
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
           state.history->phases == states[0].history->phases;
  });
}

}  // namespace

const OrderingPolicy* OrderingOf(const std::vector<Checkpoint>& states) {
  const auto begun = std::ranges::find(states, true, &Checkpoint::begun);
  return begun != states.end() ? begun->ordering : nullptr;
}

Result<int64_t> EpochOf(const std::vector<Checkpoint>& states) {
  if (states.empty()) return Status::Invalid("the list of loader states is empty.");
  const int64_t epoch = std::ranges::min(states, {}, &Checkpoint::epoch).epoch;
  std::set<int64_t> ranks;
  for (const Checkpoint& state : states) {
    if (state.rank.world != states[0].rank.world || !ranks.insert(state.rank.rank).second) {
      return Status::Invalid("the loader states are not those of one job: pass one for each rank.");
    }
    if (state.begun && state.ordering != OrderingOf(states)) {
      return Status::Invalid("the loader states were saved by different versions of Feedrail.");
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
  if (!AnyBegun(states) || Own(states, rank) != nullptr || IsComplete(states) || states[0].history)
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
  if (const Checkpoint* own = Own(states, rank)) {
    if (own->epoch == epoch) return *own;
    // It had finished the epoch that others are still in, and must not get ahead of them.
    Checkpoint idle{.epoch = epoch, .rank = rank, .begun = true};
    ShardAssigner assigner{rank.rank, rank.world};
    ARROW_ASSIGN_OR_RAISE(idle.cursor, plan.root->ShareOf({}, assigner, context));
    return idle;
  }
  if (!AnyBegun(states)) return Checkpoint{epoch, rank};

  const Checkpoint& first = states[0];
  Checkpoint resumed{.epoch = epoch, .rank = rank, .begun = true};
  const Reckoner reckoner(plan, context);
  if (first.rank.world == rank.world) {
    resumed.rows = first.rows;
    resumed.history = first.history;
    ARROW_ASSIGN_OR_RAISE(const Cursors shares, reckoner.Replay(*first.history));
    ARROW_ASSIGN_OR_RAISE(const Cursors own,
                          reckoner.After(shares, {rank.rank, rank.world}, first.rows));
    resumed.cursor = own[0];
    return resumed;
  }

  History history;
  Cursors cursors;
  if (InStep(states)) {
    history = *first.history;
    history.phases.push_back({first.rank.world, first.rows});
    ARROW_ASSIGN_OR_RAISE(cursors, reckoner.Replay(history));
  } else {
    ARROW_ASSIGN_OR_RAISE(cursors, Unfinished(states, epoch, plan, context));
    history.origin = cursors;
  }
  ShardAssigner assigner{rank.rank, rank.world};
  ARROW_ASSIGN_OR_RAISE(resumed.cursor, plan.root->ShareOf(cursors, assigner, context));
  if (context.equal_counts) resumed.history = std::move(history);
  return resumed;
}

}  // namespace feedrail::internal
