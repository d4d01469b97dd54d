#include <arrow/json/from_string.h>

#include <algorithm>
#include <numeric>

#include "feedrail/core/random.h"
#include "feedrail/formats/tfrecord/record_reader.h"
#include "tfrecord/records.h"

namespace feedrail::internal::tfrecord {
namespace {

using Payloads = std::vector<std::string>;

std::string Noise(Random& random, size_t size) {
  std::string text(size + 8, 0);
  for (size_t i = 0; i < size; i += 8) Store(reinterpret_cast<uint8_t*>(&text[i]), random.Next());
  text.resize(size);
  return text;
}

Payloads NoisePayloads(Random& random, size_t count, size_t longest) {
  Payloads payloads(count);
  for (std::string& payload : payloads) payload = Noise(random, random.Below(longest));
  return payloads;
}

size_t OffsetOf(const Payloads& payloads, size_t record) {
  size_t offset = 0;
  for (size_t i = 0; i < record; ++i) offset += payloads[i].size() + kFramingBytes;
  return offset;
}

bool NamesRecord(const std::string& message, const Payloads& payloads, size_t record) {
  return message.find("data, record " + std::to_string(record) + " at offset " +
                      std::to_string(OffsetOf(payloads, record)) + ":") != std::string::npos;
}

/// Rows of 1 to 4,000 small integers, which decode to eight times their size.
std::shared_ptr<arrow::RecordBatch> RaggedRows(int64_t rows) {
  Random random(4);
  arrow::Int64Builder ids;
  const auto items = std::make_shared<arrow::Int64Builder>();
  arrow::ListBuilder lists(arrow::default_memory_pool(), items);
  for (int64_t row = 0; row < rows; ++row) {
    Must(ids.Append(row));
    Must(lists.Append());
    Must(items->AppendValues(std::vector<int64_t>(1 + random.Below(4000), row % 100)));
  }
  return arrow::RecordBatch::Make(
      arrow::schema({{"id", arrow::int64()}, {"tokens", arrow::list(arrow::int64())}}), rows,
      {Must(ids.Finish()), Must(lists.Finish())});
}

}  // namespace

TEST_CASE("tfrecord columns come back in the types they were written in") {
  using namespace arrow;
  const std::vector<std::pair<std::shared_ptr<DataType>, std::string>> columns = {
      {null(), "[null, null, null]"},
      {boolean(), "[true, null, false]"},
      {int8(), "[1, -128, null]"},
      {uint64(), "[1, null, 9223372036854775807]"},
      {int64(), "[1, -9223372036854775808, 72057594037927936]"},
      {float16(), "[1, 0.5, null]"},
      {float64(), "[1, null, -0.25]"},
      {timestamp(TimeUnit::MICRO, "UTC"), "[1, null, -5]"},
      {date32(), "[1, 20000, null]"},
      {utf8(), R"(["a", "", null])"},
      {large_utf8(), R"(["a", null, "é"])"},
      {utf8_view(), R"(["a", null, "longer than twelve bytes"])"},
      {fixed_size_binary(2), R"(["ab", null, "cd"])"},
      {dictionary(int8(), utf8()), R"(["a", "a", null])"},
      {large_list(int16()), "[[1], [], null]"},
      {fixed_size_list(binary(), 2), R"([["a", "b"], null, ["", "c"]])"},
      {fixed_size_list(fixed_size_list(float32(), 1), 2), "[[[1], [2]], null, [[3], [4]]]"},
      {list(list(int32())), "[[[1]], [[], null, [2, 3]], null]"},
      {list(fixed_size_list(int64(), 2)), "[[[1, 2]], [null, [3, 4]], []]"},
      {fixed_size_list(list(utf8()), 1), R"([[["a"]], null, [["b", "c"]]])"},
      {list(null()), "[[], [null], null]"}};
  for (const auto& [type, text] : columns) {
    const auto rows = RecordBatch::Make(schema({{"x", type}}), 3,
                                        {Must(arrow::json::ArrayFromJSONString(type, text))});
    for (const auto& part : {rows, rows->Slice(1)}) {
      const TempFolder folder;
      folder.Write("data", Written(*part));
      const auto table = Must(Reading(folder, {.schema = rows->schema()}).Table());
      if (!table->Equals(*Must(Table::FromRecordBatches({part})))) FAIL(table->ToString());
    }
  }
}

TEST_CASE("tfrecord blocks are bounded and agree with counting, resuming and selecting") {
  const auto rows = RaggedRows(1500);
  for (const char* compression : {"", "gzip", "zlib"}) {
    const TempFolder folder;
    folder.Write("data", Written(*rows, compression));
    Reading reading(folder, {});
    Reading ids(folder, {});
    ids.source = ids.source->Serve({.columns = {{"id"}}});
    CHECK(reading.source->info().num_splits == (*compression == 0 ? 3 : 1));
    CHECK(std::abs(reading.source->info().estimated_rows - 1500) < 10);
    CHECK(Must(reading.Table())->Equals(*Must(arrow::Table::FromRecordBatches({rows}))));
    for (int64_t split = 0; split < reading.source->info().num_splits; ++split) {
      const auto blocks = Must(reading.Blocks(split));
      const auto id_blocks = Must(ids.Blocks(split));
      const auto counts = Must(reading.source->CountBlocks(split, reading.context));
      REQUIRE(blocks.size() > 1);
      CHECK(std::reduce(counts.begin(), counts.end()) ==
            blocks.back().first_row + blocks.back().rows->num_rows());
      REQUIRE(id_blocks.size() == blocks.size());
      for (size_t i = 0; i < blocks.size(); ++i) {
        CHECK(id_blocks[i].rows->column(0)->Equals(blocks[i].rows->column(0)));
        const auto& values = *blocks[i].rows->column_data(1)->child_data[0];
        CHECK(values.length * 8 < kBlockBytes * 11 / 10);
        const int64_t inside = blocks[i].rows->num_rows() / 2;
        const auto resumed = Must(reading.Blocks(split, blocks[i].first_row + inside));
        REQUIRE(resumed.size() == blocks.size() - i);
        CHECK(resumed[0].first_row == blocks[i].first_row + inside);
        CHECK(resumed[0].rows->Equals(*blocks[i].rows->Slice(inside)));
      }
      CHECK(Must(reading.Blocks(split, 1'000'000)).empty());
    }
  }
}

TEST_CASE("tfrecord splits hold each record once however the file is cut") {
  Random random(5);
  Payloads payloads = NoisePayloads(random, 300, 3000);
  payloads[7] = Noise(random, 700'000);
  payloads[200] = std::string(300'000, 0);
  payloads.insert(payloads.end(), 40, "");
  const TempFolder folder;
  folder.Write("data", Framed(payloads));
  folder.Write("empty", "");
  for (const int64_t splits : {2, 3, 17, 400}) {
    const Reading reading(folder, {.raw = true}, splits);
    CHECK(reading.source->info().num_splits == splits);
    CHECK(Must(reading.Payloads()) == payloads);
  }
}

TEST_CASE("tfrecord framing inside a payload is not taken for rows") {
  Random random(6);
  for (const size_t inner_records : {20, 4000}) {
    Payloads payloads;
    for (int i = 0; i < 4; ++i) {
      payloads.push_back(Framed(NoisePayloads(random, inner_records, 400)));
      payloads.push_back(payloads.back().substr(100, 2000));
    }
    const TempFolder folder;
    folder.Write("data", Framed(payloads));
    for (const int64_t splits : {0, 5, 61}) {
      CHECK(Must(Reading(folder, {.raw = true}, splits).Payloads()) == payloads);
    }
  }
}

TEST_CASE("tfrecord framing that the sample missed is not taken for rows") {
  Random random(7);
  const Payloads plain = {Noise(random, 300'000), Noise(random, 2'000'000)};
  const Payloads nested = {plain[0], Framed(Payloads(2000, Noise(random, 984)))};
  const TempFolder folder;
  folder.Write("data", Framed(plain));
  const Reading reading(folder, {.raw = true}, 4, true);
  // At the same size and time, it passes for the file that was sampled.
  const auto time = std::filesystem::last_write_time(folder.path() + "/data");
  folder.Write("data", Framed(nested));
  std::filesystem::last_write_time(folder.path() + "/data", time);
  CHECK(Must(reading.Blocks(2)).empty());
  CHECK(Must(reading.Payloads()) == nested);
  CHECK(reading.skipped.empty());
}

TEST_CASE("tfrecord splits far into a file go back only as far as a record can be long") {
  Random random(9);
  Payloads payloads = NoisePayloads(random, 6000, 2000);
  for (size_t i = 500; i < payloads.size(); i += 500) {
    payloads[i] = Framed(NoisePayloads(random, 600, 1000));
  }
  const TempFolder folder;
  folder.Write("data", Framed(payloads));
  const auto files =
      std::make_shared<FileList>(Must(ListFiles(Storage::Local(), {folder.path()}, {})));
  const Cancellation cancellation;
  const Ceiling record_bytes{Ceiling::kRecord, 400'000};
  Payloads found;
  for (int64_t split = 0; split < 60; ++split) {
    const SplitPlan fresh(files, {60}, false);
    const auto io = std::make_shared<IoMeter>();
    const auto reader =
        Must(RecordReader::Open(fresh, split, false, record_bytes, io, cancellation));
    CHECK(io->bytes < 3'000'000);
    for (Record record; Must(reader->Next(record, true));) {
      found.emplace_back(AsText(record.payload()));
    }
  }
  CHECK(found == payloads);
}

TEST_CASE("tfrecord readers that search say so when a payload misleads one of them") {
  const TempFolder folder;
  folder.Write("data", Framed({"first", Framed(Payloads(2000, std::string(984, 'x'))), "last"}));
  const auto files =
      std::make_shared<FileList>(Must(ListFiles(Storage::Local(), {folder.path()}, {})));
  const SplitPlan plan(files, {2}, false);
  const Cancellation cancellation;
  for (const int64_t split : {0, 1}) {
    const auto reader =
        Must(RecordReader::Open(plan, split, true, Limits().record_bytes, nullptr, cancellation));
    Record record;
    Result<bool> more = true;
    while (more.ValueOr(false)) more = reader->Next(record, true);
    CHECK(more.status().IsInvalid() && !IsDataError(more.status()) && reader->found_nesting());
  }
}

TEST_CASE("tfrecord damage is reported once and in its place wherever the splits begin") {
  Random random(8);
  const Payloads payloads = NoisePayloads(random, 40, 40'000);
  const std::string intact = Framed(payloads);
  const TempFolder folder;
  for (size_t record = 0; record < payloads.size(); ++record) {
    const size_t offset = OffsetOf(payloads, record);
    enum Damage : uint8_t { kHeader, kPayload, kCutHeader, kCutPayload };
    for (const Damage damage : {kHeader, kPayload, kCutHeader, kCutPayload}) {
      std::string file = intact;
      if (damage <= kPayload) file[offset + (damage == kHeader ? 5 : kHeaderBytes)] ^= 1;
      if (damage >= kCutHeader) file.resize(offset + (damage == kCutHeader ? 5 : 14));
      folder.Write("data", file);
      const Status failure = Reading(folder, {.raw = true}, 7).Payloads().status();
      REQUIRE(IsDataError(failure) && NamesRecord(failure.message(), payloads, record));

      const Reading skipping(folder, {.raw = true}, 7, true);
      const Payloads kept = Must(skipping.Payloads());
      REQUIRE(skipping.skipped == std::vector{failure.message()});
      const size_t lost = payloads.size() - kept.size();
      Payloads expected = payloads;
      expected.erase(expected.begin() + record, expected.begin() + record + lost);
      CHECK(kept == expected);
      CHECK(damage <= kPayload ? lost == 1 : kept.size() == record);
    }
  }
}

TEST_CASE("tfrecord framing inside a cut record is not taken for rows") {
  const Payloads payloads = {"first", Framed(Payloads(100, "inner"))};
  const std::string file = Framed(payloads);
  const TempFolder folder;
  folder.Write("data", file.substr(0, file.size() - kFooterBytes));
  const Reading reading(folder, {.raw = true}, 3, true);
  CHECK(Must(reading.Payloads()) == Payloads{"first"});
  CHECK(reading.skipped.size() == 1 && NamesRecord(reading.skipped[0], payloads, 1));
}

TEST_CASE("tfrecord bytes lost from a record that spans two splits are plain damage") {
  const Payloads payloads(3, std::string(1000, 'x'));
  const TempFolder folder;
  folder.Write("data", Framed(payloads).erase(1100, 50));
  const Status failure = Reading(folder, {.raw = true}, 2).Payloads().status();
  CHECK(IsDataError(failure) && NamesRecord(failure.message(), payloads, 1));
}

TEST_CASE("tfrecord skips keep their row numbers and are not repeated on resuming") {
  std::string file = Framed(Payloads(10, "four"));
  file[3 * 20 + kHeaderBytes] ^= 1;
  const TempFolder folder;
  folder.Write("data", file);
  const Reading reading(folder, {.raw = true}, 0, true);
  const auto blocks = Must(reading.Blocks(0));
  REQUIRE(blocks.size() == 2);
  CHECK(blocks[0].rows->num_rows() == 3 && blocks[1].first_row == 4);
  CHECK(Must(reading.source->CountBlocks(0, reading.context)) == std::vector<int64_t>{10});
  CHECK(Must(reading.Blocks(0, 4)).size() == 1 && reading.skipped.size() == 1);
}

TEST_CASE("tfrecord opens only a sample of many files and still reads the others rightly") {
  const auto rows = RaggedRows(3);
  const std::string plain = Written(*rows);
  const TempFolder folder;
  for (int i = 1000; i < 2100; ++i) folder.Write(std::to_string(i), plain);
  folder.Write("1001", Written(*rows, "gzip"));
  folder.Write("1002", "this file is not in the sample");
  const Reading reading(folder, {}, 500'000);
  int64_t count = 0;
  for (int64_t split = 0; !reading.source->PathOf(split).ends_with("1002"); ++split) {
    for (const auto& block : Must(reading.Blocks(split))) count += block.rows->num_rows();
  }
  CHECK(count == 6);
  CHECK(IsDataError(reading.Table().status()));
}

}  // namespace feedrail::internal::tfrecord
