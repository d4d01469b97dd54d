#include "../../fuzz/tfrecord_target.h"
#include "feedrail/core/random.h"
#include "test.h"

namespace feedrail::internal::tfrecord {
namespace {

void MutatePayload(std::string& input, const std::string& other, Random& random) {
  const size_t at = random.Below(input.size());
  switch (random.Below(6)) {
    case 0:
      input[at] = static_cast<char>(input[at] ^ (1 << random.Below(8)));
      break;
    case 1:
      input[at] = static_cast<char>(random.Next());
      break;
    case 2:
      input[at] = static_cast<char>(input[at] + random.Below(5) - 2);
      break;
    case 3:
      input.erase(at + 1, random.Below(40));
      break;
    case 4:
      input.insert(at + 1, other, random.Below(other.size()), random.Below(40));
      break;
    default:
      input.resize(at + 1);
  }
}

}  // namespace

TEST_CASE("tfrecord mutated files give valid rows or a data error") {
  const std::vector<std::string> seeds = fuzz::Seeds();
  for (const std::string& seed : seeds) REQUIRE(fuzz::Run(seed));
  Random random(9);
  constexpr int kRounds = 10'000;
  int with_rows = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::string input = seeds[random.Below(seeds.size())];
    for (uint64_t edits = 1 + random.Below(3); edits > 0; --edits) {
      MutatePayload(input, seeds[random.Below(seeds.size())], random);
    }
    with_rows += fuzz::Run(input) ? 1 : 0;
  }
  CHECK(with_rows > kRounds / 10 && with_rows < kRounds * 9 / 10);
}

}  // namespace feedrail::internal::tfrecord
