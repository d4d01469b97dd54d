// Each of these opens a source on the input and reads it as the executor would.

#include <arrow/buffer.h>
#include <arrow/compare.h>
#include <arrow/filesystem/mockfs.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "feedrail/core/random.h"
#include "feedrail/formats/csv/csv.h"
#include "feedrail/formats/ipc/ipc.h"
#include "feedrail/formats/json/json.h"
#include "feedrail/formats/numpy/npy_header.h"
#include "feedrail/formats/numpy/numpy.h"
#include "feedrail/formats/tar/webdataset.h"
#include "feedrail/formats/tokens/tokens.h"
#include "feedrail/formats/zarr/zarr.h"
#include "feedrail/storage/file_set.h"
#include "targets.h"

namespace feedrail::internal::fuzz {
namespace {

/// Bits of the first byte. The four above them are the target's own.
constexpr int kSkipErrors = 1;
constexpr int kSeveralSplits = 2;
constexpr int kSelect = 4;
constexpr int kMend = 8;  ///< Put right the lengths and checksums that a mutator cannot.

constexpr int64_t kMostBytes = int64_t{256} << 10;
constexpr int64_t kSplitsRead = 3;
constexpr size_t kBlocksRead = 3;

/// Low ones, so that any large allocation is a length that was not checked.
Limits LowLimits() {
  Limits limits;
  for (Ceiling* ceiling : limits.all()) {
    if (ceiling->counts_bytes()) ceiling->most = kMostBytes;
  }
  limits.columns.most = 200;
  return limits;
}

std::shared_ptr<arrow::fs::internal::MockFileSystem> NewMemory() {
  return std::make_shared<arrow::fs::internal::MockFileSystem>(arrow::fs::kNoTime);
}

std::shared_ptr<const FileList> AsFiles(const std::map<std::string, std::string_view>& files) {
  const auto memory = NewMemory();
  FileList list{std::make_shared<Storage>(ArrowStore(memory), Storage::Options{.remote = false})};
  for (const auto& [name, content] : files) {
    Expect(memory->CreateFile(name, content).ok(), "a file could not be made");
    list.files.push_back({name, std::ssize(content), name});
  }
  return std::make_shared<FileList>(std::move(list));
}

std::shared_ptr<const FileList> AsFile(std::string_view content) {
  return AsFiles({{"data", content}});
}

class Trial {
 public:
  /// Takes the first byte off the input.
  explicit Trial(std::string_view& input) : mode_(input.empty() ? 0 : input[0] & 0xFF) {
    input.remove_prefix(std::min<size_t>(1, input.size()));
  }

  bool has(int bit) const { return (mode_ & bit) != 0; }

  OpenContext context() const {
    return {.cancellation = &cancellation_,
            .skip_errors = has(kSkipErrors),
            .num_splits = has(kSeveralSplits) ? kSplitsRead : 0,
            .limits = LowLimits()};
  }

  bool Read(const Result<SourcePtr>& opened) {
    // A refusal may also be of the arguments, which were chosen without knowing the input.
    const Status& status = opened.status();
    Expect(status.ok() || status.IsInvalid() || IsNotFound(status), status.ToString());
    if (!status.ok()) return false;
    SourcePtr source = *opened;
    if (const auto& fields = source->info().schema->fields(); has(kSelect) && !fields.empty()) {
      source = source->Serve({.columns = {{fields.back()->name()}}});
    }
    const int64_t splits = source->info().num_splits;
    for (int64_t i = 0; i < std::min(splits, kSplitsRead); ++i) {
      const Status read = ReadSplit(*source, i + 1 == kSplitsRead ? splits - 1 : i);
      Expect(read.ok() || IsDataError(read) || read.message().find("Pass ") != std::string::npos,
             read.ToString());
    }
    return had_rows_;
  }

 private:
  Status ReadSplit(const Source& source, int64_t split) {
    size_t skips = 0;
    const ReadContext context{.cancellation = &cancellation_,
                              .io = std::make_shared<IoMeter>(),
                              .tolerate =
                                  [&](const Status& failure) {
                                    Expect(IsDataError(failure), "a skip of no data error");
                                    return has(kSkipErrors) && ++skips < 20 ? Status() : failure;
                                  },
                              .run = source.NewRunState()};
    ARROW_ASSIGN_OR_RAISE(auto reader, source.Open(split, 0, context));
    std::vector<int64_t> counts;
    SourceBlock last;
    while (counts.size() < kBlocksRead) {
      ARROW_ASSIGN_OR_RAISE(const auto block, reader->Next());
      if (!block) break;
      last = *block;
      const Status valid = last.rows->ValidateFull();
      Expect(valid.ok(), valid.ToString());
      Expect(last.rows->num_rows() > 0, "an empty block");
      Expect(last.rows->schema()->Equals(*source.info().schema), "a block of another schema");
      counts.push_back(last.rows->num_rows());
      had_rows_ = true;
    }
    if (skips > 0 || counts.empty()) return {};
    if (counts.size() < kBlocksRead) {
      const auto counted = source.CountBlocks(split, context).ValueOr(std::vector<int64_t>());
      Expect(
          std::reduce(counted.begin(), counted.end()) == std::reduce(counts.begin(), counts.end()),
          "counting and reading disagree");
    }
    const int64_t half = counts.back() / 2;
    ARROW_ASSIGN_OR_RAISE(reader, source.Open(split, last.first_row + half, context));
    const auto rest = reader->Next().ValueOr(std::nullopt);
    Expect(rest && rest->rows->Equals(*last.rows->Slice(half), false,
                                      arrow::EqualOptions().nans_equal(true)),
           "resuming gives other rows");
    return {};
  }

  int mode_;
  Cancellation cancellation_;
  bool had_rows_ = false;
};

/// A store with one metadata document, in which two chunks of three have the same content.
class OneArray final : public Store {
 public:
  OneArray(std::string document_name, std::string_view document, std::string_view chunk)
      : document_name_(std::move(document_name)), document_(document), chunk_(chunk) {}

  Result<ObjectInfo> Stat(const std::string& path, const StopCheck& /*stop*/) const override {
    ARROW_ASSIGN_OR_RAISE(const std::string_view content, Find(path));
    return ObjectInfo{.size = std::ssize(content)};
  }

  Result<Fetched> Get(const std::string& path, const std::optional<ByteRange>& range,
                      const ObjectInfo& /*expected*/, const StopCheck& /*stop*/) const override {
    ARROW_ASSIGN_OR_RAISE(const std::string_view all, Find(path));
    const std::string_view part =
        range ? all.substr(std::min(range->offset, std::ssize(all)), range->length) : all;
    // Of the exact size, so that the address sanitizer sees a read past the end.
    return Fetched{arrow::Buffer::FromVector(std::vector<uint8_t>(part.begin(), part.end())),
                   {.size = std::ssize(all)}};
  }

 private:
  Result<std::string_view> Find(const std::string& path) const {
    if (path.ends_with(document_name_)) return document_;
    const char last = path.back();
    if (last >= '0' && last <= '9' && (last - '0') % 3 != 2) return chunk_;
    return NotFound("it is absent.");
  }

  std::string document_name_;
  std::string_view document_;
  std::string_view chunk_;
};

void MendTarChecksums(std::string& archive) {
  for (size_t at = 0; at + 512 <= archive.size(); at += 512) {
    auto* const header = reinterpret_cast<uint8_t*>(archive.data() + at);
    if (std::memcmp(header + 257, "ustar", 5) != 0) continue;
    std::memset(header + 148, ' ', 8);
    std::snprintf(archive.data() + at + 148, 7, "%06o",
                  std::accumulate(header, header + 512, 0U) & 0777777U);
  }
}

/// Sets the header's length by its line end, and gives the array the size that it states.
void MendNpy(std::string& file) {
  const size_t end = file.find('\n', 10);
  if (!file.starts_with("\x93NUMPY\x01") || end == std::string::npos) return;
  const auto length = static_cast<uint16_t>(end - 9);
  std::memcpy(file.data() + 8, &length, sizeof length);
  const auto header = npy::ParseHeader(file, LowLimits().columns);
  if (header.ok() && header->data_bytes <= kMostBytes) {
    file.resize(header->data_offset + header->data_bytes);
  }
}

}  // namespace

/// The input is a document, the separator and a chunk or shard.
bool RunZarr(std::string_view input) {
  constexpr int kVersion2 = 16;
  constexpr int kConsolidated = 32;
  constexpr int kDecodeCf = 64;
  constexpr int kBackwards = 128;
  Trial trial(input);
  const size_t end = std::min(input.find(kSeparator), input.size());
  const char* name = !trial.has(kVersion2)      ? "zarr.json"
                     : trial.has(kConsolidated) ? ".zmetadata"
                                                : ".zarray";
  const auto store = std::make_shared<OneArray>(
      name, input.substr(0, end), input.substr(std::min(end + kSeparator.size(), input.size())));
  const auto storage = std::make_shared<Storage>(store, Storage::Options{.remote = false});
  ZarrReadOptions options{{.arrays = {{"a"}},
                           .consolidated = trial.has(kConsolidated),
                           .decode_cf = trial.has(kDecodeCf)}};
  if (trial.has(kBackwards)) {
    options.select = {Ellipsis(), Slice{.step = -2}};
  }
  return trial.Read(
      OpenZarr(FileSet(storage, {"data"}, false).Unlisted(), options, trial.context()));
}

bool RunTar(std::string_view input) {
  constexpr int kRaw = 16;
  constexpr int kGiveSuffixes = 32;
  Trial trial(input);
  std::string archive(input);
  if (trial.has(kMend)) MendTarChecksums(archive);
  WebDatasetOptions options{.decode = !trial.has(kRaw)};
  if (trial.has(kGiveSuffixes)) options.suffixes = {"cls", "txt", "bin"};
  return trial.Read(OpenWebDataset(AsFile(archive), options, trial.context()));
}

bool RunNumPy(std::string_view input) {
  constexpr int kNameArray = 16;
  Trial trial(input);
  std::string file(input);
  if (trial.has(kMend)) MendNpy(file);
  NumPyOptions options;
  if (trial.has(kNameArray)) options.arrays = {"x"};
  return trial.Read(OpenNumPy(AsFile(file), options, trial.context()));
}

/// The input is a flat file; or an .idx, the separator and a .bin.
bool RunTokens(std::string_view input) {
  constexpr int kSeparate = 16;
  constexpr int kGiveType = 32;
  constexpr int kWide = 64;
  Trial trial(input);
  TokenOptions options;
  if (trial.has(kSeparate)) options.separator = 0;
  if (trial.has(kGiveType))
    options.dtype = trial.has(kWide) ? TokenType::kInt64 : TokenType::kUInt16;
  const size_t end = input.find(kSeparator);
  const auto files = end == std::string_view::npos
                         ? AsFile(input)
                         : AsFiles({{"data.idx", input.substr(0, end)},
                                    {"data.bin", input.substr(end + kSeparator.size())}});
  return trial.Read(OpenTokens(files, options, trial.context()));
}

bool RunArrow(std::string_view input) {
  Trial trial(input);
  return trial.Read(OpenArrow(AsFile(input), {}, trial.context()));
}

bool RunText(std::string_view input) {
  constexpr int kJson = 16;
  constexpr int kEscapes = 32;
  constexpr int kNoHeader = 64;
  Trial trial(input);
  if (trial.has(kJson)) {
    constexpr int kRawKeys = 32;
    JsonOptions options;
    if (trial.has(kRawKeys)) options.raw_columns = {"a", "c"};
    return trial.Read(OpenJson(AsFile(input), options, trial.context()));
  }
  CsvOptions options;
  if (trial.has(kEscapes)) options.escape = '\\';
  if (trial.has(kNoHeader)) options.header = false;
  return trial.Read(OpenCsv(AsFile(input), options, trial.context()));
}

}  // namespace feedrail::internal::fuzz
