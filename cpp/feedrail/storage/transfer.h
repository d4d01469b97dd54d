#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <string>

#include "feedrail/core/clock.h"
#include "feedrail/storage/driver.h"
#include "feedrail/storage/io_meter.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal {

/// How long to wait before the next attempt: between half and all of a delay that doubles, so that
/// ranks do not retry in step.
Nanos Backoff(int failures);

/// An object's content, from Transfer::ReadAll.
struct Content {
  std::shared_ptr<arrow::Buffer> bytes;
  /// If set, the store did not say how long the object is, and `bytes` may stop short of its end,
  /// about once in 256. This is the buffer that it begins. Io::Parse deals with that.
  std::shared_ptr<arrow::Buffer> received;
};

/// Blocking reads of objects, with retries, the cache and counting. Errors name the path and hold
/// no credentials; IsNotFound and IsForbidden apply to them. Thread-safe.
class Transfer {
 public:
  /// `meter` must have a session if the storage is remote.
  Transfer(std::shared_ptr<const Storage> storage, std::shared_ptr<IoMeter> meter)
      : storage_(std::move(storage)), meter_(std::move(meter)) {}

  Result<ObjectInfo> Stat(const std::string& path) const;

  /// Reads a range, which is cut short only by the object's end. Pass what is known about the
  /// object: a cache that is not told its version has to ask. A size of -1 means unknown.
  Result<std::shared_ptr<arrow::Buffer>> Read(const std::string& path, ObjectInfo info,
                                              int64_t offset, int64_t length) const;

  /// Reads a whole object. A positive `likely_limit`, a size that it hardly ever exceeds, saves a
  /// request on S3. Give it only if the content is to be parsed by Io::Parse, with a parser that
  /// notices a missing end.
  Result<Content> ReadAll(const std::string& path, int64_t likely_limit) const;

  /// The exact content, for one whose `received` is set.
  Result<std::shared_ptr<arrow::Buffer>> Complete(const std::string& path,
                                                  const Content& content) const;

  bool caches() const;

 private:
  template <typename Attempt>
  auto Retrying(const std::string& path, const Attempt& attempt) const -> decltype(attempt());
  Result<std::shared_ptr<arrow::Buffer>> Download(const std::string& path, int64_t size,
                                                  int64_t offset, int64_t length) const;

  std::shared_ptr<const Storage> storage_;
  std::shared_ptr<IoMeter> meter_;
};

}  // namespace feedrail::internal
