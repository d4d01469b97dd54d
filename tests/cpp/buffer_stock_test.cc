#include "feedrail/core/buffer_stock.h"

#include <vector>

#include "feedrail/core/random.h"
#include "test.h"

namespace feedrail::internal {

TEST_CASE("a stock gives the buffers that a search through all of them would") {
  struct Kept {
    void* start;
    int64_t capacity;
  };
  constexpr int kRounds = 5000;
  std::vector<char> addresses(kRounds);
  std::vector<Kept> kept;  // The oldest first.
  BufferStock stock;
  Random random(1);
  const auto remove = [&](auto at) {
    void* start = at == kept.end() ? nullptr : at->start;
    if (start != nullptr) kept.erase(at);
    return start;
  };
  for (char& address : addresses) {
    const auto capacity = static_cast<int64_t>((8 + random.Below(8)) << (11 + random.Below(4)));
    if (const auto choice = random.Below(8); choice < 4) {
      stock.Add(&address, capacity);
      kept.push_back({&address, capacity});
    } else if (choice == 4) {
      CHECK(stock.TakeOldest() == remove(kept.begin()));
    } else {
      const int64_t most = capacity + capacity / 4;
      auto best = kept.end();
      for (auto at = kept.begin(); at != kept.end(); ++at) {
        const int64_t bound = best == kept.end() ? most : best->capacity;
        if (capacity <= at->capacity && at->capacity <= bound) best = at;
      }
      CHECK(stock.TakeNewest(capacity, most) == remove(best));
    }
    int64_t bytes = 0;
    for (const Kept& each : kept) bytes += each.capacity;
    CHECK(stock.bytes() == bytes);
  }
}

}  // namespace feedrail::internal
