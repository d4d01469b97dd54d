#pragma once

#include <arrow/io/type_fwd.h>
#include <arrow/type_fwd.h>

#include <memory>
#include <string>

#include "feedrail/core/status.h"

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
  virtual ~Sink() = default;

  /// The operator's name in statistics: "write_tfrecords".
  virtual std::string name() const = 0;

  /// The files' ending, with its dot: ".tfrecord.gz".
  virtual std::string extension() const = 0;

  /// Starts a file. Fails with SchemaError, naming the column, for a type that it cannot hold.
  virtual Result<std::unique_ptr<FileWriter>> Open(
      std::shared_ptr<arrow::io::OutputStream> stream,
      const std::shared_ptr<arrow::Schema>& schema) const = 0;
};

using SinkPtr = std::shared_ptr<const Sink>;

}  // namespace feedrail::internal
