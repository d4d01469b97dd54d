// Takes Arrow's S3 library, a bucket's URI, and the URLs of Parquet files and of a folder. Copies
// the rows of the one into the other as TFRecords, and prints the statistics.

#include <arrow/filesystem/filesystem.h>
#include <feedrail/feedrail.h>

#include <iostream>

namespace {

arrow::Status Run(const char* library, const char* uri, const char* from, const char* to) {
  ARROW_RETURN_NOT_OK(arrow::fs::LoadFileSystemFactories(library));
  ARROW_ASSIGN_OR_RAISE(const auto s3, arrow::fs::FileSystemFromUri(uri));
  const feedrail::Dataset rows = feedrail::ReadParquet(from, {.read = {.filesystem = s3}});
  ARROW_RETURN_NOT_OK(rows.WriteTFRecords(to, {.write = {.filesystem = s3}}));
  ARROW_ASSIGN_OR_RAISE(const feedrail::Stats stats, rows.stats());
  std::cout << stats.ToJson();
  return arrow::Status::OK();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const arrow::Status status = Run(argv[1], argv[2], argv[3], argv[4]);
  arrow::fs::EnsureFinalized();
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
