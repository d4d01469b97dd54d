#pragma once

// Where a rank or a stream stands in a mix, and which inputs it draws next.
//
// A *leg* is a run of draws under one set of weights. It is cut into rounds of a fixed number of
// draws, of which those give no row whose input runs out in the round.

#include <optional>
#include <string>
#include <vector>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/plan/mixes.h"

namespace feedrail::internal {

struct MixRules {
  SchemaPtr schema;  ///< Null if unknown.
  std::vector<std::string> names;
  MixHistory history;
  uint64_t key = 0;
  int64_t round_rows = 1;
  /// Set if the rows may be of any size. A round is then cut into blocks of so many bytes.
  std::optional<int64_t> block_bytes;

  int64_t WeightingOf(const StreamContext& context) const {
    return std::min(context.weighting, std::ssize(history) - 1);
  }
};

struct MixInput {
  /// One that runs out keeps its draws, which give nothing, until the round ends.
  static constexpr int64_t kLive = 0, kEnded = 1, kEndsWithRound = 2;

  int64_t life = kLive;
  CursorPtr cursor;

  auto fields() { return std::tie(life, cursor); }
  bool has_ended() const { return life != kLive; }
};

/// A rank's place in a schedule. Its row `given` is row `origin + given * world + rank` of all, so
/// the ranks' rows before any line of the schedule add up to that line's number.
struct MixCourse {
  int64_t origin = 0;
  int64_t rank = 0;
  int64_t world = 1;
  int64_t given = 0;
  int64_t weighting = 0;
  int64_t phase = 0;
  int64_t draws = kFarthest;  ///< Of the leg.
  int64_t drawn = 0;          ///< Of the round.
  int64_t stop = kFarthest;   ///< If less, a newer weighting waits until so many are given.

  auto fields() {
    return std::tie(origin, rank, world, given, weighting, phase, draws, drawn, stop);
  }

  /// What `given` is when all ranks together have given `rows` rows.
  int64_t ShareOf(int64_t rows) const {
    return std::max<int64_t>(0, (rows - origin - rank + world - 1) / world);
  }
};

/// The rules and the context must outlive it.
class MixState {
 public:
  /// The start of a whole mix, or of the `course` of one rank.
  MixState(const MixRules& rules, const StreamContext& context, int64_t key = 0,
           std::vector<MixInput> start = {}, MixCourse course = {});

  static MixState Decode(const CursorPtr& state, const MixRules& rules,
                         const StreamContext& context);
  CursorPtr Encode() const;

  /// The inputs of a stored state; nothing if it does not fit the rules.
  static std::optional<std::vector<MixInput>> InputsIn(const Cursor& state, const MixRules& rules);

  /// See ChunkedNode::CutShort.
  static CursorPtr CutShort(const CursorPtr& state, int64_t rows);

  /// Whether no draw is left.
  bool is_over() const { return !HasLiveInput(course_.phase); }
  bool is_drawn_from(size_t input) const { return phase().weights[input] > 0; }

  /// How many rounds of the usual size are certain to follow, unless an input runs out.
  int64_t WholeRoundsAhead() const;

  /// How often each input is drawn in this round and those after it, if none runs out.
  std::vector<int64_t> Quotas(int64_t rounds) const;

  /// The inputs of the rest of the round, as far as its weights stay in force.
  std::vector<uint32_t> Draws() const;

  /// These two move on by draws that gave so many `rows`.
  void PassDraws(int64_t draws, int64_t rows);
  void PassRounds(int64_t rounds, int64_t rows);

  /// Names the block that begins here.
  uint64_t BlockKey() const;

  /// What the draws of the ranks that take over from this one follow.
  int64_t KeyFor(int64_t rank, int64_t world) const;

  const MixCourse& course() const { return course_; }

  std::vector<MixInput> inputs;

 private:
  const MixSchedule& schedule() const { return rules_->history[course_.weighting]; }
  const WeightsFrom& phase() const { return schedule()[course_.phase]; }
  bool HasLiveInput(int64_t phase) const;
  int64_t DrawsBefore(int64_t round) const;
  uint64_t RoundKey() const;
  std::vector<uint32_t> DrawOneByOne() const;
  void FinishRounds(int64_t rounds);
  void FindLeg();
  void FollowWeights();

  const MixRules* rules_;
  const StreamContext* context_;
  int64_t key_;
  int64_t round_ = 0;  ///< Of the leg.
  MixCourse course_;
};

}  // namespace feedrail::internal
