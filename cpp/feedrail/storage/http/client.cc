#include "feedrail/storage/http/client.h"

#include <arrow/util/string.h>
#include <arrow/util/uri.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "feedrail/core/strings.h"
#include "feedrail/storage/fork_lock.h"
#include "feedrail/storage/http/azure_signature.h"
#include "feedrail/storage/http/reply.h"
#include "feedrail/storage/versions.h"

namespace feedrail::internal {
namespace {

constexpr Nanos kAccessLasts = 60 * kSecond;
constexpr int kMostRedirects = 10;
constexpr size_t kLongestErrorBody = size_t{64} << 10;
constexpr size_t kLongestListingPage = size_t{256} << 20;

constexpr std::string_view kPlainInKeys = "-._~/";
constexpr std::string_view kPlainInUrls = "-._~/:?#[]@!$&'()*+,;=%";

std::string PercentEscaped(std::string_view text, std::string_view plain) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    const bool is_plain = (byte < 128 && std::isalnum(byte) != 0) || plain.find(c) != plain.npos;
    escaped += is_plain ? std::string(1, c) : "%" + arrow::HexEncode(&byte, 1);
  }
  return escaped;
}

std::string OriginOfUrl(std::string_view url) {
  return Lowered(url.substr(0, url.find_first_of("/?#", url.find(':') + 3)));
}

/// Takes "user:password@" out of the URL.
void SetAddress(std::string url, HttpRequest& request) {
  const size_t host = url.find(':') + 3;
  const size_t at = OriginOfUrl(url).rfind('@');
  if (at != std::string::npos && at >= host) {
    const std::string login = url.substr(host, at - host);
    const size_t colon = login.find(':');
    request.user = arrow::util::UriUnescape(login.substr(0, colon));
    if (colon != login.npos) request.password = arrow::util::UriUnescape(login.substr(colon + 1));
    url.erase(host, at + 1 - host);
  }
  request.url = PercentEscaped(url, kPlainInUrls);
}

}  // namespace

HttpClient::HttpClient(HttpSettings settings, FindAccess find_access, HttpHeaders headers)
    : settings_(std::move(settings)),
      find_access_(std::move(find_access)),
      headers_(std::move(headers)) {}

Result<std::shared_ptr<const BucketAccess>> HttpClient::AccessTo(const std::string& path,
                                                                 const BucketAccess* rejected,
                                                                 const StopCheck& stop) const {
  if (!is_object_store()) return nullptr;
  const std::string bucket = path.substr(0, path.find('/'));
  std::unique_lock lock(ForkLock());
  KnownAccess& known = buckets_[bucket];
  if (Now() < known.until && known.access.get() != rejected) return known.access;
  // Finding it anew may wait for the GIL, so one request does while the others go on.
  if (known.access && Now() < known.until + kAccessLasts) known.until = Now() + kSecond;
  lock.unlock();
  ARROW_ASSIGN_OR_RAISE(BucketAccess found, find_access_(bucket, stop));
  auto access = std::make_shared<const BucketAccess>(std::move(found));
  lock.lock();
  known = {access, Now() + kAccessLasts};
  return access;
}

Status HttpClient::Address(const std::string& path, const std::string& query,
                           const BucketAccess* access, HttpRequest& request) const {
  if (access == nullptr) {
    request.headers.insert(headers_.begin(), headers_.end());
    request.headers.emplace("accept-encoding", "identity");
    SetAddress(path, request);
    return {};
  }
  if (const std::string names = path + "/";
      names.find("/./") != names.npos || names.find("/../") != names.npos) {
    return Status::IOError("a key with a part that is . or .. would name another. Rename it.");
  }
  const size_t slash = std::min(path.find('/'), path.size());

  request.url = access->url + PercentEscaped(std::string_view(path).substr(slash), kPlainInKeys);
  const std::string both =
      query + (query.empty() || access->query.empty() ? "" : "&") + access->query;
  if (!both.empty()) request.url += "?" + both;
  request.headers.insert(access->headers.begin(), access->headers.end());
  // Only a store that would decompress an object by itself means its Content-Encoding so.
  if (access->stored_encoding.empty()) {
    request.decodes = false;
  } else {
    request.headers["accept-encoding"] = access->stored_encoding;
  }
  if (!access->azure_account.empty()) {
    return SignForAzure(*settings_.curl, access->azure_account, access->secret, request);
  }
  if (access->key_id.empty()) return {};
  // Uploads carry a Content-MD5 instead, which is signed.
  request.headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD";
  request.aws_region = access->aws_region;
  request.user = access->key_id;
  request.password = access->secret;
  return {};
}

Result<HttpReply> HttpClient::Perform(const std::string& path, const std::string& query,
                                      const HttpRequest& plain, const BodyReader& read,
                                      const StopCheck& stop) const {
  const auto send = [&](const BucketAccess* access) -> Result<HttpReply> {
    HttpRequest first = plain;
    ARROW_RETURN_NOT_OK(Address(path, query, access, first));
    return Follow(first, plain, read, stop);
  };
  ARROW_ASSIGN_OR_RAISE(const auto access, AccessTo(path, nullptr, stop));
  ARROW_ASSIGN_OR_RAISE(HttpReply reply, send(access.get()));
  if (access != nullptr && reply.head.status == 403)
    reply.head.hint_on_refusal = access->hint_on_refusal;
  if (access == nullptr || reply.head.ok() || !IsRejection(reply.head, reply.body)) return reply;
  ARROW_ASSIGN_OR_RAISE(const auto renewed, AccessTo(path, access.get(), stop));
  return *renewed == *access ? reply : send(renewed.get());
}

Result<HttpReply> HttpClient::Follow(const HttpRequest& first, const HttpRequest& plain,
                                     const BodyReader& read, const StopCheck& stop) const {
  HttpReply reply;
  const BodyReader route = [&](const HttpHead& head, std::string_view bytes) -> Result<bool> {
    if (head.ok()) return read(head, bytes);
    reply.body += bytes;
    return reply.body.size() < kLongestErrorBody;
  };
  HttpRequest elsewhere;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    Result<HttpHead> head = Exchange(settings_, redirects == 0 ? first : elsewhere, route, stop);
    if (FailureOf(head.status()) == StoreFailure::kMisaddressed && was_answered_) {
      return StoreError(StoreFailure::kTransient, head.status().message());
    }
    ARROW_ASSIGN_OR_RAISE(reply.head, std::move(head));
    was_answered_ = true;
    const bool reads = plain.method == "GET" || plain.method == "HEAD";
    if (reply.head.location.empty() || !(reads || reply.head.status >= 307)) return reply;
    // Once another origin has had a say, even the way back gets no credentials.
    const bool is_home = OriginOfUrl(reply.head.location) == OriginOfUrl(first.url) &&
                         (redirects == 0 || elsewhere.headers == first.headers);
    elsewhere = is_home ? first : plain;
    elsewhere.decodes = first.decodes;
    SetAddress(reply.head.location, elsewhere);
    reply.body.clear();
  }
  return Status::IOError("the server redirects more than ", kMostRedirects, " times.");
}

Result<HttpReply> HttpClient::Send(const std::string& path, const std::string& query,
                                   HttpRequest request, const StopCheck& stop) const {
  std::string body;
  const BodyReader read = [&](const HttpHead&, std::string_view bytes) -> Result<bool> {
    body += bytes;
    if (body.size() <= kLongestListingPage) return true;
    return Status::IOError("the server's listing is over 256 MiB long. Name the files instead.");
  };
  request.decodes = true;
  ARROW_ASSIGN_OR_RAISE(HttpReply reply, Perform(path, query, request, read, stop));
  if (reply.head.ok()) reply.body = std::move(body);
  return reply;
}

Result<Fetched> HttpClient::Get(const std::string& path, const std::optional<ByteRange>& range,
                                const ObjectInfo& expected, const StopCheck& stop) const {
  Gathering gathering(range, expected, is_object_store());
  const BodyReader read = std::bind_front(&Gathering::Take, &gathering);
  HttpRequest request{.method = "GET", .decodes = !range};
  // Each reply's own version is checked too, which is all that web servers can be relied on for.
  if (const std::string_view tag = EntityTag(expected.version); is_object_store() && !tag.empty()) {
    request.headers["if-match"] = tag;
  }
  for (bool is_complete = false; !is_complete;) {
    if (const auto wanted = gathering.wanted()) {
      request.headers["range"] = "bytes=" + std::to_string(wanted->offset) + "-" +
                                 std::to_string(wanted->offset + wanted->length - 1);
    }
    ARROW_ASSIGN_OR_RAISE(const HttpReply reply, Perform(path, "", request, read, stop));
    if (reply.head.status != 416) ARROW_RETURN_NOT_OK(StatusOfReply(reply.head, reply.body));
    ARROW_ASSIGN_OR_RAISE(is_complete, gathering.EndReply(reply.head));
  }
  return gathering.Finish();
}

Result<ObjectInfo> HttpClient::Stat(const std::string& path, const StopCheck& stop) const {
  ARROW_ASSIGN_OR_RAISE(const HttpReply reply, Send(path, "", {.method = "HEAD"}, stop));
  const Status status = StatusOfReply(reply.head, "");
  ObjectInfo info = InfoInReply(reply.head, is_object_store());
  // A page that is made for each request may give HEAD a length of 0.
  if (status.ok() && (info.is_folder || info.size >= (is_object_store() ? 0 : 1))) return info;
  if (IsTransient(status) || (IsNotFound(status) && !is_object_store())) return status;
  // The reply to HEAD has no body to tell a refusal from rejected credentials, or a missing key
  // from a missing bucket. And a signed URL is good for GET alone.
  ARROW_ASSIGN_OR_RAISE(Fetched first, Get(path, ByteRange{0, 1}, {}, stop));
  return std::move(first.info);
}

}  // namespace feedrail::internal
