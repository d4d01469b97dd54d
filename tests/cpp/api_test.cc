// The public API, used as an outside program would.

#include <arrow/array.h>
#include <arrow/builder.h>
#include <arrow/filesystem/mockfs.h>
#include <arrow/scalar.h>
#include <arrow/table.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "feedrail/feedrail.h"
#include "support.h"

namespace feedrail {
namespace {

namespace cp = arrow::compute;
using arrow::Result;
using arrow::Status;
using internal::Must;
using internal::TempFolder;
using Batch = std::shared_ptr<arrow::RecordBatch>;
using Numbers = std::vector<int64_t>;
using ColumnNames = std::vector<std::string>;

Numbers Counting(int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Numbers Sorted(Numbers numbers) {
  std::ranges::sort(numbers);
  return numbers;
}

void Append(const arrow::Array& values, Numbers& numbers) {
  REQUIRE(values.type_id() == arrow::Type::INT64);
  for (const auto value : static_cast<const arrow::Int64Array&>(values)) {
    numbers.push_back(value.value_or(-1));
  }
}

Numbers ColumnValues(const Dataset& dataset, const std::string& name = "id") {
  const auto column = Must(dataset.ToArrow())->GetColumnByName(name);
  REQUIRE(column != nullptr);
  Numbers numbers;
  for (const auto& chunk : column->chunks()) Append(*chunk, numbers);
  return numbers;
}

Numbers Epoch(Loader& loader) {
  Numbers numbers;
  for (const Result<Batch>& batch : loader) Append(*Must(batch)->column(0), numbers);
  return numbers;
}

bool Says(const Status& status, const std::string& part) {
  return status.message().find(part) != std::string::npos;
}

Result<Batch> Unchanged(const Batch& batch) { return batch; }

TEST_CASE("api: expressions and column operators apply in order") {
  const Dataset dataset = Range(10)
                              .Filter(cp::greater(cp::field_ref("id"), cp::literal(6)))
                              .WithColumn("a", cp::call("negate", {cp::field_ref("id")}))
                              .WithColumn("b", cp::literal(1))
                              .WithColumn("c", cp::literal(2))
                              .RenameColumns({{"a", "minus"}})
                              .Cast({{"b", arrow::int64()}});
  CHECK(ColumnValues(dataset, "minus") == Numbers{-7, -8, -9});
  CHECK(ColumnValues(dataset.SelectColumns({"b"}), "b") == Numbers{1, 1, 1});
  const Dataset stacked = dataset.DropColumns({"id"}).StackColumns({"b", "c"}, "both");
  CHECK(Must(stacked.Schema())->field_names() == ColumnNames{"minus", "both"});
  CHECK(Must(dataset.Count()) == 3);
  CHECK(Must(dataset.Explain()).find("range") != std::string::npos);
}

TEST_CASE("api: streams are limited, repeated, joined, mixed and split") {
  CHECK(ColumnValues(Range(2).Repeat().Limit(5)) == Numbers{0, 1, 0, 1, 0});
  CHECK(ColumnValues(Union({Range(2), Range(1).Repeat(2)})) == Numbers{0, 1, 0, 0});
  CHECK(Sorted(ColumnValues(Mix({Range(2), Range(3), Range(9)}, {1, 1, 0}))) ==
        Numbers{0, 0, 1, 1, 2});
  const auto [train, test] = Range(1000).TrainTestSplit(0.1);
  CHECK(Sorted(ColumnValues(Union({train, test}))) == Counting(1000));
  CHECK(Must(test.Count()) > 50 && Must(test.Count()) < 150);
  CHECK(Says(Range(2).Repeat().ToArrow().status(), "for ever"));
  CHECK(Must(Range(2).Limit(0).ToArrow())->ColumnNames() == ColumnNames{"id"});
}

TEST_CASE("api: shards divide the rows as their remainder says") {
  const auto both = [](const ShardOptions& options) {
    Numbers rows = ColumnValues(Range(7).Shard(0, 2, options));
    for (const int64_t row : ColumnValues(Range(7).Shard(1, 2, options))) rows.push_back(row);
    return Sorted(rows);
  };
  CHECK(both({}).size() == 6);
  CHECK(both({.remainder = Remainder::kPad}).size() == 8);
  CHECK(both({.remainder = Remainder::kKeep}) == Counting(7));
  CHECK(both({.rows_per_rank = 5}).size() == 10);
}

TEST_CASE("api: the first bad argument travels down the chain") {
  const Dataset bad = Union({Range(1), Range(5).Limit(-1).Repeat(-1)}).Shuffle();
  for (const Status& status : {bad.status(), bad.Count().status(), bad.Schema().status(),
                               bad.IterBatches().status(), bad.WriteCsv("unused")}) {
    CHECK(status.IsInvalid() && Says(status, "limit"));
  }
}

TEST_CASE("api: bad arguments are refused by name") {
  const Dataset ok = Range(1);
  const std::vector<std::pair<Dataset, std::string>> cases = {
      {Range(-1), "n must be at least 0"},
      {Range(1, {.override_num_blocks = 0}), "override_num_blocks"},
      {FromArrow(nullptr), "table"},
      {Union({}), "union"},
      {Mix({ok}, {}), "weight"},
      {ReadParquet(""), "no path"},
      {ReadParquet("s3://bucket/key"), "filesystem"},
      {ReadTFRecords("a", {.read = {.max_errors = -1}}), "max_errors"},
      {ReadCsv("a", {.delimiter = '"'}), "delimiter"},
      {ReadCsv("a", {.skip_rows = -1}), "skip_rows"},
      {ReadText("a", {.encoding = "nonsense"}), "nonsense"},
      {ok.MapBatches(BatchFunction()), "function"},
      {ok.MapBatches(Unchanged, {.batch_size = 0}), "batch_size"},
      {ok.MapBatches(Unchanged, {.concurrency = 0}), "concurrency"},
      {ok.Filter({}), "expression"},
      {ok.WithColumn("a", {}), "expression"},
      {ok.Cast({{"id", nullptr}}), "cast"},
      {ok.FillNull(nullptr), "fill_null"},
      {ok.StackColumns({"id"}, "a", nullptr), "stack_columns"},
      {ok.Shuffle({.window = 2, .by_chunk = true}), "by_chunk"},
      {ok.Shard(2, 2), "rank"},
      {ok.WithOptions({.threads = 0}), "threads"}};
  for (const auto& [dataset, name] : cases) {
    if (!Says(dataset.status(), name)) FAIL(name + ": " + dataset.status().ToString());
  }
  CHECK(Says(ok.IterBatches({.batch_size = 0}).status(), "batch_size"));
  const TempFolder folder;
  CHECK(Says(ok.WriteParquet(folder.path(), {.compression = "nonsense"}), "nonsense"));
  CHECK(Says(ok.WriteTFRecords(folder.path(), {.compression = "nonsense"}), "nonsense"));
  CHECK(Says(ok.WriteCsv(folder.path(), {.compression = "nonsense"}), "nonsense"));
  CHECK(Says(ok.WriteJson(folder.path(), {.compression = "nonsense"}), "nonsense"));
}

TEST_CASE("api: each pass is the next epoch, in another order") {
  const Dataset dataset = Range(1000).Shuffle({.seed = 3});
  Loader loader = Must(dataset.IterBatches({.batch_size = 64}));
  CHECK(Must(loader.Length()) == 16);
  const Numbers first = Epoch(loader);
  const Numbers second = Epoch(loader);
  CHECK(first != second && Sorted(first) == Counting(1000) && Sorted(second) == Counting(1000));
  Must(loader.Next());
  Must(loader.SetEpoch(0));
  CHECK(Epoch(loader) == first);
  loader = Must(dataset.IterBatches({.batch_size = 64, .drop_last = true, .epoch = 1}));
  CHECK(Epoch(loader) == Numbers(second.begin(), second.begin() + 960));
  CHECK(ColumnValues(Range(1000).Shuffle().WithOptions({.seed = 3})) == first);
}

TEST_CASE("api: large batches that span blocks come in order, and may be left unread") {
  const Dataset dataset = Range(600'000, {.override_num_blocks = 17}).WithOptions({.threads = 8});
  Loader loader = Must(dataset.IterBatches({.batch_size = 40'000}));
  CHECK(Epoch(loader) == Counting(600'000));
  Must(loader.Next());
}

TEST_CASE("api: Next gives null once between epochs") {
  Loader loader = Must(Range(3).IterBatches({.batch_size = 2}));
  for (const int64_t rows : {2, 1, 0, 2, 1, 0}) {
    const Batch batch = Must(loader.Next());
    CHECK((batch ? batch->num_rows() : 0) == rows);
  }
}

TEST_CASE("api: a state from after any batch resumes with the very next") {
  const Dataset dataset = Range(100, {.override_num_blocks = 7}).MapBatches(Unchanged).Shuffle();
  Loader whole = Must(dataset.IterBatches({.batch_size = 25}));
  std::vector<std::string> states;
  std::vector<Batch> batches;
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const Result<Batch>& batch : whole) {
      batches.push_back(Must(batch));
      states.push_back(Must(whole.SaveState()));
    }
  }
  REQUIRE(batches.size() == 8);
  for (size_t taken = 1; taken < batches.size(); ++taken) {
    Loader resumed = Must(dataset.IterBatches({.batch_size = 25}));
    Must(resumed.LoadState(states[taken - 1]));
    const Batch next = Must(resumed.Next());
    CHECK(next && next->Equals(*batches[taken]));
  }
  CHECK(Must(Range(5).IterBatches()).LoadState(states[0]).IsInvalid());
  CHECK(whole.LoadState("{").IsInvalid());
  CHECK(whole.LoadStates({}).IsInvalid());
}

TEST_CASE("api: a named mix follows its schedule, and other weights if they are allowed") {
  const auto mix = [](const std::vector<MixPhase>& schedule) {
    return MixNamed({{"few", Range(3)}, {"many", Range(6)}}, schedule);
  };
  const std::map<std::string, double> few = {{"few", 1}, {"many", 0}};
  const std::map<std::string, double> many = {{"few", 0}, {"many", 1}};
  CHECK(ColumnValues(mix({{0, many}, {4, few}})) == Numbers{0, 1, 2, 3, 0, 1, 2});
  CHECK(Says(mix({{0, {{"few", 1}}}}).status(), "'many' has no weight"));

  Loader first = Must(mix({{0, few}}).IterBatches({.batch_size = 2}));
  Must(first.Next());
  const std::string state = Must(first.SaveState());
  Loader second = Must(mix({{0, many}, {4, few}}).IterBatches());
  CHECK(Says(second.LoadState(state), "allow"));
  Must(second.LoadState(state, {.allow_weights = true}));
  CHECK(Epoch(second) == Numbers{0, 1, 2});
}

/// Document `n` has `n % 5` tokens, which are all `n`.
Dataset DocumentsOfTokens(int64_t count) {
  return Range(count).MapBatches([](const Batch& batch) -> Result<Batch> {
    const auto tokens = std::make_shared<arrow::Int64Builder>();
    arrow::ListBuilder lists(arrow::default_memory_pool(), tokens);
    Numbers numbers;
    Append(*batch->column(0), numbers);
    for (const int64_t n : numbers) {
      ARROW_RETURN_NOT_OK(lists.Append());
      ARROW_RETURN_NOT_OK(tokens->AppendValues(Numbers(n % 5, n)));
    }
    ARROW_ASSIGN_OR_RAISE(const auto column, lists.Finish());
    return batch->AddColumn(1, "tokens", column);
  });
}

TEST_CASE("api: packed rows hold every token, also across a resume") {
  Numbers expected;
  for (const int64_t n : Counting(300)) expected.insert(expected.end(), n % 5, n);
  for (const PackStrategy strategy : {PackStrategy::kConcat, PackStrategy::kBestFit}) {
    const Dataset packed =
        DocumentsOfTokens(300).Pack({.columns = {"tokens"}, .length = 7, .strategy = strategy});
    Numbers found;
    const auto add = [&](const Batch& batch) {
      Append(*Must(static_cast<const arrow::FixedSizeListArray&>(*batch->column(0)).Flatten()),
             found);
    };
    Loader first = Must(packed.IterBatches({.batch_size = 5}));
    add(Must(first.Next()));
    Loader second = Must(packed.IterBatches({.batch_size = 5}));
    Must(second.LoadState(Must(first.SaveState())));
    for (const auto& batch : second) add(Must(Result<Batch>(batch)));
    std::erase(found, 0);
    CHECK(Sorted(found) == expected);
  }
}

TEST_CASE("api: ranks get all the rows of buckets between them") {
  const Dataset buckets = DocumentsOfTokens(100).Bucket({.column = "tokens", .max_tokens = 24});
  Numbers found;
  for (const int64_t rank : Counting(3)) {
    std::ranges::copy(ColumnValues(buckets.Shard(rank, 3, {.remainder = Remainder::kPad})),
                      std::back_inserter(found));
  }
  CHECK(found.size() < 103);
  found = Sorted(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  CHECK(found == Counting(100));
}

TEST_CASE("api: the states of all ranks resume at another world size") {
  const ShardOptions keep{.remainder = Remainder::kKeep};
  std::vector<std::string> states;
  Numbers rows;
  for (int rank = 0; rank < 2; ++rank) {
    Loader loader = Must(Range(99).Shard(rank, 2, keep).IterBatches({.batch_size = 10 + rank}));
    Append(*Must(loader.Next())->column(0), rows);
    states.push_back(Must(loader.SaveState()));
  }
  Loader alone = Must(Range(99).Shard(0, 1, keep).IterBatches());
  Must(alone.LoadStates(states));
  for (const int64_t row : Epoch(alone)) rows.push_back(row);
  CHECK(Sorted(rows) == Counting(99));
}

TEST_CASE("api: a function may change its batch, and the source stays as it was") {
  const auto table = Must(Range(10).ToArrow());
  const Dataset source = FromArrow(table);
  const auto double_in_place = [](const Batch& batch) {
    auto* values = batch->column_data(0)->GetMutableValues<int64_t>(1);
    for (int64_t row = 0; row < batch->num_rows(); ++row) values[row] *= 2;
    return batch->Slice(1);
  };
  const Dataset mapped = source.MapBatches(double_in_place, {.batch_size = 4});
  CHECK(ColumnValues(mapped) == Numbers{2, 4, 6, 10, 12, 14, 18});
  CHECK(Must(mapped.Schema())->field_names() == ColumnNames{"id"});
  CHECK(ColumnValues(source) == Counting(10));
}

TEST_CASE("api: a call's seed follows from its epoch and its rows") {
  Numbers seeds;
  const auto note = [&](const Batch& batch, const CallContext& call) {
    seeds.push_back(static_cast<int64_t>(call.seed));
    return batch;
  };
  const Dataset dataset = Range(2).MapBatches(note, {.batch_size = 1, .concurrency = 1});
  Loader loader = Must(dataset.IterBatches());
  for (const int epoch : {0, 1, 0}) {
    Must(loader.SetEpoch(epoch));
    Epoch(loader);
  }
  REQUIRE(seeds.size() == 6);
  CHECK(seeds[0] != seeds[1] && seeds[0] != seeds[2] && seeds[0] == seeds[4]);
}

TEST_CASE("api: concurrency holds where a function stands twice in a plan") {
  std::atomic<int> inside = 0;
  std::atomic<bool> overlapped = false;
  const auto slow = [&](const Batch& batch) {
    if (++inside > 1) overlapped = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    --inside;
    return batch;
  };
  const Dataset once = Range(8, {.override_num_blocks = 8}).MapBatches(slow, {.concurrency = 1});
  CHECK(ColumnValues(Mix({once, once}, {1, 1})).size() == 16);
  CHECK(!overlapped);
}

TEST_CASE("api: whatever goes wrong in a function ends the pass with its name") {
  const std::vector<std::pair<BatchFunction, std::string>> cases = {
      {[](const Batch&) { return Status::KeyError("refused"); }, "refused"},
      {[](const Batch&) -> Batch { throw std::runtime_error("thrown"); }, "thrown"},
      // NOLINTNEXTLINE(bugprone-std-exception-baseclass)
      {[](const Batch&) -> Batch { throw 1; }, "threw"},
      {[](const Batch&) { return Batch(); }, "null"},
      {[](const Batch& b) { return arrow::RecordBatch::Make(b->schema(), 99, b->columns()); },
       "malformed"}};
  for (const auto& [function, cause] : cases) {
    Loader loader = Must(Range(5).MapBatches(function, {.name = "mine"}).IterBatches());
    int items = 0;
    for (const Result<Batch>& batch : loader) {
      CHECK(Says(batch.status(), "map_batches(mine)") && Says(batch.status(), cause));
      ++items;
    }
    CHECK(items == 1);
    CHECK(Says(loader.Next().status(), cause));
  }
}

TEST_CASE("api: a skipped batch is warned of and counted") {
  const auto fail_on_one = [](const Batch& batch) -> Result<Batch> {
    if (batch->column_data(0)->GetValues<int64_t>(1)[0] == 1) return Status::Invalid("odd");
    return batch;
  };
  ColumnNames warnings;
  const Dataset dataset =
      Range(3)
          .WithOptions({.on_warning = [&](const std::string& text) { warnings.push_back(text); }})
          .MapBatches(fail_on_one, {.batch_size = 1, .on_error = OnError::kSkip});
  CHECK(!dataset.stats().ok());
  CHECK(ColumnValues(dataset) == Numbers{0, 2});
  Loader loader = Must(dataset.IterBatches());
  CHECK(!loader.stats().ok());
  CHECK(Epoch(loader) == Numbers{0, 2});
  REQUIRE(warnings.size() == 2);
  CHECK(warnings[0].find("odd") != std::string::npos);
  CHECK(Must(loader.stats()).ToJson().find("\"skipped\":1") != std::string::npos);
  CHECK(Must(dataset.stats()).ToText().find("map_batches(function)") != std::string::npos);
  CHECK(Must(dataset.stats()).ToChromeTrace().find("traceEvents") != std::string::npos);
}

TEST_CASE("api: a loader's end waits for a call that the engine would leave behind") {
  std::atomic<int> begun = 0;
  std::atomic<int> ended = 0;
  const auto second_is_slow = [&](const Batch& batch) {
    if (++begun == 2) std::this_thread::sleep_for(std::chrono::milliseconds(1300));
    ++ended;
    return batch;
  };
  {
    Loader loader = Must(Range(2, {.override_num_blocks = 2})
                             .MapBatches(second_is_slow, {.concurrency = 1})
                             .IterBatches({.batch_size = 1}));
    Must(loader.Next());
    while (begun < 2) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  CHECK(ended == 2);
}

TEST_CASE("api: a materialized dataset calls its function no more") {
  std::atomic<int> calls = 0;
  const auto counted = [&](const Batch& batch) { return ++calls, batch; };
  const Dataset kept = Must(Range(5, {.override_num_blocks = 1}).MapBatches(counted).Materialize());
  CHECK(ColumnValues(kept) == Counting(5));
  CHECK(calls == 1);
}

TEST_CASE("api: what is written is read back, on a disk and on a given filesystem") {
  const TempFolder folder;
  const auto in_memory =
      std::make_shared<arrow::fs::internal::MockFileSystem>(arrow::fs::TimePoint());
  const Dataset rows = Range(50);
  for (const auto& filesystem : std::vector<std::shared_ptr<arrow::fs::FileSystem>>{
           nullptr, std::make_shared<arrow::fs::SubTreeFileSystem>("top", in_memory)}) {
    const std::string at = filesystem ? "" : folder.path() + "/";
    const WriteOptions write{.filesystem = filesystem, .max_rows_per_file = 20};
    const ReadOptions read{.filesystem = filesystem};
    Must(rows.WriteTFRecords(at + "t", {.write = write, .compression = "gzip"}));
    Must(rows.WriteParquet(at + "p", {.write = write}));
    Must(rows.WriteCsv(at + "c", {.write = write}));
    Must(rows.WriteJson(at + "j", {.write = write, .compression = "zstd"}));
    CHECK(ColumnValues(ReadTFRecords(at + "t", {.read = read})) == Counting(50));
    CHECK(ColumnValues(ReadParquet(at + "p/*.parquet", {.read = read})) == Counting(50));
    CHECK(ColumnValues(ReadCsv(at + "c/", {.read = read})) == Counting(50));
    CHECK(ColumnValues(ReadJson(at + "j", {.read = read})) == Counting(50));
    CHECK(Must(ReadText(at + "c", {.read = read}).Count()) == 50 + 3);
  }
  CHECK(Must(in_memory->GetFileInfo("top/p")).IsDirectory());
}

TEST_CASE("api: a file URI may be escaped, and may name this host") {
  const TempFolder folder;
  Must(Range(3).WriteParquet(folder.path() + "/my set"));
  CHECK(ColumnValues(ReadParquet("file://" + folder.path() + "/my%20set")) == Counting(3));
  CHECK(ColumnValues(ReadParquet("file://localhost" + folder.path() + "/my set")) == Counting(3));
}

TEST_CASE("api: a write keeps to its mode, and partitions come back as columns") {
  const TempFolder folder;
  const Dataset written = Range(2).WithColumn("part", cp::field_ref("id"));
  const auto write = [&](WriteMode mode) {
    return written.WriteParquet(folder.path(),
                                {.write = {.mode = mode, .partition_cols = {"part"}}});
  };
  Must(write(WriteMode::kError));
  CHECK(ErrorKindOf(write(WriteMode::kError)) == ErrorKind::kExists);
  Must(write(WriteMode::kAppend));
  CHECK(ColumnValues(ReadParquet(folder.path() + "/part=1", {.columns = {"id"}})) == Numbers{1, 1});
  Must(write(WriteMode::kOverwrite));
  CHECK(ColumnValues(ReadParquet(folder.path()).Cast({{"part", arrow::int64()}}), "part") ==
        Counting(2));
}

TEST_CASE("api: CSV is read as its options say") {
  const TempFolder folder;
  const std::string first = folder.Write("a.csv", "title\nid:v\n1:-\n2:5\nsum:5\n");
  const std::string second = folder.Write("b.csv", "title\nid:v\n3:6\nsum:6\n");
  const Dataset dataset = ReadCsv({first, second}, {.read = {.include_paths = true},
                                                    .delimiter = ':',
                                                    .skip_rows = 1,
                                                    .footer = true,
                                                    .null_values = ColumnNames{"-"}});
  CHECK(Must(dataset.Schema())->field_names() == ColumnNames{"id", "v", "path"});
  CHECK(ColumnValues(dataset.FillNull(arrow::MakeScalar(7)), "v") == Numbers{7, 5, 6});
  CHECK(ColumnValues(dataset.FillNull({{"v", arrow::MakeScalar(8)}}), "v") == Numbers{8, 5, 6});
}

std::string BytesOf(const Numbers& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t)};
}

TEST_CASE("api: Zarr takes a NumPy basic index") {
  const TempFolder folder;
  folder.Write(".zgroup", R"({"zarr_format": 2})");
  folder.Write("g/u/.zarray", R"({"zarr_format": 2, "shape": [4, 3], "chunks": [3, 3],
      "dtype": "<i8", "compressor": null, "fill_value": 99, "order": "C", "filters": null})");
  folder.Write("g/u/0.0", BytesOf(Counting(9)));
  const std::string array = folder.path() + "/g/u";
  CHECK(ColumnValues(ReadZarr(array, {.select = {Ellipsis{}, -1}}), "data") ==
        Numbers{2, 5, 8, 99});
  const Dataset two = ReadZarr(
      folder.path(),
      {.arrays = {{.path = "g/u"}, {.path = "g/u", .column = "v", .select = {Slice{1, 3}, 0}}},
       .select = {Slice{.step = 2}, 1}});
  CHECK(ColumnValues(two, "u") == Numbers{1, 7});
  CHECK(ColumnValues(two, "v") == Numbers{3, 6});
  CHECK(!ReadZarr(array, {.missing_chunks = MissingChunks::kRaise}).ToArrow().ok());
  CHECK(!ReadZarr(array, {.select = {Slice{.step = 0}}}).Schema().ok());
}

TEST_CASE("api: NumPy files are picked out of their folder") {
  const TempFolder folder;
  std::string header = "{'descr': '<i8', 'fortran_order': False, 'shape': (4,)}";
  header.resize(117, ' ');
  folder.Write("a.npy",
               std::string("\x93NUMPY\1\0\x76\0", 10) + header + "\n" + BytesOf(Counting(4)));
  folder.Write("notes.txt", "no array");
  CHECK(ColumnValues(ReadNumPy(std::filesystem::path(folder.path())), "data") == Counting(4));
}

TEST_CASE("api: each input limit reaches the engine") {
  const TempFolder folder;
  const Dataset wide = ReadCsv(folder.Write("a.csv", "a,b,c\n1,2,3\n"));
  CHECK(Says(wide.WithOptions({.limits = {.max_columns = 2}}).Count().status(), "max_columns"));
  CHECK(Must(wide.WithOptions({.limits = {.max_columns = 3}}).Count()) == 1);
  const std::vector<std::pair<InputLimits, std::string>> cases = {
      {{.max_record_bytes = 0}, "max_record_bytes"},
      {{.max_line_bytes = 0}, "max_line_bytes"},
      {{.max_chunk_bytes = 0}, "max_chunk_bytes"},
      {{.max_metadata_bytes = 0}, "max_metadata_bytes"},
      {{.max_nesting = 0}, "max_nesting"}};
  for (const auto& [limits, name] : cases) {
    CHECK(Says(wide.WithOptions({.limits = limits}).status(), name + " must"));
  }
}

TEST_CASE("api: failures tell their kind") {
  const TempFolder folder;
  const auto kind = [](const Dataset& dataset) { return ErrorKindOf(dataset.ToArrow().status()); };
  CHECK(kind(ReadParquet(folder.path() + "/absent")) == ErrorKind::kNotFound);
  CHECK(kind(ReadParquet(folder.Write("bad", "not a Parquet file"))) == ErrorKind::kData);
  CHECK(kind(Range(1).SelectColumns({"absent"})) == ErrorKind::kSchema);
  CHECK(kind(Range(-1)) == ErrorKind::kOther);
  CHECK(ErrorKindOf(Range(1).WriteCsv(folder.path() + "/bad/below")) == ErrorKind::kStorage);
}

TEST_CASE("api reads whole files, with their paths") {
  const TempFolder folder;
  const std::string first = folder.Write("_camera.bin", std::string("\0\xff", 2));
  folder.Write("sub/README.md", "text");
  const auto table =
      Must(ReadBinaryFiles(folder.path(), {.read = {.include_paths = true}}).ToArrow());
  REQUIRE(table->ColumnNames() == ColumnNames({"bytes", "path"}) && table->num_rows() == 2);
  const auto& bytes = static_cast<const arrow::BinaryArray&>(*table->column(0)->chunk(0));
  CHECK(bytes.GetView(0) == std::string_view("\0\xff", 2) && bytes.GetView(1) == "text");
  CHECK(Must(table->column(1)->GetScalar(0))->ToString() == first);
}

TEST_CASE("api reads WebDataset shards that tar has made") {
  const TempFolder folder;
  for (const std::string key : {"3", "5", "8"}) {
    folder.Write(key + ".cls", key);
    folder.Write(key + ".txt", "row " + key);
  }
  ColumnNames words = {"tar",   "-cf",         folder.path() + "/shard.tar",
                       "-C",    folder.path(), "3.cls",
                       "3.txt", "5.cls",       "5.txt",
                       "8.cls", "8.txt"};
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  pid_t child = 0;
  int status = 0;
  REQUIRE(posix_spawnp(&child, "tar", nullptr, nullptr, arguments.data(), environ) == 0);
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
  CHECK(ColumnValues(ReadWebDataset(folder.path()), "cls") == Numbers({3, 5, 8}));
  const auto schema =
      Must(ReadWebDataset(folder.path(), {.suffixes = {"txt"}, .decode = false}).Schema());
  CHECK(schema->field_names() == ColumnNames({"__key__", "txt", "__url__"}));
  CHECK(schema->field(1)->type()->Equals(arrow::binary()));
}

}  // namespace
}  // namespace feedrail
