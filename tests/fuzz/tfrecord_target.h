#pragma once

// What the fuzzer does with an input. The C++ tests run it too, under a seeded mutator.

#include <arrow/api.h>
#include <arrow/filesystem/mockfs.h>
#include <arrow/io/memory.h>
#include <arrow/json/from_string.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "feedrail/formats/tfrecord/framing.h"
#include "feedrail/formats/tfrecord/profile.h"
#include "feedrail/formats/tfrecord/tfrecord.h"

namespace feedrail::internal::tfrecord::fuzz {

/// The bits of an input's first byte. Its top three bits are the number of splits.
enum Mode : uint8_t {
  kAddFraming = 1,  ///< The input is payloads, since a mutator cannot keep checksums right.
  kSkipErrors = 2,
  kRaw = 4,
  kGiveSchema = 8,
  kOtherSchema = 16,
};

constexpr std::string_view kPayloadSeparator = "<|>";

inline void Expect(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "TFRecord fuzz target: %s\n", what.c_str());
  std::abort();
}

inline std::shared_ptr<arrow::Schema> GivenSchema(bool other) {
  using namespace arrow;
  if (other) {
    return schema({{"a", fixed_size_list(boolean(), 2)},
                   {"b", large_list(float16())},
                   {"c", fixed_size_binary(2)},
                   {"feature_lists.d", fixed_size_list(fixed_size_list(uint8(), 1), 2)},
                   {"e", dictionary(int16(), large_utf8())}});
  }
  return schema({{"a", list(int64())},
                 {"b", float32()},
                 {"c", list(utf8())},
                 {"d", list(list(int32()))},
                 {"e", binary()}});
}

inline std::string WriteFile(const arrow::RecordBatchVector& batches, const char* compression) {
  const auto stream = *arrow::io::BufferOutputStream::Create();
  const auto writer =
      *(*MakeTFRecordSink({.compression = compression}))->Open(stream, batches[0]->schema());
  for (const auto& rows : batches) Expect(writer->Write(*rows).ok(), "rows could not be written");
  Expect(writer->Finish().ok(), "a file could not be finished");
  return (*stream->Finish())->ToString();
}

inline Result<arrow::RecordBatchVector> ReadFile(const std::string& content,
                                                 const TFRecordOptions& options, bool skip,
                                                 int64_t splits) {
  const auto memory = std::make_shared<arrow::fs::internal::MockFileSystem>(arrow::fs::kNoTime);
  ARROW_RETURN_NOT_OK(memory->CreateFile("data", content));
  const auto storage =
      std::make_shared<Storage>(ArrowStore(memory), Storage::Options{.remote = false});
  const auto files =
      std::make_shared<FileList>(FileList{storage, {{"data", std::ssize(content), "data"}}});
  const Cancellation cancellation;
  size_t skips = 0;
  const ReadContext context{&cancellation, std::make_shared<IoMeter>(), [&](const Status& failure) {
                              Expect(IsDataError(failure), "a skip of no data error");
                              ++skips;
                              return skip ? Status() : failure;
                            }};
  ARROW_ASSIGN_OR_RAISE(const auto source,
                        OpenTFRecords(files, options, {1, &cancellation, skip, splits}));
  arrow::RecordBatchVector batches;
  for (int64_t split = 0; split < source->info().num_splits; ++split) {
    ARROW_ASSIGN_OR_RAISE(const auto reader, source->Open(split, 0, context));
    std::vector<int64_t> counts;
    while (true) {
      ARROW_ASSIGN_OR_RAISE(const auto block, reader->Next());
      if (!block) break;
      const Status valid = block->rows->ValidateFull();
      Expect(valid.ok(), valid.ToString());
      counts.push_back(block->rows->num_rows());
      batches.push_back(block->rows);
    }
    if (skips > 0) continue;
    const auto counted = source->CountBlocks(split, context).ValueOr(std::vector<int64_t>{-1});
    Expect(std::reduce(counted.begin(), counted.end()) == std::reduce(counts.begin(), counts.end()),
           "counting and reading disagree");
  }
  return batches;
}

/// Frames the payloads. Also parses each in an allocation of its own, where a sanitizer notices a
/// read beyond the padding.
inline std::string AddFraming(std::string_view payloads) {
  std::string file;
  Profiler profiler(Limits().columns);
  while (!payloads.empty()) {
    const std::string_view payload = payloads.substr(0, payloads.find(kPayloadSeparator));
    payloads.remove_prefix(std::min(payloads.size(), payload.size() + kPayloadSeparator.size()));
    std::vector<uint8_t> record(kHeaderBytes + payload.size() + kPadding);
    std::ranges::copy(payload, record.begin() + kHeaderBytes);
    Frame(record.data(), std::ssize(payload));
    const Status parsed = profiler.Add(Bytes(record).subspan(kHeaderBytes, payload.size()));
    Expect(parsed.ok() || IsDataError(parsed), parsed.ToString());
    file += AsText(Bytes(record).first(payload.size() + kFramingBytes));
  }
  return file;
}

/// Reading must end in valid rows or a data error, and rows must survive writing and reading
/// again. Returns whether there were rows.
inline bool Run(std::string_view input) {
  if (input.empty()) return false;
  const auto mode = static_cast<uint8_t>(input[0]);
  input.remove_prefix(1);
  TFRecordOptions options{.raw = (mode & kRaw) != 0};
  if (!options.raw && (mode & kGiveSchema) != 0)
    options.schema = GivenSchema((mode & kOtherSchema) != 0);
  const auto read = ReadFile((mode & kAddFraming) != 0 ? AddFraming(input) : std::string(input),
                             options, (mode & kSkipErrors) != 0, mode >> 5);
  Expect(read.ok() || IsDataError(read.status()), read.status().ToString());
  if (!read.ok() || read->empty()) return false;

  const auto schema = read->front()->schema();
  const auto is_prefixed = [](const auto& field) {
    return field->name().starts_with(kStepsPrefix);
  };
  // The writer gives such names a meaning that they need not have had in the input.
  if (options.schema == nullptr && std::ranges::any_of(schema->fields(), is_prefixed)) return true;
  const std::string written = WriteFile(*read, "");
  const auto again = ReadFile(written, {.schema = schema}, false, 0);
  Expect(again.ok(), again.status().ToString());
  Expect(!again->empty() && WriteFile(*again, "") == written, "rows changed on their way back");
  return true;
}

/// Valid inputs for every mode.
inline std::vector<std::string> Seeds() {
  const auto rows = [](bool other, const std::vector<std::string>& columns) {
    const auto schema = GivenSchema(other);
    arrow::ArrayVector arrays;
    for (const auto& field : schema->fields()) {
      arrays.push_back(*arrow::json::ArrayFromJSONString(field->type(), columns[arrays.size()]));
    }
    return arrow::RecordBatch::Make(schema, 3, arrays);
  };
  const arrow::RecordBatchVector batches = {
      rows(false, {"[[1, -1, 300, 72057594037927936, 70000, -5], [], null]", "[0.5, null, 2]",
                   R"([["é", ""], ["xy"], null])", "[[[1], [2]], [null, []], null]",
                   R"(["one", "a value of more than sixteen bytes", null])"}),
      rows(true,
           {"[[true, false], null, [true, true]]", "[[1, 2], [], null]", R"(["ab", null, "cd"])",
            "[[[1], [2]], [null, [255]], null]", R"(["one", "one", null])"})};
  std::vector<std::string> seeds;
  for (int mode = 0; mode < 32; ++mode) {
    const std::string head(1, static_cast<char>(mode + 32 * (mode % 5)));
    const auto& batch = batches[(mode & kOtherSchema) != 0 ? 1 : 0];
    if ((mode & kAddFraming) == 0) {
      for (const char* codec : {"", "gzip", "zlib"})
        seeds.push_back(head + WriteFile({batch}, codec));
      continue;
    }
    seeds.push_back(head);
    for (int64_t row = 0; row < batch->num_rows(); ++row) {
      const std::string record = WriteFile({batch->Slice(row, 1)}, "");
      seeds.back() += record.substr(kHeaderBytes, record.size() - kFramingBytes);
      seeds.back() += kPayloadSeparator;
    }
  }
  return seeds;
}

}  // namespace feedrail::internal::tfrecord::fuzz
