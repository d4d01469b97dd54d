// Made-up runs of 10 s on 8 cores, whose speed-ups can be worked out by hand.

#include "feedrail/stats/advice.h"

#include <cmath>

#include "feedrail/stats/model.h"
#include "feedrail/stats/views.h"
#include "test.h"

namespace feedrail::internal {
namespace {

using Kind = OperatorInfo::Kind;

constexpr int64_t kBlocks = 1024;

Nanos Secs(double seconds) { return std::llround(seconds * 1e9); }

Summary Total(int64_t total, int64_t count = kBlocks) {
  return {count, total / count, total / count, total};
}

struct MadeUp : Report {
  explicit MadeUp(double step) {
    threads = cores = 8;
    memory.limit = int64_t{1} << 30;
    iterator = {
        .batches = kBlocks, .total = Secs(10), .user = Secs(step), .blocked = Secs(10 - step)};
    operators.reserve(4);
  }

  /// The loop waits for the operator or stage that was added last.
  OperatorReport& Add(OperatorInfo info, int width, double wall, double computing) {
    for (OperatorReport& op : operators) op.blocked = 0;
    cpu += Secs(computing);
    return operators.emplace_back(OperatorReport{.info = std::move(info),
                                                 .elapsed = iterator.total,
                                                 .wall = Total(Secs(wall)),
                                                 .cpu = Total(Secs(computing)),
                                                 .rows = Total(100 * kBlocks),
                                                 .bytes = Total(kBlocks << 16),
                                                 .concurrency = width,
                                                 .blocked = iterator.blocked});
  }

  OperatorReport& Reader(int64_t splits, double wall, double computing) {
    OperatorReport& op = Add({"read", Kind::kSource, splits}, threads, wall, computing);
    op.storage = Secs(wall - computing) + 1;
    return op;
  }

  OperatorReport& Function(int width, double wall, double computing) {
    Reader(kBlocks, 0, 0);
    return Add({.name = "f", .kind = Kind::kFunction, .runs_user_code = true}, width, wall,
               computing);
  }

  void Slow(Stage stage, int workers, double wall, double computing) {
    Reader(kBlocks, 0, 0).blocked = 0;
    iterator.workers = workers;
    iterator.work(stage) = Total(Secs(wall));
    iterator.cpu(stage) = Secs(computing);
    iterator.blocked_by(stage) = iterator.blocked;
    cpu += Secs(computing);
  }

  void GilIsAlwaysHeld(double delay = 0) {
    gil = {Secs(5), Secs(5), Total(Secs(500 * delay), 500)};
  }

  void Expect(const std::string& name, const std::string& words, double speedup) const {
    const Bottleneck found = FindBottleneck(*this);
    if (found.name != name || found.advice().find(words) == std::string::npos ||
        std::abs(found.speedup / speedup - 1) > 0.08) {
      FAIL(found.name + ": " + found.advice());
    }
  }
};

}  // namespace

TEST_CASE("a function that holds the GIL gains the cores in processes, up to the step's pace") {
  for (const auto& [step, speedup] : {std::pair(0.0, 7.7), std::pair(2.5, 4.0)}) {
    MadeUp run(step);
    run.Function(4, 40, 10);
    run.GilIsAlwaysHeld();
    run.Expect("f", "for f, which holds the GIL. Use compute='processes': about", speedup);
  }
}

TEST_CASE("on one core, processes are not advised") {
  MadeUp run(0);
  run.threads = run.cores = 1;
  run.Function(2, 20, 10);
  run.GilIsAlwaysHeld();
  run.Expect("f", "Halve its cost", 2);
}

TEST_CASE("a class that holds the GIL needs both processes and instances") {
  MadeUp run(2.5);
  run.Function(1, 10, 10).info.is_class = true;
  run.GilIsAlwaysHeld();
  run.Expect("f", "Use compute='processes', concurrency=8", 4);
}

TEST_CASE("a step that queues for the GIL is not taken for a slow consumer") {
  MadeUp run(9.5);
  run.Function(4, 40, 10);
  run.GilIsAlwaysHeld(7.0 / kBlocks);
  run.Expect("f", "about 70% more inside its step", 4);
  run.iterator.shortest_step = Secs(5.0 / kBlocks);
  run.Expect("f", "about 45% more inside its step", 2);
}

TEST_CASE("a step that queues for the GIL many times is told from one that sleeps once") {
  MadeUp run(9.5);
  run.Function(4, 40, 10);
  run.GilIsAlwaysHeld(1.0 / kBlocks);
  run.gil.sleeps = 2 * run.gil.delay.count;
  run.gil.stepped = run.iterator.user / 2;
  run.gil.step_sleeps = kBlocks;
  run.Expect("consumer", "It was kept fed", 1);
  run.gil.step_sleeps = 7 * kBlocks;
  run.Expect("f", "about 70% more inside its step", 4);
}

TEST_CASE("a cheap row function is to be vectorised, and a dear one moved to processes") {
  MadeUp run(1);
  OperatorReport& function = run.Function(4, 40, 10);
  function.info.per_row = true;
  run.GilIsAlwaysHeld();
  run.Expect("f", "Use compute='processes': about", 7.7);
  function.rows = Total(5'000'000);
  run.Expect("f", "2.0 µs a row. Rewrite it", 10);
}

TEST_CASE("a sleeping function is given as much concurrency as the step can use") {
  MadeUp run(2.6);
  run.Function(1, 10, 0.01).info.fixed_concurrency = 1;
  run.Expect("f", "sleeps or waits for I/O. Use concurrency=4 instead of 1", 3.85);
}

TEST_CASE("a function that computes gains from concurrency only while cores are free") {
  MadeUp few(0);
  few.Function(2, 20, 20).info.fixed_concurrency = 2;
  few.Expect("f", "which computes. Use concurrency=8", 4);
  MadeUp all(0);
  all.Function(8, 80, 80).info.fixed_concurrency = 8;
  all.Expect("f", "Every core is busy. Halve its cost", 2);
}

TEST_CASE("a function that waits for cores is not said to sleep") {
  MadeUp run(0);
  run.Function(8, 80, 20).core_wait = Secs(60);
  run.Expect("f", "which computes. It waited for a core 75% of its time", 4);
}

TEST_CASE("a call that fills the cores with a library's threads is not told to run more often") {
  MadeUp run(0);
  run.Function(1, 10, 10.0 * run.cores);
  run.Expect("f", "Every core is busy. Halve its cost", 2);
}

TEST_CASE("tokenize is to be cached, and is given no argument that only functions take") {
  MadeUp run(2);
  run.Function(8, 80, 80).info.name = "tokenize(text)";
  run.Expect("tokenize(text)", "with cache() after tokenize", 5);
  MadeUp job(0);
  job.iterator.is_job = true;
  job.Function(4, 40, 10).info.name = "tokenize(text)";
  job.GilIsAlwaysHeld();
  job.Expect("tokenize(text)", "Halve the text that reaches it", 2);
}

TEST_CASE("each behaviour is told on an idle machine and on a crowded one") {
  struct Case {
    const char* behaviour;
    double computing;
    double core_wait;
    bool gil_is_held;
  };
  for (const Case& each : {Case{"computes", 10, 0, false}, Case{"computes", 1.5, 8.5, false},
                           Case{"computes", 0.2, 9.8, false}, Case{"holds_gil", 10, 0, true},
                           Case{"holds_gil", 1.5, 8, true}, Case{"holds_gil", 0.2, 9.8, true},
                           Case{"sleeps", 0.01, 0, false}, Case{"sleeps", 0.01, 8, false},
                           Case{"waits_for_gil", 0.1, 0, true}}) {
    MadeUp function(0);
    function.Function(1, 10, each.computing).core_wait = Secs(each.core_wait);
    MadeUp hook(0);
    hook.Slow(Stage::kCollate, 1, 10, each.computing);
    hook.iterator.core_wait(Stage::kCollate) = Secs(each.core_wait);
    for (MadeUp* run : {&function, &hook}) {
      if (each.gil_is_held) run->GilIsAlwaysHeld();
      const std::string figures = ToJson(*run);
      if (figures.find(std::string(R"("behaviour":")") + each.behaviour) == std::string::npos) {
        FAIL(std::string(each.behaviour) + " is not in " + figures);
      }
    }
  }
}

TEST_CASE("decoding is sped up by threads, by splits, or else by reading less") {
  MadeUp threads(0);
  threads.threads = 2;
  threads.Reader(100, 20, 20);
  threads.Expect("read", "which is decoding. Use with_options(threads=8) instead of 2", 4);
  MadeUp splits(0);
  splits.Reader(1, 10, 10);
  splits.Expect("read", "only 1 split to read in parallel. Store the data as 32 files", 8);
  MadeUp busy(0);
  busy.Reader(100, 80, 80);
  busy.Expect("read", "select_columns", 2);
}

TEST_CASE("slow storage is told from decoding") {
  MadeUp run(2);
  run.Reader(1000, 600, 4);
  run.Expect("read", "which waits for storage. Read from a fast local disk", 5);
}

TEST_CASE("stalls for want of memory ask for a limit that holds the blocks in flight") {
  MadeUp run(2);
  run.memory.limit = 1 << 17;
  run.Function(2, 10, 0.01).memory_stalls = kBlocks;
  run.Expect("f", "memory_limit='32MiB'", 5);
}

TEST_CASE("without prefetching, collating and stepping take turns") {
  MadeUp run(5);
  run.Slow(Stage::kCollate, 0, 5, 0.1);
  run.iterator.prefetch_is_fixed = true;
  run.Expect("collate", "prefetch_batches=None instead of 0", 2);
}

TEST_CASE("each slow stage of the loader has its own remedy") {
  const auto expect = [](Stage stage, double computing, const char* words, double speedup) {
    MadeUp run(2.5);
    run.Slow(stage, 1, 10, computing);
    run.Expect(kStageNames[static_cast<size_t>(stage)], words, speedup);
  };
  expect(Stage::kBatching, 10, "batch_size=None", 4);
  expect(Stage::kFormat, 10, "batch_format='pyarrow'", 8);
  expect(Stage::kFinalize, 0.1, "into collate_fn", 4);
  MadeUp transfer(0);
  transfer.Slow(Stage::kDataTransfer, 0, 80, 80);
  transfer.Expect("data_transfer", "Halve the bytes", 2);
  transfer.iterator.blocked_by(Stage::kDataTransfer) = Secs(4);
  transfer.iterator.blocked_by(Stage::kOther) = Secs(6);
  transfer.Expect("data_transfer", "Halve the bytes", 2);
}

TEST_CASE("a loader of tensors is advised nothing that it would refuse or does not have") {
  MadeUp format(2.5);
  format.Slow(Stage::kFormat, 1, 10, 10);
  format.iterator.makes_tensors = true;
  CHECK(FindBottleneck(format).advice().find("batch_format") == std::string::npos);
  MadeUp copy(2.5);
  copy.Slow(Stage::kFinalize, 1, 10, 0.1);
  copy.iterator.finalize_only_copies = true;
  copy.Expect("finalize", "the copy to the device", 2);
}

TEST_CASE("a filter's cost for each row is for those that it takes") {
  MadeUp run(2);
  run.Function(1, 10, 10).rows = Total(kBlocks);
  CHECK(Model(run).parts[1].rows == 100 * kBlocks);
}

TEST_CASE("a write's time between blocks is waiting for its files") {
  MadeUp run(9.9);
  run.iterator.is_job = true;
  run.Reader(1, 0.1, 0.1);
  run.Add({"write", Kind::kSink}, 8, 10, 10);
  run.Expect("write", "which is encoding. It writes one file at a time", 7.9);
}

TEST_CASE("a slow start is named as such, unless the loop's own work outweighs it") {
  MadeUp opening(2);
  opening.Reader(100, 1, 1);
  opening.iterator.first_batch = opening.iterator.opening = Secs(7.5);
  opening.Expect("read", "Opening the dataset took 7.50 s", 4);
  MadeUp model(2);
  model.Function(1, 8, 8).info.is_class = true;
  model.iterator.first_batch = Secs(8);
  model.Expect("f", "its workers start once", 5);
  MadeUp fed(8);
  fed.Reader(100, 2, 2);
  fed.iterator.first_batch = Secs(2);
  fed.Expect("consumer", "nearly all of that for its first batch", 1);
}

}  // namespace feedrail::internal
