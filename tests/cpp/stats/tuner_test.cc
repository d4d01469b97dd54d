#include <functional>

#include "feedrail/exec/runtime/concurrency_tuner.h"
#include "test.h"

namespace feedrail::internal {
namespace {

constexpr Nanos kCall = 20 * kMillisecond;

/// The widths after each of `calls` calls of a function whose work depends on the width.
std::vector<int> Widths(int cores, int calls, bool saturated,
                        const std::function<BlockWork(int width)>& function) {
  ConcurrencyTuner tuner(cores);
  std::vector<int> widths;
  while (std::ssize(widths) < calls) {
    BlockWork work = function(tuner.width());
    work.rows = 100;
    widths.push_back(tuner.Observe(work, saturated));
  }
  return widths;
}

BlockWork Sleeps(int /*width*/) { return {.wall = kCall, .cpu = kCall / 200}; }

}  // namespace

TEST_CASE("a sleeping function has 32 threads within a dozen calls, and then the most") {
  const std::vector<int> widths = Widths(2, 60, true, Sleeps);
  CHECK(widths[11] == 32);
  CHECK(widths.back() == ConcurrencyTuner::kMostThreads);
}

TEST_CASE("a function that keeps nobody waiting gets no more threads") {
  CHECK(Widths(2, 60, false, Sleeps).back() == 2);
}

TEST_CASE("a function that computes gets a thread for each core") {
  const auto computes = [](int /*width*/) { return BlockWork{.wall = kCall, .cpu = kCall}; };
  CHECK(Widths(16, 200, true, computes).back() == 16);
}

TEST_CASE("waiting for a core on a crowded machine is not taken for sleep") {
  const auto crowded = [](int /*width*/) {
    return BlockWork{.wall = 4 * kCall, .cpu = kCall, .core_wait = 3 * kCall};
  };
  CHECK(Widths(2, 60, true, crowded).back() == 2);
}

TEST_CASE("calls that queue for a library's busy threads get no more of their own") {
  const auto of_many_streams = [](int /*width*/) {
    return BlockWork{.wall = 64 * kCall, .cpu = kCall, .core_wait = 62 * kCall};
  };
  CHECK(std::ranges::max(Widths(2, 60, true, of_many_streams)) == 2);
}

TEST_CASE("threads that only queue for a lock are taken back, and tried ever more rarely") {
  const auto locked = [](int width) { return BlockWork{.wall = width * kCall, .cpu = kCall}; };
  const std::vector<int> widths = Widths(16, 2000, true, locked);
  CHECK(std::ranges::max(widths) == 8);
  CHECK(std::ranges::count(widths, 8) < 60);
}

}  // namespace feedrail::internal
