#pragma once

#include <arrow/type_fwd.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "feedrail/storage/io_meter.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal {

struct Listing {
  std::vector<ListedEntry> entries;
  bool is_deep = false;  ///< As ListPage's.
};

/// Blocking requests to a store, with retries, the cache and counting. Errors name the path, hold
/// no credentials and keep their kind. Thread-safe.
class Transfer {
 public:
  /// `meter` must have a session if the storage is remote.
  Transfer(std::shared_ptr<const Storage> storage, std::shared_ptr<IoMeter> meter)
      : storage_(std::move(storage)), meter_(std::move(meter)), policy_(storage_->retry()) {}

  /// For cleaning up after a failure, which the server may well repeat.
  Transfer Impatient() const;

  Result<ObjectInfo> Stat(const std::string& path) const;

  /// Reads a range of the object that `listed` describes, and fails if it is another by now.
  /// Where the version is not known, the first one that the storage has seen counts.
  Result<Fetched> Read(const std::string& path, ObjectInfo listed, ByteRange range) const;

  /// Reads a whole object as it is now.
  Result<Fetched> ReadAll(const std::string& path) const;
  /// The same, and never from the cache.
  Result<Fetched> ReadFresh(const std::string& path) const;

  Result<Listing> List(const std::string& folder, bool deep) const;
  /// Whether anything lies below the path. Makes as few requests as tell.
  Result<bool> HasEntries(const std::string& folder) const;

  Status Put(const std::string& path, const arrow::Buffer& bytes, bool exclusive = false) const;
  /// These two succeed if it is gone afterwards.
  Status Delete(const std::string& path) const;
  Status DeleteFolder(const std::string& path) const;
  Status Rename(const std::string& from, const std::string& to) const;
  Status MakeFolders(const std::string& path) const;
  Status Sync(const std::string& path) const;

  /// Makes any request about `path` until it succeeds or the policy gives up.
  Status Retry(const std::string& path,
               const std::function<Status(const StopCheck&)>& attempt) const;

  const Storage& storage() const { return *storage_; }
  const std::shared_ptr<const Storage>& shared_storage() const { return storage_; }
  const std::shared_ptr<IoMeter>& meter() const { return meter_; }
  bool caches() const;

 private:
  Result<Fetched> Download(const std::string& path, const std::optional<ByteRange>& range,
                           const ObjectInfo& expected) const;
  Result<Fetched> ThroughCache(const std::string& path, const ObjectInfo& info,
                               const ByteRange& range) const;
  Result<ListPage> Page(const std::string& folder, bool deep, const std::string& page) const;

  std::shared_ptr<const Storage> storage_;
  std::shared_ptr<IoMeter> meter_;
  RetryPolicy policy_;
};

}  // namespace feedrail::internal
