#include "feedrail/storage/http/reply.h"

#include <arrow/buffer.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>
#include <utility>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/strings.h"
#include "feedrail/storage/versions.h"

namespace feedrail::internal {
namespace {

/// An object whose length the server does not state is read to its end for each range.
constexpr int64_t kLongestUnmeasured = int64_t{64} << 20;
/// Reading on is cheaper than a new connection.
constexpr int64_t kDrainedBytes = int64_t{64} << 10;
/// More room than this is made only as the bytes arrive.
constexpr int64_t kMostRoomOnTrust = int64_t{64} << 20;

bool IsAnyOf(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

/// The number that the text begins with, or -1.
int64_t LeadingNumber(std::string_view text) {
  int64_t number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number < 0 || number > INT64_MAX / 2 ? -1 : number;
}

int64_t NumberAfter(char mark, std::string_view text) {
  const size_t at = text.find(mark);
  return at == std::string_view::npos ? -1 : LeadingNumber(text.substr(at + 1));
}

std::string ErrorCode(const HttpHead& head, std::string_view body) {
  constexpr std::string_view kTag = "<Code>";
  constexpr size_t kLongest = 64;
  std::string_view code = head["x-ms-error-code"];
  if (const size_t tag = body.find(kTag); code.empty() && tag != std::string_view::npos) {
    code = body.substr(tag + kTag.size(), kLongest);
  }
  return {code.begin(),
          std::ranges::find_if_not(code, [](unsigned char c) { return std::isalnum(c) != 0; })};
}

/// "Thu, 31 Dec 2026 10:53:24 GMT" as "2026-12-31T10:53:24Z", which is how listings give it.
std::string IsoTime(std::string_view date) {
  constexpr std::string_view kMonths = "JanFebMarAprMayJunJulAugSepOctNovDec";
  constexpr size_t kLength = 29;
  if (date.size() != kLength) return "";
  const size_t month = std::min(kMonths.find(date.substr(8, 3)), kMonths.size()) / 3 + 1;
  std::string iso(date.substr(12, 4));
  iso.append(month < 10 ? "-0" : "-").append(std::to_string(month)).append("-");
  iso.append(date.substr(5, 2)).append("T").append(date.substr(17, 8)).append("Z");
  return iso;
}

}  // namespace

bool IsRejection(const HttpHead& head, std::string_view body) {
  const std::string code = ErrorCode(head, body);
  return head.status == 401 || IsAnyOf(code, {"ExpiredToken", "InvalidToken"}) ||
         (head.status == 403 &&
          !IsAnyOf(code, {"", "AccessDenied", "AuthorizationPermissionMismatch"}));
}

Status StatusOfReply(const HttpHead& head, std::string_view body) {
  if (head.ok()) return {};
  const int status = head.status;
  const std::string code = ErrorCode(head, body);
  const std::string answer = "the server answered HTTP " + std::to_string(status) +
                             (code.empty() ? "." : " (" + code + ").");
  if (IsAnyOf(code, {"NoSuchBucket", "ContainerNotFound"})) {
    return StoreError(StoreFailure::kNoBucket, "no such bucket.");
  }
  if (status == 404 || status == 410) return NotFound("no such file.");
  if (status == 412) return Changed();
  if (status == 403 && !IsRejection(head, body)) {
    return StoreError(StoreFailure::kForbidden, "access denied (HTTP 403)." + head.hint_on_refusal);
  }
  if (status == 408 || status == 429 || (status >= 500 && status != 501 && status != 505) ||
      IsAnyOf(code, {"RequestTimeout", "ConditionalRequestConflict", "OperationAborted"})) {
    const int64_t milliseconds =
        std::clamp<int64_t>(LeadingNumber(head["x-ms-retry-after-ms"]), 0, INT32_MAX);
    return StoreError(StoreFailure::kTransient, answer,
                      std::max(head.retry_after, milliseconds * kMillisecond));
  }
  if (status == 301 || code == "AuthorizationHeaderMalformed") {
    const std::string_view region = head["x-amz-bucket-region"];
    return Status::IOError(answer, " The bucket is in another region", region.empty() ? "" : ", ",
                           region, ". Give it as storage_options={'region_name': ...}.");
  }
  const bool blames_credentials =
      IsRejection(head, body) && !IsAnyOf(code, {"InvalidObjectState", "RequestTimeTooSkewed"});
  return Status::IOError(answer, blames_credentials ? " Check the credentials and the path." : "");
}

ObjectInfo InfoInReply(const HttpHead& head, bool is_object_store) {
  ObjectInfo info;
  info.size = head.status == 206 || head.status == 416 ? NumberAfter('/', head["content-range"])
                                                       : LeadingNumber(head["content-length"]);
  if (!head.ok()) return info;
  const std::string encoding = Lowered(head["content-encoding"]);
  for (const char* name : {"gzip", "zstd", "br", "deflate"}) {
    if (encoding.find(name) != std::string::npos) info.encoding = name;
  }
  const std::string tag(head["etag"]);
  const std::string_view modified = head["last-modified"];
  if (is_object_store) {
    if (!tag.empty())
      info.version = (tag.ends_with('"') ? tag : '"' + tag + '"') + IsoTime(modified);
    info.is_folder = head["x-ms-meta-hdi_isfolder"] == "true";
    return info;
  }
  // A page that is made for each request says that it changed just now.
  if (!tag.empty() || modified != head["date"]) info.version = tag + std::string(modified);
  const std::string address = head.url.substr(0, head.url.find('?'));
  info.is_folder = head["content-type"].starts_with("text/html") &&
                   (address.ends_with('/') || std::ranges::count(address, '/') == 2);
  return info;
}

Gathering::Gathering(std::optional<ByteRange> range, ObjectInfo expected, bool is_object_store)
    : range_(std::move(range)), expected_(std::move(expected)), is_object_store_(is_object_store) {}

std::optional<ByteRange> Gathering::wanted() const {
  if (!range_) return std::nullopt;
  return ByteRange{range_->offset + have_, range_->length - have_};
}

Status Gathering::BeginReply(const HttpHead& head) {
  const ObjectInfo earlier = std::exchange(info_, InfoInReply(head, is_object_store_));
  if (Status same = CheckUnchanged(expected_, info_); !same.ok()) {
    if (info_.size == expected_.size) {
      return same.WithMessage(same.message(), " If the server gives one content several ETags, ",
                              "pass storage_options={'check_versions': False}.");
    }
    if (info_.encoding.empty() || !CheckUnchanged({-1, expected_.version}, info_).ok()) return same;
    return Status::IOError("the server compresses the file as it sends it (Content-Encoding: ",
                           info_.encoding, "), so it cannot be read in ranges. Download it first.");
  }
  ARROW_RETURN_NOT_OK(CheckUnchanged(earlier, info_));
  had_ = have_;
  position_ = head.status == 206 ? NumberAfter(' ', head["content-range"]) : 0;
  if ((head.status != 200 && head.status != 206) || (head.status == 206 && !range_)) {
    return Status::IOError("the server answered HTTP ", head.status, ", and not with the file.");
  }
  if (position_ < 0 || (range_ && position_ > range_->offset + have_)) {
    return Status::IOError("the server sent another range than the one asked for.");
  }
  return {};
}

Status Gathering::Append(std::string_view bytes) {
  const int64_t needed = have_ + std::ssize(bytes);
  if (range_ && range_->room != nullptr) {
    std::memcpy(range_->room->mutable_data() + std::exchange(have_, needed), bytes.data(),
                bytes.size());
    return {};
  }
  if (bytes_ == nullptr) {
    const int64_t likely = range_ ? range_->length : info_.size;
    ARROW_ASSIGN_OR_RAISE(
        bytes_, arrow::AllocateResizableBuffer(std::clamp<int64_t>(likely, 0, kMostRoomOnTrust),
                                               CappedPool()));
  }
  if (needed > bytes_->size()) {
    const int64_t most = range_ ? range_->length : info_.size >= needed ? info_.size : INT64_MAX;
    ARROW_RETURN_NOT_OK(bytes_->Resize(std::clamp(2 * bytes_->size(), needed, most)));
  }
  if (!bytes.empty()) std::memcpy(bytes_->mutable_data() + have_, bytes.data(), bytes.size());
  have_ = needed;
  return {};
}

Result<bool> Gathering::Take(const HttpHead& head, std::string_view bytes) {
  if (position_ < 0) ARROW_RETURN_NOT_OK(BeginReply(head));
  const int64_t start = std::exchange(position_, position_ + std::ssize(bytes));
  if (!range_) {
    ARROW_RETURN_NOT_OK(Append(bytes));
    return true;
  }
  const int64_t offset = range_->offset + have_;
  const int64_t length = range_->length - have_;
  if (length > 0 && position_ > offset) {
    ARROW_RETURN_NOT_OK(Append(bytes.substr(offset - start, length)));
  }
  if (head.status == 200 && info_.size < 0) {
    if (position_ <= kLongestUnmeasured) return true;
    return Status::IOError("the server does not say how long the file is, and it is over 64 MiB, ",
                           "so it cannot be read in ranges. Download it first.");
  }
  const int64_t end = head.status == 200 ? info_.size : range_->offset + range_->length;
  return have_ < range_->length || std::abs(end - position_) <= kDrainedBytes;
}

Result<bool> Gathering::EndReply(const HttpHead& head) {
  if (head.status == 416 && range_) {
    const int64_t stated = InfoInReply(head, is_object_store_).size;
    if (stated < 0 && expected_.size > range_->offset + have_) return Changed();
    if (stated >= 0 || range_->offset + have_ == 0) info_.size = std::max<int64_t>(stated, 0);
    return true;
  }
  if (position_ < 0) ARROW_RETURN_NOT_OK(BeginReply(head));
  const int64_t end = std::exchange(position_, -1);
  if (head.status == 200 && (info_.size < 0 || !range_)) info_.size = end;
  if (head.status == 200 || have_ == range_->length || (info_.size >= 0 && end >= info_.size)) {
    return true;
  }
  if (have_ > had_) return false;
  return Status::IOError("the server sent none of the range that was asked for.");
}

Result<Fetched> Gathering::Finish() {
  if (range_ && range_->room != nullptr) {
    return Fetched{arrow::SliceBuffer(range_->room, 0, have_), std::move(info_)};
  }
  if (bytes_ == nullptr) return Fetched{arrow::Buffer::FromString(""), std::move(info_)};
  ARROW_RETURN_NOT_OK(bytes_->Resize(have_, /*shrink_to_fit=*/false));
  return Fetched{std::move(bytes_), std::move(info_)};
}

}  // namespace feedrail::internal
