#include "feedrail/loader/checkpoint.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <span>
#include <utility>

#include "feedrail/core/ordering.h"
#include "feedrail/core/random.h"
#include "feedrail/loader/other_weights.h"
#include "feedrail/storage/content_stamp.h"

namespace feedrail::internal {
namespace {

using Json = nlohmann::json;

constexpr const char* kStateFormat = "feedrail.loader_state";
/// Version 1 differs in the fingerprint of its plan alone.
constexpr int kStateVersion = 2;

/// What a cursor takes in memory beside its values, and each of those.
constexpr int64_t kCursorBytes = 64;
constexpr int64_t kValueBytes = 8;

Status DamagedState(const std::string& why) {
  return Status::Invalid("the loader state is damaged: ", why, ". Use an earlier checkpoint.");
}

/// A state is an argument, so its fault is no DataError.
Status CheckStateLimit(Ceiling ceiling, int64_t found, std::string_view what) {
  return found <= ceiling.most ? Status()
                               : Status::Invalid(ceiling.Exceeded(what, found).message());
}

int64_t CountIn(const Json& value) {
  if (!value.is_number_integer() || value.get<int64_t>() < 0 || value == INT64_MAX)
    throw std::invalid_argument("no count");
  return value;
}

std::string Hex(uint64_t value) {
  std::array<char, 16> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, 16).ptr};
}

/// Cursors are text, not JSON numbers, which many tools round to 53 bits. Each distinct cursor is
/// one entry, "values/children", whose children are earlier entries counted from 1; 0 is null.
class CursorTable {
 public:
  int64_t Add(const CursorPtr& cursor) {
    if (!cursor) return 0;
    std::string entry;
    for (const int64_t value : cursor->values) entry += std::to_string(value) + " ";
    entry += '/';
    for (const CursorPtr& child : cursor->children) entry += " " + std::to_string(Add(child));
    const auto [found, is_new] = numbers_.try_emplace(entry, std::ssize(numbers_) + 1);
    if (is_new) entries_.push_back(std::move(entry));
    return found->second;
  }

  const std::vector<std::string>& entries() const { return entries_; }

 private:
  std::map<std::string, int64_t> numbers_;
  std::vector<std::string> entries_;
};

std::vector<int64_t> ParseNumbers(std::string_view text) {
  std::vector<int64_t> numbers;
  for (const char *at = text.data(), *end = at + text.size(); at != end;) {
    if (*at == ' ') {
      ++at;
      continue;
    }
    const auto [next, error] = std::from_chars(at, end, numbers.emplace_back());
    if (error != std::errc()) throw std::invalid_argument("a position is not a list of integers");
    at = next;
  }
  return numbers;
}

/// Entries share their children, so a short table can stand for a vast or a very deep tree.
class StoredCursors {
 public:
  explicit StoredCursors(const Executable& plan) : plan_(plan) {}

  Status Add(std::string_view text) {
    const size_t slash = text.find('/');
    Cursor cursor{ParseNumbers(text.substr(0, slash)), {}};
    Entry entry{.bytes = kCursorBytes + kValueBytes * std::ssize(cursor.values)};
    for (const int64_t number : ParseNumbers(text.substr(slash + 1))) {
      const Entry& child = entries_.at(number);
      cursor.children.push_back(child.cursor);
      entry.depth = std::max(entry.depth, child.depth + 1);
      ARROW_RETURN_NOT_OK(CheckSize(entry.bytes += child.bytes));
    }
    // A source that makes up skips has the most levels of any operator, and other weights add
    // one to those. Sharding adds two.
    const int64_t levels = plan_.weighting() > 0 ? 5 : 4;
    if (entry.depth > levels * std::ssize(plan_.operators) + 3) return Misfit();
    entry.cursor = std::make_shared<const Cursor>(std::move(cursor));
    entries_.push_back(std::move(entry));
    return {};
  }

  /// An entry as a cursor of the whole plan.
  Result<CursorPtr> Take(const Json& number) {
    const Entry& entry = entries_.at(CountIn(number));
    ARROW_RETURN_NOT_OK(CheckSize(taken_bytes_ += entry.bytes));
    if (!plan_.root->Accepts(entry.cursor)) return Misfit();
    return entry.cursor;
  }

  /// Resuming works out a cursor for each rank of a phase.
  Status AddRanks(int64_t world) {
    return CheckSize(taken_bytes_ += kCursorBytes * std::min(world, kFarthest / kCursorBytes));
  }

 private:
  struct Entry {
    CursorPtr cursor;
    int64_t bytes = kValueBytes;
    int64_t depth = 0;
  };

  static Status Misfit() { return DamagedState("its position does not fit the plan"); }

  Status CheckSize(int64_t bytes) const {
    return CheckStateLimit(plan_.settings.limits.metadata_bytes, bytes,
                           "the loader state's position");
  }

  const Executable& plan_;
  std::vector<Entry> entries_ = {Entry()};
  int64_t taken_bytes_ = 0;
};

/// Of the state without its checksum. Keys are sorted, so their order in storage is free.
std::string Checksum(Json state) {
  state.erase("checksum");
  return Hex(HashText(state.dump(-1, ' ', true, Json::error_handler_t::replace)));
}

/// The ordering that the state was saved under, if it is whole.
Result<const OrderingPolicy*> StoredOrdering(const Json& state, const OrderingPolicy& newest) {
  if (!state.is_object() || state.value("format", Json()) != kStateFormat) {
    return Status::Invalid(
        "this is not a Feedrail loader state, or it is damaged. Pass what state_dict() returned.");
  }
  const int64_t version = CountIn(state.at("version"));
  const int64_t ordering = CountIn(state.at("ordering"));
  if (version > kStateVersion || ordering > newest.version) {
    return Status::Invalid("the loader state is from a newer version of Feedrail (format version ",
                           version, ", ordering ", ordering, "; this one reads up to ",
                           kStateVersion, " and ", newest.version, "). Upgrade Feedrail.");
  }
  if (state.at("checksum") != Checksum(state)) return DamagedState("its checksum does not match");
  const OrderingPolicy* known = ordering == newest.version ? &newest : FindOrdering(ordering);
  if (known == nullptr) return DamagedState("its ordering is out of range");
  return known;
}

Status CheckFingerprints(const Json& state, const Executable& plan) {
  if (state.at("plan") !=
      Hex(state.at("version") == 1 ? plan.released_fingerprint : plan.state_fingerprint)) {
    const std::string_view about_weights =
        plan.mixes.empty() ? ""
        : state.contains("weights")
            ? " allow=['weights'] permits other weights alone. A mix of unnamed datasets leaves "
              "out those of weight 0, so name them to set a weight to 0, and from the start to "
              "raise one."
            : " For allow=['weights'], the state must hold the weights of its mixes: resume with "
              "the same ones, and save it again.";
    return Status::Invalid(
        "the loader state is from another plan: the operators, their arguments or a seed differ. "
        "Build the dataset as it was when the state was saved, or start the epoch afresh.",
        about_weights);
  }
  if (state.at("files") != Hex(plan.files_fingerprint)) {
    return Status::Invalid(
        "the loader state is from other files or other data: their names, sizes or number differ. "
        "Read the same files as when the state was saved, or start the epoch afresh.");
  }
  return {};
}

uint64_t FromHex(const Json& text) {
  return std::stoull(text.get_ref<const std::string&>(), nullptr, 16);
}

Status CheckContent(const Json& stamps, const Executable& plan, const Cancellation& cancellation) {
  for (size_t source = 0; source < plan.contents.size(); ++source) {
    const Json& hashes = stamps.at(source);
    const ContentStamp stamp{FromHex(hashes.at(0)), FromHex(hashes.at(1)), FromHex(hashes.at(2))};
    ARROW_ASSIGN_OR_RAISE(const bool matches, plan.contents[source]->Matches(stamp, cancellation));
    if (matches) continue;
    return Status::Invalid("the loader state is from other data: the content of ",
                           plan.contents[source]->Describe(),
                           " has changed since it was saved. Restore the files, or start the "
                           "epoch afresh.");
  }
  return {};
}

Result<Checkpoint> ParseState(const Json& state, const Executable& plan,
                              const Cancellation& cancellation) {
  ARROW_RETURN_NOT_OK(CheckFingerprints(state, plan));
  if (state.contains("content")) {
    ARROW_RETURN_NOT_OK(CheckContent(state.at("content"), plan, cancellation));
  }
  Checkpoint checkpoint{.epoch = CountIn(state.at("epoch")),
                        .rank = {CountIn(state.at("rank")), CountIn(state.at("world_size"))}};
  if (checkpoint.rank.rank >= checkpoint.rank.world) {
    return DamagedState("its rank is out of range");
  }
  const Json& position = state.at("position");
  if (position.is_null()) return checkpoint;
  StoredCursors cursors(plan);
  for (const Json& entry : position.at("cursors")) {
    ARROW_RETURN_NOT_OK(cursors.Add(entry.get_ref<const std::string&>()));
  }
  checkpoint.begun = true;
  checkpoint.ordering = plan.settings.ordering;
  checkpoint.weighting = plan.weighting();
  ARROW_ASSIGN_OR_RAISE(checkpoint.cursor, cursors.Take(position.at("cursor")));
  checkpoint.rows = CountIn(position.at("rows"));
  if (!IsCount(checkpoint.rows)) return DamagedState("its row count is out of range");
  checkpoint.phase = CountIn(position.value("leg", Json(0)));
  if (!IsCount(checkpoint.phase)) return DamagedState("its leg is out of range");
  if (!position.contains("legs")) return checkpoint;
  History& history = checkpoint.history.emplace(History{.origin = {}});
  ARROW_RETURN_NOT_OK(cursors.AddRanks(checkpoint.rank.world));
  for (const Json& number : position.at("origin")) {
    ARROW_ASSIGN_OR_RAISE(history.origin.emplace_back(), cursors.Take(number));
  }
  for (const Json& phase : position.at("legs")) {
    history.phases.push_back(
        {CountIn(phase.at(0)), CountIn(phase.at(1)), phase.size() > 2 ? CountIn(phase.at(2)) : 0});
    if (history.phases.back().world < 1) return DamagedState("a world size is out of range");
    ARROW_RETURN_NOT_OK(cursors.AddRanks(history.phases.back().world));
  }
  return checkpoint;
}

/// Empty if the state has none.
std::vector<MixHistory> StoredWeights(const Json& state) {
  std::vector<MixHistory> mixes;
  for (const Json& schedules : state.value("weights", Json::array())) {
    MixHistory& history = mixes.emplace_back();
    for (const Json& text : schedules) {
      history.push_back(ParseSchedule(text.get_ref<const std::string&>()));
    }
    if (history.size() != mixes[0].size()) throw std::invalid_argument("the histories differ");
  }
  return mixes;
}

Result<Checkpoint> DecodeState(const std::string& state, const PlanUnder& plan_under,
                               OtherWeights& weights, const Cancellation& cancellation) {
  ARROW_ASSIGN_OR_RAISE(const auto fresh, plan_under(nullptr));
  const Limits& limits = fresh->settings.limits;
  ARROW_RETURN_NOT_OK(
      CheckStateLimit(limits.metadata_bytes, std::ssize(state), "the loader state"));
  ARROW_RETURN_NOT_OK(CheckStateLimit(limits.nesting, JsonDepth(state), "the loader state"));
  try {
    const Json json = Json::parse(state);
    ARROW_ASSIGN_OR_RAISE(const OrderingPolicy* ordering,
                          StoredOrdering(json, *fresh->settings.ordering));
    ARROW_ASSIGN_OR_RAISE(const auto plan, plan_under(ordering));
    ARROW_ASSIGN_OR_RAISE(const auto saved, weights.AsSaved(StoredWeights(json), plan));
    ARROW_ASSIGN_OR_RAISE(Checkpoint checkpoint, ParseState(json, *saved, cancellation));
    ARROW_ASSIGN_OR_RAISE(checkpoint.plan, weights.ToFinish(checkpoint, saved, plan));
    return checkpoint;
  } catch (const std::exception&) {
    return DamagedState("a field is missing or of the wrong kind");
  }
}

}  // namespace

std::string EncodeState(const Checkpoint& checkpoint, const Executable& plan,
                        const Cancellation& cancellation) {
  Json position;
  if (checkpoint.begun) {
    CursorTable table;
    position = {{"cursor", table.Add(checkpoint.cursor)}, {"rows", checkpoint.rows}};
    if (checkpoint.phase > 0) position["leg"] = checkpoint.phase;
    if (checkpoint.history) {
      position["origin"] = position["legs"] = Json::array();
      for (const CursorPtr& cursor : checkpoint.history->origin)
        position["origin"].push_back(table.Add(cursor));
      for (const auto& [world, rows, weighting] : checkpoint.history->phases) {
        position["legs"].push_back(weighting > 0 ? Json{world, rows, weighting}
                                                 : Json{world, rows});
      }
    }
    position["cursors"] = table.entries();
  }
  Json state = {{"format", kStateFormat},
                {"version", kStateVersion},
                {"ordering", plan.settings.ordering->version},
                {"plan", Hex(plan.state_fingerprint)},
                {"files", Hex(plan.files_fingerprint)},
                {"epoch", checkpoint.epoch},
                {"rank", checkpoint.rank.rank},
                {"world_size", checkpoint.rank.world},
                {"position", position}};
  for (const auto& content : plan.contents) {
    const ContentStamp stamp = content->Stamp(cancellation);
    state["content"].push_back(
        {Hex(stamp.versions), Hex(stamp.sampled_versions), Hex(stamp.sample)});
  }
  for (const MixHistory& history : plan.mixes) {
    Json& schedules = state["weights"].emplace_back();
    // Another epoch knows nothing of the weights that the last one began with.
    for (const MixSchedule& schedule :
         std::span(history).last(checkpoint.begun ? history.size() : 1)) {
      schedules.push_back(ScheduleText(schedule));
    }
  }
  state["checksum"] = Checksum(state);
  return state.dump();
}

Result<std::vector<Checkpoint>> DecodeStates(const std::vector<std::string>& states,
                                             const Plan& plan, const PlanUnder& plan_under,
                                             bool allows_weights,
                                             const Cancellation& cancellation) {
  OtherWeights weights(plan, allows_weights, cancellation);
  std::vector<Checkpoint> decoded;
  for (const std::string& state : states) {
    ARROW_ASSIGN_OR_RAISE(decoded.emplace_back(),
                          DecodeState(state, plan_under, weights, cancellation));
  }
  return decoded;
}

}  // namespace feedrail::internal
