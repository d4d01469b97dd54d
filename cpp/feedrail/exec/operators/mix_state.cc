#include "feedrail/exec/operators/mix_state.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "feedrail/core/random.h"
#include "feedrail/exec/operators/quotas.h"

namespace feedrail::internal {
namespace {

/// The layout of states that were saved before mixes had schedules.
struct MixCursor {
  int64_t key = 0;
  int64_t step = 0;  ///< Counts draws if rounds are cut, and else rounds.
  std::vector<MixInput> inputs;

  auto fields() { return std::tie(key, step, inputs); }
};

struct ScheduledMixCursor {
  int64_t key = 0;
  int64_t round = 0;
  MixCourse course;
  std::vector<MixInput> inputs;

  auto fields() { return std::tie(key, round, course, inputs); }
};

/// `place` stands in for what the older layout lacks.
std::optional<ScheduledMixCursor> ReadMixCursor(const Cursor& state, const MixRules& rules,
                                                const ShardAssigner& place) {
  const std::optional<MixCursor> old = TryDecodeCursor<MixCursor>(state);
  if (!old) return TryDecodeCursor<ScheduledMixCursor>(state);
  if (!IsCount(old->step)) return std::nullopt;
  const int64_t steps = rules.block_bytes ? rules.round_rows : 1;
  const int64_t round = old->step / steps;
  const int64_t drawn = old->step % steps;
  const int64_t given =
      std::min(round, kFarthest / rules.round_rows - 1) * rules.round_rows + drawn;
  return ScheduledMixCursor{
      old->key,
      round,
      {.rank = place.rank, .world = place.world, .given = given, .drawn = drawn},
      old->inputs};
}

}  // namespace

MixState::MixState(const MixRules& rules, const StreamContext& context, int64_t key,
                   std::vector<MixInput> start, MixCourse course)
    : inputs(std::move(start)), rules_(&rules), context_(&context), key_(key), course_(course) {
  inputs.resize(rules.names.size());
  course_.weighting = rules.WeightingOf(context);
  FindLeg();
}

MixState MixState::Decode(const CursorPtr& state, const MixRules& rules,
                          const StreamContext& context) {
  MixState at(rules, context);
  if (!state) return at;
  ScheduledMixCursor stored = ReadMixCursor(*state, rules, context.place).value();
  at.inputs = std::move(stored.inputs);
  at.key_ = stored.key;
  at.round_ = stored.round;
  at.course_ = stored.course;
  at.FollowWeights();
  return at;
}

CursorPtr MixState::Encode() const {
  return EncodeCursor(ScheduledMixCursor{key_, round_, course_, inputs});
}

std::optional<std::vector<MixInput>> MixState::InputsIn(const Cursor& state,
                                                        const MixRules& rules) {
  std::optional<ScheduledMixCursor> at = ReadMixCursor(state, rules, {});
  if (!at) return std::nullopt;
  MixCourse& course = at->course;
  const bool fits =
      std::apply([](auto... counts) { return (IsCount(counts) && ...); }, course.fields()) &&
      IsCount(at->round) && course.rank < course.world && course.drawn < rules.round_rows &&
      course.weighting < std::ssize(rules.history) &&
      course.phase < std::ssize(rules.history[course.weighting]) &&
      at->inputs.size() == rules.names.size() &&
      std::ranges::all_of(
          at->inputs,
          [](const MixInput& input) {
            return input.life >= MixInput::kLive && input.life <= MixInput::kEndsWithRound;
          });
  return fits ? std::optional(std::move(at->inputs)) : std::nullopt;
}

CursorPtr MixState::CutShort(const CursorPtr& state, int64_t rows) {
  std::optional<ScheduledMixCursor> at =
      state ? TryDecodeCursor<ScheduledMixCursor>(*state) : std::nullopt;
  if (!at) return nullptr;
  at->course.stop = at->course.given + rows;
  return EncodeCursor(*std::move(at));
}

int64_t MixState::WholeRoundsAhead() const {
  if (course_.drawn > 0 || course_.stop < kFarthest) return 0;
  return (course_.draws - DrawsBefore(round_)) / rules_->round_rows;
}

std::vector<int64_t> MixState::Quotas(int64_t rounds) const {
  std::vector<int64_t> quotas(inputs.size());
  if (is_over()) return quotas;
  std::vector<double> weights = phase().weights;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (inputs[i].life == MixInput::kEnded) weights[i] = 0;
  }
  const auto before = [&](int64_t round) {
    return QuotasOf(weights, DrawsBefore(round), Hash(rules_->key, context_->epoch_key, key_));
  };
  std::ranges::transform(before(round_ + rounds), before(round_), quotas.begin(), std::minus());
  return quotas;
}

/// Only their order is drawn, so that the rows taken from each input follow by arithmetic.
std::vector<uint32_t> MixState::Draws() const {
  std::vector<uint32_t> draws;
  if (context_->ordering().draws_pieces) {
    for (uint32_t i = 0; const int64_t quota : Quotas(1)) draws.insert(draws.end(), quota, i++);
    Random(RoundKey()).Shuffle(draws);
  } else {
    draws = DrawOneByOne();
  }
  draws.erase(draws.begin(), draws.begin() + std::min(course_.drawn, std::ssize(draws)));
  draws.resize(std::clamp<int64_t>(course_.stop - course_.given, 0, std::ssize(draws)));
  return draws;
}

/// As ordering 1 does.
std::vector<uint32_t> MixState::DrawOneByOne() const {
  std::vector<uint32_t> live;
  std::vector<double> bounds;
  for (uint32_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].has_ended() || !is_drawn_from(i)) continue;
    live.push_back(i);
    bounds.push_back((bounds.empty() ? 0 : bounds.back()) + phase().weights[i]);
  }
  std::vector<uint32_t> draws(live.empty() ? 0 : DrawsBefore(round_ + 1) - DrawsBefore(round_));
  Random random(RoundKey());
  for (uint32_t& draw : draws) {
    const double point = ToUnit(random.Next()) * bounds.back();
    draw = live[std::upper_bound(bounds.begin(), bounds.end() - 1, point) - bounds.begin()];
  }
  return draws;
}

void MixState::PassDraws(int64_t draws, int64_t rows) {
  course_.drawn += draws;
  PassRounds(course_.drawn >= DrawsBefore(round_ + 1) - DrawsBefore(round_) ? 1 : 0, rows);
}

void MixState::PassRounds(int64_t rounds, int64_t rows) {
  course_.given = std::min(course_.given + rows, kFarthest);
  if (rounds > 0) FinishRounds(rounds);
  FollowWeights();
}

uint64_t MixState::BlockKey() const {
  return course_.drawn > 0 ? Hash(RoundKey(), course_.drawn) : RoundKey();
}

int64_t MixState::KeyFor(int64_t rank, int64_t world) const {
  return static_cast<int64_t>(Hash(key_, round_, rank, world));
}

bool MixState::HasLiveInput(int64_t phase) const {
  return !std::ranges::equal(inputs, schedule()[phase].weights,
                             [](const MixInput& input, double weight) {
                               return input.life == MixInput::kEnded || weight == 0;
                             });
}

int64_t MixState::DrawsBefore(int64_t round) const {
  return round > course_.draws / rules_->round_rows ? course_.draws : round * rules_->round_rows;
}

uint64_t MixState::RoundKey() const { return Hash(rules_->key, context_->epoch_key, key_, round_); }

void MixState::FinishRounds(int64_t rounds) {
  round_ += rounds;
  course_.drawn = 0;
  for (MixInput& input : inputs) input.life = std::min(input.life, MixInput::kEnded);
}

/// A phase whose datasets have all run out gives way to the next.
void MixState::FindLeg() {
  course_.draws = kFarthest;
  for (; course_.phase + 1 < std::ssize(schedule()); ++course_.phase) {
    const int64_t end = course_.ShareOf(schedule()[course_.phase + 1].rows_so_far);
    if (end <= course_.given || is_over()) continue;
    course_.draws = end - course_.given;
    return;
  }
}

/// Begins another leg if one is due.
void MixState::FollowWeights() {
  const int64_t wanted = rules_->WeightingOf(*context_);
  const auto begin_leg = [&] {
    key_ = static_cast<int64_t>(Hash(key_, round_, course_.given));
    FinishRounds(-round_);
    FindLeg();
  };
  const bool has_next = course_.phase + 1 < std::ssize(schedule());
  if (has_next && (is_over() || DrawsBefore(round_) == course_.draws)) begin_leg();
  if (course_.weighting == wanted) return;
  if (course_.stop < kFarthest && course_.given < course_.stop && !is_over()) return;
  course_.weighting = wanted;
  course_.phase = 0;
  course_.stop = kFarthest;
  begin_leg();
}

}  // namespace feedrail::internal
