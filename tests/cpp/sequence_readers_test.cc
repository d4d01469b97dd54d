// The public API's readers of tokens and of Arrow files.

#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/ipc/writer.h>
#include <arrow/json/from_string.h>
#include <arrow/table.h>
#include <arrow/util/compression.h>

#include "feedrail/feedrail.h"
#include "support.h"

namespace feedrail {
namespace {

using internal::Must;

std::shared_ptr<arrow::Table> TableOfTokens(const std::string& rows) {
  const auto type = arrow::list(arrow::int32());
  return arrow::Table::Make(arrow::schema({{"input_ids", type}}),
                            {Must(arrow::json::ArrayFromJSONString(type, rows))});
}

TEST_CASE("api: a flat file of tokens needs its type, and is cut at the separator") {
  const internal::TempFolder folder;
  const std::string path = folder.Write("a.bin", "\1\2\7\7\3");
  CHECK(!ReadTokens(path).Count().ok());
  const Dataset rows = ReadTokens(path, {.dtype = TokenType::kUInt8, .separator = 7});
  CHECK(Must(rows.ToArrow())->Equals(*TableOfTokens("[[1, 2], [], [3]]")));
}

TEST_CASE("api: a compressed record batch is read in parts") {
  const internal::TempFolder folder;
  const auto table = TableOfTokens("[[1, null], null, [], [2], [3, 4]]");
  const std::string path = folder.path() + "/a.feather";
  arrow::ipc::IpcWriteOptions options;
  options.codec = Must(arrow::util::Codec::Create(arrow::Compression::ZSTD));
  options.use_threads = false;
  const auto file = Must(arrow::io::FileOutputStream::Open(path));
  const auto writer = Must(arrow::ipc::MakeFileWriter(file, table->schema(), options));
  Must(writer->WriteTable(*table));
  Must(writer->Close());
  Must(file->Close());
  CHECK(Must(ReadArrow(path, {.read = {.override_num_blocks = 3}}).ToArrow())->Equals(*table));
}

}  // namespace
}  // namespace feedrail
