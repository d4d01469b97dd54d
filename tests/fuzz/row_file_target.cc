// The file in which rows are staged. Whatever is changed in one, it gives its rows or is damaged.

#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "feedrail/formats/memory/memory.h"
#include "feedrail/jobs/row_file.h"
#include "targets.h"

namespace feedrail::internal::fuzz {
namespace {

constexpr uint64_t kFuzzedIdentity = 7;

std::unique_ptr<Descriptor> FileInMemory() {
  const int number = memfd_create("rows", MFD_CLOEXEC);
  auto file = std::make_unique<Descriptor>("/proc/self/fd/" + std::to_string(number), O_RDWR);
  close(number);
  Expect(static_cast<bool>(*file), "no file can be made in memory");
  return file;
}

}  // namespace

bool RunRowFile(std::string_view input) {
  std::unique_ptr<Descriptor> bytes = FileInMemory();
  Expect(bytes->WriteAt(0, std::ssize(input), input.data()), "the input cannot be written");
  const auto file = RowFile::Open(std::move(bytes), kFuzzedIdentity);
  Expect(file.ok() || IsDataError(file.status()), file.status().ToString());
  if (!file.ok() || (*file)->num_rows() == 0) return false;
  const std::array<int64_t, 3> wanted = {(*file)->num_rows() - 1, 0, (*file)->num_rows() / 2};
  const Cancellation never;
  const auto rows = (*file)->Take(wanted, (*file)->schema(), {&never, NewMeter(nullptr)});
  Expect(rows.ok() || IsDataError(rows.status()), rows.status().ToString());
  if (!rows.ok()) return false;
  const auto& ids = static_cast<const arrow::Int64Array&>(*(*rows)->column(0));
  Expect(std::equal(wanted.begin(), wanted.end(), ids.raw_values()), "a row is wrong");
  return true;
}

std::vector<std::string> RowFileSeeds() {
  std::vector<std::string> seeds;
  for (const int64_t count : {1, 1700}) {
    const SourcePtr range = (*MakeRange(count))({}).ValueOrDie();
    const BatchPtr rows = range->Open(0, 0, {}).ValueOrDie()->Next().ValueOrDie()->rows;
    const std::unique_ptr<Descriptor> file = FileInMemory();
    RowFileWriter writer(*file, kFuzzedIdentity);
    Expect(writer.Append(rows).ok() && writer.Finish(rows->schema(), {"a warning"}).ok(),
           "a seed cannot be written");
    std::string& seed = seeds.emplace_back(writer.size(), '\0');
    Expect(file->ReadAt(0, writer.size(), seed.data()) == writer.size(), "a seed cannot be read");
  }
  return seeds;
}

}  // namespace feedrail::internal::fuzz
