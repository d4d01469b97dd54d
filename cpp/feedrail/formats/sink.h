#pragma once

#include <arrow/io/type_fwd.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "feedrail/core/batches.h"

namespace feedrail::internal {

/// Encodes one file. One thread at a time may call it, not always the same one.
class FileWriter {
 public:
  virtual ~FileWriter() = default;

  /// Appends rows, which have the schema given to Sink::Open and may be a slice.
  virtual Status Write(const arrow::RecordBatch& rows) = 0;

  /// Writes whatever is buffered and the file's ending. The caller closes the stream.
  virtual Status Finish() = 0;
};

/// A file format to write. Naming, parallelism and publishing are the engine's. Thread-safe.
class Sink {
 public:
  using Stream = std::shared_ptr<arrow::io::OutputStream>;
  using Opened = Result<std::unique_ptr<FileWriter>>;

  /// `open` does the work of Open, on any number of threads at once.
  Sink(std::string name, std::string extension,
       std::function<Opened(Stream, const SchemaPtr&)> open)
      : name_(std::move(name)), extension_(std::move(extension)), open_(std::move(open)) {}

  /// The operator's name in statistics: "write_tfrecords".
  const std::string& name() const { return name_; }

  /// The files' ending, with its dot: ".tfrecord.gz".
  const std::string& extension() const { return extension_; }

  /// Starts a file. Fails with SchemaError, naming the column, for a type that it cannot hold.
  Opened Open(Stream stream, const SchemaPtr& schema) const {
    return open_(std::move(stream), schema);
  }

 private:
  std::string name_;
  std::string extension_;
  std::function<Opened(Stream, const SchemaPtr&)> open_;
};

using SinkPtr = std::shared_ptr<const Sink>;

}  // namespace feedrail::internal
