#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "feedrail/exec/runtime/stream.h"
#include "feedrail/formats/partitions.h"
#include "feedrail/formats/sink.h"

namespace feedrail::internal {

/// Turns blocks into files, several at a time. One thread may call it.
class FileWriters {
 public:
  struct File {
    PartitionName partition;
    int64_t number = 0;
    SchemaPtr schema;

    // The rest is the writers' own.
    std::shared_ptr<arrow::io::OutputStream> stream;
    std::unique_ptr<FileWriter> writer;
    std::deque<Block> blocks;
    bool running = false;

    ~File();
  };

  virtual ~FileWriters() = default;

  std::shared_ptr<File> Begin(SchemaPtr schema, PartitionName partition = {});

  /// A block without rows ends the file.
  virtual void Add(const std::shared_ptr<File>& file, Block block) = 0;

  /// Waits until more work may be added, or with `all` until none is left.
  virtual Status Await(bool all) = 0;

 private:
  int64_t files_ = 0;
};

/// Six digits, so that names sort by number.
std::string FileNumber(int64_t number);

/// The start of the names of a write's files. The token comes before the number, so that appended
/// files sort after those that were there.
inline std::string FileStem(const std::string& token, int64_t number) {
  return "part-" + token + "-" + FileNumber(number);
}

/// Where files go. Both are called concurrently.
struct Destination {
  std::function<Result<std::shared_ptr<arrow::io::OutputStream>>(const FileWriters::File&)> create;
  std::function<Status(const Status& failure)> explain;
};

/// Writers on the run's threads.
std::shared_ptr<FileWriters> WriteOnThreads(std::shared_ptr<Run> run, int op,
                                            std::shared_ptr<const Sink> sink,
                                            Destination destination);

}  // namespace feedrail::internal
