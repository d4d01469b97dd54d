#include "../../fuzz/parquet_target.h"
#include "feedrail/core/interleave.h"
#include "test.h"

namespace feedrail::internal::pq {
namespace {

std::vector<uint8_t> RandomBytes(Random& random, size_t size) {
  std::vector<uint8_t> bytes(size);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.Next());
  return bytes;
}

std::vector<uint8_t> Pack(const std::vector<uint32_t>& numbers, int bits) {
  std::vector<uint8_t> bytes((numbers.size() * bits + 7) / 8);
  for (size_t bit = 0; bit < numbers.size() * bits; ++bit) {
    bytes[bit / 8] |= ((numbers[bit / bits] >> (bit % bits)) & 1) << (bit % 8);
  }
  return bytes;
}

}  // namespace

TEST_CASE("parquet fast path gives Arrow's values for any type, encoding and page layout") {
  Random random(3);
  for (int round = 0; round < 600; ++round) {
    REQUIRE(fuzz::Run(fuzz::RandomFile(random, round % 20 == 0 ? 100'000 : 3000, round % 2 == 0)));
  }
}

TEST_CASE("parquet fast path gives Arrow's values or an error for damaged pages") {
  const std::vector<std::string> seeds = fuzz::Seeds();
  Random random(4);
  constexpr int kRounds = 10'000;
  int read = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::string input = fuzz::Pick(random, seeds);
    for (uint64_t edits = 1 + random.Below(3); edits > 0; --edits) {
      char& byte = input[random.Below(input.size())];
      byte =
          static_cast<char>(random.Below(2) == 0 ? random.Next() : byte ^ (1 << random.Below(8)));
    }
    read += fuzz::Run(input) ? 1 : 0;
  }
  CHECK(read > kRounds / 10 && read < kRounds * 9 / 10);
}

TEST_CASE("parquet strings and lists are entered at any row, and measured before decoding") {
  Random random(7);
  int across_pages = 0;
  for (int round = 0; round < 400; ++round) {
    std::string content = fuzz::RandomNestedFile(random, round % 5 == 0 ? 2000 : 200);
    if (round % 3 == 0) content = fuzz::WithRowsAcrossPages(content, random);
    const std::shared_ptr file = arrow::io::BufferReader::FromString(content);
    const auto metadata = *ReadMetadata(file, Limits());
    const auto group = metadata->RowGroup(0);
    const fuzz::Entered entered = fuzz::EnterWithBoth(content, random, true);
    REQUIRE(entered.by_arrow && (entered.by_us || !HasUsualEncodings(*group->ColumnChunk(0))));
    PageTable table;
    REQUIRE(WalkPages(*LocateChunk(file, *metadata, *group, 0), false, Cancellation(), table).ok());
    across_pages += entered.by_us && std::ranges::any_of(table, &PageStart::continues) ? 1 : 0;
  }
  CHECK(across_pages > 20);
}

TEST_CASE("snappy data of every form decodes as in Arrow, and fails as there when damaged") {
  Random random(8);
  int sound = 0;
  for (int round = 0; round < 600; ++round) {
    std::string input = fuzz::RandomSnappy(random, round % 30 == 0 ? 200'000 : 8000);
    REQUIRE(fuzz::TryAsSnappy(input));
    CHECK(!fuzz::TryAsSnappy(input + '\0'));
    CHECK(!fuzz::TryAsSnappy(input.substr(0, random.Below(input.size()))));
    input[random.Below(input.size())] = static_cast<char>(random.Below(2) * random.Next());
    sound += fuzz::TryAsSnappy(input) ? 1 : 0;
  }
  CHECK(sound > 60 && sound < 540);
}

TEST_CASE("snappy data is not believed about a size that its bytes cannot give") {
  CHECK(SnappySize(std::vector<uint8_t>{64, 0, 0, 0}) == 64);
  CHECK(!SnappySize(std::vector<uint8_t>{65, 0, 0, 0}));
  CHECK(!SnappySize(std::vector<uint8_t>{0xFF, 0xFF, 0xFF, 0xFF, 0x07, 0, 0}));
}

TEST_CASE("parquet annotations are understood, and not taken for others when cut short") {
  for (const std::string& seed : fuzz::AnnotationSeeds()) CHECK(fuzz::Run(seed));
  const std::string pickle = fuzz::AnnotationSeeds()[3];
  CHECK(IntegersInPickle(pickle) == std::vector<int64_t>({2, 1}));
  for (size_t size = 0; size < pickle.size(); ++size) {
    CHECK(!IntegersInPickle(pickle.substr(0, size)));
  }
}

TEST_CASE("parquet kernels look up indices of every width and refuse one out of range") {
  Random random(5);
  for (const Kernels* kernels : {&PortableKernels(), &FastestKernels()}) {
    for (int bits = 1; bits <= 32; ++bits) {
      for (const int width : {3, 4, 8}) {
        const uint32_t size = (uint32_t{1} << std::min(bits, 14)) - 1;
        const std::vector<uint8_t> values = RandomBytes(random, size_t{size} * width);
        std::vector<uint32_t> indices(200);
        for (size_t i = 0; i < indices.size(); ++i) {
          indices[i] = (i > 100 ? i : random.Next()) % size;
        }
        const auto first = static_cast<int64_t>(random.Below(20));
        std::vector<uint8_t> expected;
        for (size_t i = first; i < indices.size(); ++i) {
          expected.insert(expected.end(), &values[size_t{indices[i]} * width],
                          &values[size_t{indices[i]} * width] + width);
        }
        std::vector<uint8_t> found(expected.size());
        const auto look_up = [&] {
          return kernels->look_up({Pack(indices, bits), bits, first, 200 - first},
                                  {values.data(), size, width}, found.data());
        };
        CHECK(look_up() && found == expected);
        indices[20 + random.Below(180)] = bits > 14 ? uint32_t{1} << (bits - 1) : size;
        CHECK(!look_up());
      }
    }
  }
}

TEST_CASE("columns are interleaved into rows at any shape") {
  Random random(6);
  for (int round = 0; round < 300; ++round) {
    const int width = fuzz::Pick<int>(random, {1, 2, 4, 4, 4, 8});
    const auto rows = static_cast<int64_t>(random.Below(700));
    std::vector<std::vector<uint8_t>> columns(1 + random.Below(45));
    std::vector<const uint8_t*> starts;
    for (auto& column : columns) {
      column = RandomBytes(random, rows * width);
      starts.push_back(column.data());
    }
    std::vector<uint8_t> expected;
    for (int64_t at = 0; at < rows * width; at += width) {
      for (const uint8_t* start : starts) {
        expected.insert(expected.end(), start + at, start + at + width);
      }
    }
    for (const auto interleave : {Interleave, InterleavePortable}) {
      std::vector<uint8_t> found(expected.size());
      interleave(starts, width, rows, found.data());
      CHECK(found == expected);
    }
  }
}

}  // namespace feedrail::internal::pq
