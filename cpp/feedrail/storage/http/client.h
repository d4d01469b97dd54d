#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "feedrail/storage/http/exchange.h"

namespace feedrail::internal {

/// Where a bucket is, and how its requests prove who makes them.
struct BucketAccess {
  std::string url;  ///< A slash and a key follow it.
  HttpHeaders headers;
  std::string query;  ///< Escaped, and added to each request's own.
  std::string aws_region;
  std::string azure_account;
  std::string key_id;  ///< With `secret`, S3's keys.
  std::string secret;  ///< Alone, Azure's account key.
  /// The Accept-Encoding for which the store sends an object's bytes as it keeps them.
  std::string stored_encoding;
  std::string hint_on_refusal;  ///< A sentence for the user, with a space in front.

  bool operator==(const BucketAccess&) const = default;
};

struct HttpReply {
  HttpHead head;
  std::string body;
};

/// Speaks to S3, GCS, Azure and web servers, which all read an object by HEAD and GET. It follows
/// redirects, and sends headers and credentials to the first origin alone. Thread-safe.
class HttpClient {
 public:
  /// Is asked again each minute and after a rejection, for credentials that expire.
  using FindAccess = std::function<Result<BucketAccess>(const std::string&, const StopCheck&)>;

  /// With `find_access`, paths are "bucket/key". Without, they are URLs, which get `headers`.
  HttpClient(HttpSettings settings, FindAccess find_access, HttpHeaders headers);

  /// As Store's.
  Result<ObjectInfo> Stat(const std::string& path, const StopCheck& stop) const;
  Result<Fetched> Get(const std::string& path, const std::optional<ByteRange>& range,
                      const ObjectInfo& expected, const StopCheck& stop) const;

  /// Any other request. `query` is escaped. A reply of any status is a success: see StatusOfReply.
  Result<HttpReply> Send(const std::string& path, const std::string& query, HttpRequest request,
                         const StopCheck& stop) const;

 private:
  struct KnownAccess {
    std::shared_ptr<const BucketAccess> access;
    Nanos until = 0;
  };

  bool is_object_store() const { return find_access_ != nullptr; }
  /// Null for a web server. It is found anew if it is `rejected`.
  Result<std::shared_ptr<const BucketAccess>> AccessTo(const std::string& path,
                                                       const BucketAccess* rejected,
                                                       const StopCheck& stop) const;
  /// Gives the request its URL and credentials.
  Status Address(const std::string& path, const std::string& query, const BucketAccess* access,
                 HttpRequest& request) const;
  /// `read` gets the body of a success, and the reply that of a failure.
  Result<HttpReply> Perform(const std::string& path, const std::string& query,
                            const HttpRequest& plain, const BodyReader& read,
                            const StopCheck& stop) const;
  /// Sends `first`, and `plain` wherever that is redirected to another origin.
  Result<HttpReply> Follow(const HttpRequest& first, const HttpRequest& plain,
                           const BodyReader& read, const StopCheck& stop) const;

  HttpSettings settings_;
  FindAccess find_access_;
  HttpHeaders headers_;
  mutable std::map<std::string, KnownAccess> buckets_;  ///< Guarded by ForkLock.
  mutable std::atomic<bool> was_answered_ = false;
};

}  // namespace feedrail::internal
