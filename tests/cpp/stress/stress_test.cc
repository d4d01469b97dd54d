// Runs random pipelines side by side, and disturbs them from other threads. It is at its best under
// the sanitizers. FEEDRAIL_STRESS_SECONDS makes it go on, and FEEDRAIL_STRESS_SEED is the first
// seed.

#include <unistd.h>

#include <array>
#include <cinttypes>
#include <future>

#include "feedrail/jobs/materialize.h"
#include "feedrail/jobs/write.h"
#include "feedrail/loader/loader.h"
#include "feedrail/stats/views.h"
#include "stress/random_plan.h"

namespace feedrail::internal::stress {
namespace {

constexpr int kPipelinesAtOnce = 4;
constexpr int64_t kFewestScenarios = 32;
constexpr unsigned kHungAfterSeconds = 300;

std::shared_ptr<Cancellation> NewCancellation() { return std::make_shared<Cancellation>(); }

Ids SortedIds(Ids ids) {
  std::ranges::sort(ids);
  return ids;
}

/// Reads a run's statistics, again and again, for as long as it lives.
std::jthread Watch(std::shared_ptr<StatsSlot> slot) {
  return std::jthread([slot = std::move(slot)](const std::stop_token& stop) {
    for (int look = 0; !stop.stop_requested(); ++look) {
      if (const auto stats = slot->Get()) {
        const Report report = stats->Snapshot();
        if (look == 4) CHECK(!ToText(report).empty() && !ToJson(report).empty());
        if (look == 3) std::ignore = stats->Events();
      }
      Pause(500 << std::min(look, 7));
    }
  });
}

/// A pass, as a training loop goes through it.
class TrainingLoop {
 public:
  TrainingLoop(const Plan& plan, const LoaderOptions& options, Rank rank = {},
               const std::string& state = "")
      : loader_(Must(Loader::Make(plan, options))), rank_(rank) {
    if (!state.empty()) Must(loader_->Load({state}, rank, Cancellation()));
    Hooks hooks{.format = [](const BatchRows& rows) -> Result<Item> {
      return Item(rows.block->Slice(rows.offset, rows.rows));
    }};
    const auto pass_on = [](const Item& item, uint64_t) -> Result<Item> { return item; };
    if (options.epoch % 3 == 0) hooks.is_trivial = [](const arrow::Schema&) { return true; };
    if (options.epoch % 3 == 1) hooks.collate = hooks.finalize = pass_on;
    pass_ = Must(loader_->Start(rank, std::move(hooks), NewCancellation())).pass;
    const auto slot = std::make_shared<StatsSlot>();
    slot->Set(pass_->stats());
    watcher_ = Watch(slot);
  }
  ~TrainingLoop() { pass_->Close(); }
  TrainingLoop(const TrainingLoop&) = delete;
  TrainingLoop& operator=(const TrainingLoop&) = delete;

  /// Takes batches until the end, a failure, or so many rows.
  Status Consume(size_t rows = SIZE_MAX) {
    while (ids_.size() < rows) {
      while (!pass_->Await(kSecond)) continue;
      ARROW_ASSIGN_OR_RAISE(const auto batch, pass_->Take());
      if (!batch) break;
      AppendIds(*std::static_pointer_cast<arrow::RecordBatch>(batch->item), ids_);
    }
    return {};
  }

  const Ids& ids() const { return ids_; }
  Pass& pass() { return *pass_; }
  Result<std::string> Save() { return loader_->Save(rank_, 0, NewCancellation()); }

 private:
  std::shared_ptr<Loader> loader_;
  Rank rank_;
  std::shared_ptr<Pass> pass_;
  std::jthread watcher_;
  Ids ids_;
};

Ids ReadEpoch(const Plan& plan, const LoaderOptions& options, Rank rank = {},
              const std::string& state = "") {
  TrainingLoop loop(plan, options, rank, state);
  Must(loop.Consume());
  return loop.ids();
}

class Scenario {
 public:
  Scenario(const Corpus& corpus, int64_t seed)
      : draw_(corpus, seed),
        drawn_(draw_.Draw()),
        options_{.batch_size = draw_.OneOf<std::optional<int64_t>>({std::nullopt, 17, 100, 1000}),
                 .prefetch_batches = draw_.OneOf<std::optional<int>>({std::nullopt, 0, 1, 6}),
                 .epoch = draw_.Below(6)} {}

  void ReadsEveryRow() {
    options_.preserve_order = draw_.OneIn(2);
    REQUIRE(SortedIds(ReadEpoch(drawn_.plan, options_)) == drawn_.ids);
  }

  void RanksShareTheRows() {
    const int64_t world = 2 + draw_.Below(2);
    const Plan plan = Must(drawn_.plan.Then(kShardStep, Sharding{.remainder = Remainder::kKeep}));
    std::vector<std::future<Ids>> ranks(world);
    for (int64_t rank = 0; rank < world; ++rank) {
      ranks[rank] =
          std::async(std::launch::async, ReadEpoch, plan, options_, Rank{rank, world}, "");
    }
    Ids ids;
    for (auto& rank : ranks) std::ranges::copy(rank.get(), std::back_inserter(ids));
    REQUIRE(SortedIds(ids) == drawn_.ids);
  }

  void ResumesExactly() {
    auto uninterrupted =
        std::async(std::launch::async, ReadEpoch, drawn_.plan, options_, Rank{}, "");
    TrainingLoop first(drawn_.plan, options_);
    Must(first.Consume(draw_.Below(drawn_.ids.size())));
    const std::string state = Must(first.Save());
    Ids ids = first.ids();
    if (ids.size() < drawn_.ids.size()) {
      std::ranges::copy(ReadEpoch(drawn_.plan, options_, {}, state), std::back_inserter(ids));
    }
    REQUIRE(ids == uninterrupted.get() && SortedIds(ids) == drawn_.ids);
  }

  void IsClosedByAnotherThread() {
    TrainingLoop loop(drawn_.plan, options_);
    if (draw_.OneIn(2)) Must(loop.Consume(draw_.Below(drawn_.ids.size())));
    const std::jthread closer([&loop, pause = DrawPause(), saves = draw_.OneIn(2)] {
      Pause(pause);
      if (saves) CHECK(loop.Save().ok());
      loop.pass().Close();
    });
    const Status status = loop.Consume();
    if (!status.IsCancelled()) Must(status);
    const Ids ids = SortedIds(loop.ids());
    REQUIRE(status.ok() ? ids == drawn_.ids : std::ranges::includes(drawn_.ids, ids));
  }

  void ReportsAFailingFunction() {
    const int64_t failing = drawn_.ids[draw_.Below(drawn_.ids.size())];
    TrainingLoop loop(draw_.WithFunction(drawn_.plan, failing), options_);
    REQUIRE(loop.Consume().message().find(SlowCopy::kComplaint) != std::string::npos);
    REQUIRE(std::ranges::count(loop.ids(), failing) == 0);
  }

  void WritesAllOrNothing() {
    const TempFolder folder;
    const std::vector<WritableFormat> formats = WritableFormats();
    const WritableFormat& format = formats[draw_.Below(formats.size())];
    const int64_t failing = draw_.OneIn(4) ? drawn_.ids[draw_.Below(drawn_.ids.size())] : -1;
    const StoragePtr storage = draw_.DrawStorage();
    const WriteOptions options{.max_rows_per_file = draw_.OneOf<std::optional<int64_t>>({{}, 100})};
    const Status status = Disturbed(draw_.WithFunction(drawn_.plan, failing), [&](const Job& job) {
      return Write(job, format.sink, storage, folder.path(), options);
    });
    if (status.ok()) {
      const Plan written = draw_.Read({folder.path(), format.open});
      REQUIRE(failing < 0 && SortedIds(ReadEpoch(written, options_)) == drawn_.ids);
      return;
    }
    if (!status.IsCancelled() && failing < 0) Must(status);
    REQUIRE(std::filesystem::is_empty(folder.path()));
  }

  void Materializes() {
    const Result<SourceOptions> kept = Disturbed(drawn_.plan, Materialize);
    if (kept.status().IsCancelled()) return;
    const Plan read = Must(Plan::Make(kSourceStep, Must(kept)));
    const Plan plan = Must(read.Then(kOptionsStep, drawn_.plan.scope().options));
    REQUIRE(SortedIds(ReadEpoch(plan, options_)) == drawn_.ids);
  }

  void Counts() {
    const Result<int64_t> count = Disturbed(drawn_.plan, CountRows);
    if (!count.status().IsCancelled()) REQUIRE(Must(count) == std::ssize(drawn_.ids));
  }

 private:
  /// Up to half a second, and as often short as long, to suit builds of any speed.
  uint64_t DrawPause() { return draw_.Below(uint64_t{1} << (9 + draw_.Below(11))); }

  /// Runs a job that another thread watches, and may cancel.
  template <typename Work>
  std::invoke_result_t<Work, const Job&> Disturbed(const Plan& plan, const Work& work) {
    const Job job{plan, {}, std::make_shared<StatsSlot>(), NewCancellation()};
    const std::jthread watcher = Watch(job.stats);
    const std::jthread canceller([&job, pause = DrawPause(), cancels = draw_.OneIn(2)] {
      if (!cancels) return;
      Pause(pause);
      job.cancellation->Cancel();
    });
    return work(job);
  }

  PlanDrawer draw_;
  Drawn drawn_;
  LoaderOptions options_;
};

constexpr std::array kScenarios = {&Scenario::ReadsEveryRow,
                                   &Scenario::RanksShareTheRows,
                                   &Scenario::ResumesExactly,
                                   &Scenario::IsClosedByAnotherThread,
                                   &Scenario::ReportsAFailingFunction,
                                   &Scenario::WritesAllOrNothing,
                                   &Scenario::Materializes,
                                   &Scenario::Counts};

int64_t NumberFromEnvironment(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : 0;
}

TEST_CASE("stress: concurrent pipelines give their rows, or the failure that was caused") {
  const Corpus corpus;
  const int64_t first_seed = NumberFromEnvironment("FEEDRAIL_STRESS_SEED");
  const Nanos end = Now() + NumberFromEnvironment("FEEDRAIL_STRESS_SECONDS") * kSecond;
  std::atomic<int64_t> started = 0;
  std::vector<std::jthread> threads(kPipelinesAtOnce);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      while (started.load(std::memory_order_relaxed) < kFewestScenarios || Now() < end) {
        const int64_t seed = first_seed + started.fetch_add(1, std::memory_order_relaxed);
        alarm(kHungAfterSeconds);
        try {
          (Scenario(corpus, seed).*kScenarios[seed % kScenarios.size()])();
        } catch (const std::exception& error) {
          test::Fail(__FILE__, __LINE__, "seed " + std::to_string(seed) + ": " + error.what(),
                     false);
        }
      }
    });
  }
  threads.clear();
  alarm(0);
  std::printf("stress: %" PRId64 " scenarios from seed %" PRId64 "\n", started.load(), first_seed);
}

}  // namespace
}  // namespace feedrail::internal::stress
