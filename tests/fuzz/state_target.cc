// Resumes plans with every kind of node from states whose checksum has been put right.

#include <array>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <nlohmann/json.hpp>
#include <thread>

#include "feedrail/core/random.h"
#include "feedrail/loader/loader.h"
#include "feedrail/operators/projection.h"
#include "feedrail/plan/read.h"
#include "feedrail/plan/streams.h"
#include "targets.h"

namespace feedrail::internal::fuzz {
namespace {

/// The first byte of an input chooses the plan, and the second the rank that resumes.
constexpr int kPlans = 8;
constexpr std::array<Rank, 4> kRanks = {{{0, 1}, {0, 2}, {1, 2}, {2, 3}}};

Plan Range(int64_t rows) {
  return *Plan::Make(kRangeStep, RangeOptions{.rows = rows, .override_num_blocks = 3});
}

Plan Unsharded(int number) {
  Plan rows = Range(40);
  Plan shuffled = *rows.Then(kShuffleStep, ShuffleStepOptions{.window = 10});
  switch (number) {
    case 0:
      return rows;
    case 1:
      return *shuffled.Then(kSelectStep, SelectOptions{{"id"}})
                  ->Then(kRepeatStep, RepeatOptions{2});
    case 2:
      return *Plan::Make(kUnionStep, UnionOptions(),
                         {*rows.Then(kLimitStep, LimitOptions{15}), shuffled});
    case 3:
      return *Plan::Make(kMixStep,
                         MixOptions{.weights = {1, 2}, .later = {{14, {0, 1}}, {20, {3, 1}}}},
                         {shuffled, *Range(9).Then(kRepeatStep, RepeatOptions{3})});
    case 4:
      return *rows.Then(kRepeatStep, RepeatOptions{2})
                  ->Then(kLimitStep, LimitOptions{50})
                  ->Then(kSplitStep, SplitOptions{0.3, 1});
    case 6:
    case 7:
      return *Plan::Make(kUnionStep, UnionOptions(), {rows, Range(25)})
                  ->Then(kShuffleStep, ShuffleStepOptions{.window = 4});
    default:
      return shuffled;
  }
}

Plan Choose(int number) {
  Sharding sharding{.remainder = number % 2 == 0 ? Remainder::kKeep : Remainder::kPad};
  if (number == 5) sharding.rows_per_rank = 30;
  if (number == 7) sharding.streams = 6;
  PlanOptions options{.seed = 0, .threads = 1};
  options.limits["max_metadata_bytes"] = 64 << 10;
  return *Unsharded(number).Then(kShardStep, sharding)->Then(kOptionsStep, options);
}

/// Loads the states, takes some batches and saves again.
Result<std::string> Continue(int plan, const std::vector<std::string>& states, Rank rank,
                             int batches, const std::shared_ptr<Cancellation>& cancellation) {
  ARROW_ASSIGN_OR_RAISE(const auto loader, Loader::Make(Choose(plan), {.batch_size = 3}));
  if (!states.empty()) ARROW_RETURN_NOT_OK(loader->Load(states, rank, *cancellation));
  const auto format = [](const BatchRows&) -> Result<Item> { return Item(); };
  ARROW_ASSIGN_OR_RAISE(const auto started, loader->Start(rank, {.format = format}, cancellation));
  const auto go_on = [&]() -> Result<std::string> {
    for (; batches > 0; --batches) {
      while (!started.pass->Await(kMillisecond)) ARROW_RETURN_NOT_OK(cancellation->Check());
      ARROW_ASSIGN_OR_RAISE(const auto batch, started.pass->Take());
      if (!batch) break;
    }
    return loader->Save(rank, 0, cancellation);
  };
  Result<std::string> saved = go_on();
  started.pass->Close();
  return saved;
}

std::string Signed(std::string_view text) {
  auto state = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!state.is_object() || JsonDepth(text) > 200) return std::string(text);
  state.erase("checksum");
  std::array<char, 16> hex{};
  const uint64_t hash = HashText(state.dump(-1, ' ', true));
  state["checksum"] = std::string(hex.data(), std::to_chars(hex.begin(), hex.end(), hash, 16).ptr);
  return state.dump();
}

}  // namespace

/// The rest of the input is states, with separators between them.
bool RunState(std::string_view input) {
  if (input.size() < 2) return false;
  const int plan = static_cast<uint8_t>(input[0]) % kPlans;
  const Rank rank = kRanks[static_cast<uint8_t>(input[1]) % kRanks.size()];
  std::vector<std::string> states;
  for (size_t at = 2, end = 0; at < input.size(); at = end + kSeparator.size()) {
    end = std::min(input.find(kSeparator, at), input.size());
    states.push_back(Signed(input.substr(at, end - at)));
  }
  // A state may truly lie days into an epoch. Catching up with it must then be interruptible.
  const auto cancellation = std::make_shared<Cancellation>();
  const std::jthread alarm([&](const std::stop_token& done) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, done, std::chrono::seconds(2),
                                           [] { return false; });
    cancellation->Cancel();
  });
  const Status status = Continue(plan, states, rank, 3, cancellation).status();
  Expect(status.ok() || status.IsInvalid() || status.IsCancelled(), status.ToString());
  return status.ok();
}

std::vector<std::string> StateSeeds() {
  const auto cancellation = std::make_shared<Cancellation>();
  std::vector<std::string> seeds;
  for (char plan = 0; plan < kPlans; ++plan) {
    std::vector<std::string> states;
    for (const int64_t world : {1, 2, 3, 2}) {
      std::vector<std::string> next;
      std::string joined;
      for (int64_t rank = 0; rank < world; ++rank) {
        const auto saved = Continue(plan, states, {rank, world}, 1, cancellation);
        if (!saved.ok()) continue;  // Not every plan can be sharded.
        next.push_back(*saved);
        joined.append(*saved).append(kSeparator);
      }
      if (next.empty()) break;
      states = std::move(next);
      for (size_t rank = 0; rank < kRanks.size(); ++rank) {
        seeds.push_back(std::string{plan, static_cast<char>(rank)} +
                        (rank % 2 == 0 ? joined : states[0]));
      }
    }
  }
  return seeds;
}

}  // namespace feedrail::internal::fuzz
