// libFuzzer's entry points. FEEDRAIL_FUZZ_TARGET names the target, and FEEDRAIL_FUZZ_CORPUS the
// folder for those seeds that are made here and not by seeds.py.

#include <array>
#include <fstream>

#include "parquet_target.h"
#include "targets.h"
#include "tfrecord_target.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace feedrail::internal::fuzz {
namespace {

struct Target {
  std::string_view name;
  bool (*run)(std::string_view);
  std::vector<std::string> (*seeds)() = nullptr;
  bool has_numbers = false;  ///< In text, where changing bytes seldom makes extreme ones.
  bool keeps_head = false;   ///< Only what follows the separator is mutated.
};

/// Either the framing is the input's, or it is added around the input's payloads.
template <bool kOfPayloads>
bool RunTFRecord(std::string_view input) {
  const bool of_payloads = !input.empty() && (input[0] & tfrecord::fuzz::kAddFraming) != 0;
  return of_payloads == kOfPayloads && tfrecord::fuzz::Run(input);
}

constexpr std::array<Target, 15> kTargets = {{
    {"tfrecord", RunTFRecord<false>, tfrecord::fuzz::Seeds},
    {"example", RunTFRecord<true>, tfrecord::fuzz::Seeds},
    {"parquet", pq::fuzz::Run, pq::fuzz::Seeds},
    {.name = "zarr_metadata", .run = RunZarr, .has_numbers = true},
    {.name = "zarr_shards", .run = RunZarr, .keeps_head = true},
    {.name = "tar", .run = RunTar},
    {.name = "npy", .run = RunNumPy, .has_numbers = true},
    {.name = "npz", .run = RunNumPy},
    {.name = "tokens", .run = RunTokens},
    {.name = "arrow", .run = RunArrow},
    {.name = "text", .run = RunText, .has_numbers = true},
    {.name = "index", .run = RunIndex, .seeds = IndexSeeds},
    {.name = "row_file", .run = RunRowFile, .seeds = RowFileSeeds},
    {.name = "state", .run = RunState, .seeds = StateSeeds, .has_numbers = true},
    {.name = "storage", .run = RunStorage, .seeds = StorageSeeds, .has_numbers = true},
}};

const Target& Chosen() {
  static const Target* const target = [] {
    const char* name = std::getenv("FEEDRAIL_FUZZ_TARGET");
    return std::ranges::find(kTargets, std::string_view(name ? name : ""), &Target::name);
  }();
  Expect(target != kTargets.end(), "FEEDRAIL_FUZZ_TARGET names no target");
  return *target;
}

/// Replaces a run of digits by a small number, or by one next to a power of two.
void ChangeNumber(std::string& text, Random& random) {
  constexpr std::string_view kDigits = "-0123456789";
  const size_t begin = text.find_first_of(kDigits, 1 + random.Below(text.size()));
  if (begin == std::string::npos) return;
  const uint64_t base = random.Below(2) == 0 ? random.Below(8) : uint64_t{1} << random.Below(64);
  text.replace(begin, text.find_first_not_of(kDigits, begin) - begin,
               std::to_string(static_cast<int64_t>(base - random.Below(2))));
}

size_t Mutate(uint8_t* data, size_t size, size_t most, Random random) {
  std::string text(reinterpret_cast<const char*>(data), size);
  if (Chosen().has_numbers && size > 0 && random.Below(2) == 0) {
    ChangeNumber(text, random);
    return text.copy(reinterpret_cast<char*>(data), most);
  }
  const size_t found = Chosen().keeps_head ? text.find(kSeparator) : std::string::npos;
  const size_t head = found == std::string::npos ? 0 : found + kSeparator.size();
  return head >= size ? LLVMFuzzerMutate(data, size, most)
                      : head + LLVMFuzzerMutate(data + head, size - head, most - head);
}

}  // namespace
}  // namespace feedrail::internal::fuzz

namespace fuzz = feedrail::internal::fuzz;

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* folder = std::getenv("FEEDRAIL_FUZZ_CORPUS");
  if (folder == nullptr || fuzz::Chosen().seeds == nullptr) return 0;
  for (int number = 0; const std::string& seed : fuzz::Chosen().seeds()) {
    std::ofstream(folder + ("/seed-" + std::to_string(number++)), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  return fuzz::Mutate(data, size, most, feedrail::internal::Random(seed));
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::Chosen().run({reinterpret_cast<const char*>(data), size});
  return 0;
}
