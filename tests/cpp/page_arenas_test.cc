#include "feedrail/core/page_arenas.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>
#include <vector>

#include "feedrail/core/random.h"
#include "test.h"

namespace feedrail::internal {

TEST_CASE("pieces of page arenas keep their bytes while their neighbours come and go") {
  PageArenas arenas;
  Random random(1);
  std::vector<PageArenas::Extent> pieces;
  const auto mark_of = [](const PageArenas::Extent& piece) { return 1 + piece.bytes % 200; };
  for (int round = 0; round < 30; ++round) {
    for (int i = 0; i < 20; ++i) {
      const auto bytes =
          static_cast<int64_t>(1 + random.Below(i == 0 ? PageArenas::kLargest : 300'000));
      pieces.push_back({arenas.Take(bytes), bytes});
      REQUIRE(pieces.back().start != nullptr);
      std::memset(pieces.back().start, static_cast<int>(mark_of(pieces.back())), bytes);
    }
    random.Shuffle(pieces);
    const size_t kept = round % 10 == 9 ? 0 : pieces.size() / 2;
    arenas.Return(std::span(pieces).subspan(kept));
    pieces.resize(kept);
    for (const PageArenas::Extent& piece : pieces) {
      const auto* bytes = static_cast<const uint8_t*>(piece.start);
      CHECK(std::count(bytes, bytes + piece.bytes, mark_of(piece)) == piece.bytes);
    }
  }
}

TEST_CASE("threads that take and return pieces at once never lose each other's bytes") {
  PageArenas arenas;
  std::atomic<int> lost = 0;
  const auto churn = [&](uint8_t mark) {
    for (int round = 0; round < 200; ++round) {
      const PageArenas::Extent piece{arenas.Take(PageArenas::kLargest), PageArenas::kLargest};
      volatile auto* bytes = static_cast<uint8_t*>(piece.start);
      bytes[0] = mark;
      std::this_thread::yield();
      if (bytes[0] != mark) ++lost;
      arenas.Return({&piece, 1});
    }
  };
  std::vector<std::thread> threads;
  for (uint8_t mark = 1; mark <= 4; ++mark) threads.emplace_back(churn, mark);
  for (std::thread& thread : threads) thread.join();
  CHECK(lost == 0);
}

}  // namespace feedrail::internal
