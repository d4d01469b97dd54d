#include "feedrail/storage/http/exchange.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/strings.h"
#include "feedrail/storage/fork_lock.h"

namespace feedrail::internal {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr long kSocketBufferBytes = 256 << 10;
constexpr int64_t kLongestTlsRecord = 17 << 10;
constexpr size_t kMostIdleConnections = 128;

/// A pair of libcurl's handles, which keeps its connections between requests.
struct CurlHandles {
  void* multi = nullptr;
  void* easy = nullptr;
};

/// Lends the handles that were returned last, whose connection is the likeliest to be open.
class HandleLoan {
 public:
  explicit HandleLoan(const curl::Library& library) : curl_(library) {
    std::unique_lock lock(ForkLock());
    if (std::vector<CurlHandles>& idle = Idle(); !idle.empty()) {
      handles_ = idle.back();
      idle.pop_back();
      return;
    }
    lock.unlock();
    const curl::Call call;
    handles_ = {curl_.multi_init(), curl_.easy_init()};
  }

  ~HandleLoan() {
    const curl::Call call;
    if (handles_.multi != nullptr && handles_.easy != nullptr) {
      curl_.multi_remove_handle(handles_.multi, handles_.easy);
      curl_.easy_reset(handles_.easy);
      const std::scoped_lock lock(ForkLock());
      if (Idle().size() < kMostIdleConnections) {
        Idle().push_back(handles_);
        return;
      }
    }
    curl_.easy_cleanup(handles_.easy);
    curl_.multi_cleanup(handles_.multi);
  }

  HandleLoan(const HandleLoan&) = delete;
  HandleLoan& operator=(const HandleLoan&) = delete;

  const CurlHandles& get() const { return handles_; }

 private:
  /// A forked child forgets its parent's: even closing them would write to the parent's sockets.
  static std::vector<CurlHandles>& Idle() {
    static auto* const idle = new std::vector<CurlHandles>;
    static int generation = ForkGeneration();
    if (std::exchange(generation, ForkGeneration()) != ForkGeneration()) idle->clear();
    return *idle;
  }

  const curl::Library& curl_;
  CurlHandles handles_;
};

class CurlTransfer {
 public:
  CurlTransfer(const HttpSettings& settings, const BodyReader& read)
      : settings_(settings),
        curl_(*settings.curl),
        read_(read),
        headers_(nullptr, curl_.slist_free_all),
        loan_(curl_) {}

  Result<HttpHead> Run(const HttpRequest& request, const StopCheck& stop) {
    if (multi() == nullptr || easy() == nullptr) return Status::OutOfMemory("libcurl has none.");
    head_.url = request.url;
    ARROW_RETURN_NOT_OK(Prepare(request));
    ARROW_ASSIGN_OR_RAISE(const int code, Perform(stop));
    ARROW_RETURN_NOT_OK(failure_);
    if (code != curl::kOk && !has_enough_) return FailureFor(code);
    const char* location = nullptr;
    int64_t seconds = 0;
    curl_.easy_getinfo(easy(), curl::kRedirectUrl, &location);
    curl_.easy_getinfo(easy(), curl::kRetryAfter, &seconds);
    if (location != nullptr) head_.location = location;
    head_.retry_after = std::clamp<int64_t>(seconds, 0, INT32_MAX) * kSecond;
    return std::move(head_);
  }

 private:
  void* multi() const { return loan_.get().multi; }
  void* easy() const { return loan_.get().easy; }

  Status Prepare(const HttpRequest& request) {
    const curl::Call call;
    bool is_accepted = true;
    const auto set = [&](curl::Option option, auto value) {
      is_accepted = curl_.easy_setopt(easy(), option, value) == curl::kOk && is_accepted;
    };
    const auto or_null = [](const std::string& text) {
      return text.empty() ? nullptr : text.c_str();
    };
    const auto add = [&](const std::string& line) {
      headers_.reset(curl_.slist_append(headers_.release(), line.c_str()));
    };
    for (const auto& [name, value] : request.headers) {
      add(std::string(name).append(value.empty() ? ";" : ": ").append(value));
    }
    if (request.method == "HEAD") set(curl::kNoBody, 1L);
    if (request.method != "HEAD" && request.method != "GET") {
      set(curl::kCustomRequest, request.method.c_str());
    }
    if (request.method == "PUT" || request.method == "POST") {
      set(curl::kPostFieldSize, static_cast<int64_t>(request.body.size()));
      set(curl::kPostFields, request.body.empty() ? "" : request.body.data());
      add("Expect:");  // Spares a round trip.
      set(curl::kUploadBufferSize, kSocketBufferBytes);
    }
    if (!request.user.empty() || !request.password.empty()) {
      set(curl::kUserName, request.user.c_str());
      set(curl::kPassword, request.password.c_str());
    }
    if (!request.aws_region.empty()) {
      set(curl::kAwsSigV4, ("aws:amz:" + request.aws_region + ":s3").c_str());
    }
    if (request.url.starts_with("https")) {
      set(curl::kCaInfo, or_null(settings_.ca_file));
      set(curl::kCaPath, or_null(settings_.ca_folder));
    } else if (std::getenv("http_proxy") == nullptr) {  // NOLINT(concurrency-mt-unsafe)
      // The one variable that libcurl does not know in capitals.
      set(curl::kProxy, std::getenv("HTTP_PROXY"));  // NOLINT(concurrency-mt-unsafe)
    }
    if (request.decodes) set(curl::kAcceptEncoding, "identity");
    set(curl::kUrl, request.url.c_str());
    set(curl::kHttpHeader, headers_.get());
    set(curl::kProtocols, "http,https");
    set(curl::kHttpVersion, curl::kHttp11);
    set(curl::kUserAgent, "feedrail");
    set(curl::kConnectTimeoutMs, std::max<long>(1, settings_.connect_timeout / kMillisecond));
    set(curl::kBufferSize, kSocketBufferBytes);
    for (const curl::Option flag :
         {curl::kNoSignal, curl::kTcpKeepAlive, curl::kSuppressConnectHeaders, curl::kQuickExit}) {
      set(flag, 1L);
    }
    set(curl::kErrorBuffer, error_.data());
    set(curl::kHeaderFunction, &OnHeader);
    set(curl::kHeaderData, this);
    set(curl::kWriteFunction, &OnBody);
    set(curl::kWriteData, this);
    if (is_accepted && curl_.multi_add_handle(multi(), easy()) == 0) return {};
    return Status::IOError("libcurl refused the request. It must be 7.87 or later.");
  }

  Result<int> Perform(const StopCheck& stop) {
    Nanos moved = Now();
    while (true) {
      int running = 0;
      int ready = 0;
      const int64_t had = received_;
      if (const curl::Call call; curl_.multi_perform(multi(), &running) != 0) break;
      if (running == 0) {
        const curl::Message* done = curl_.multi_info_read(multi(), &running);
        if (done == nullptr) break;
        return done->data.code;
      }
      if (curl_.multi_poll(multi(), nullptr, 0, kPollMilliseconds, &ready) != 0) break;
      ARROW_RETURN_NOT_OK(stop());
      if (ready > 0 || received_ > had || !IsConnected()) moved = Now();
      if (Now() - moved > settings_.read_timeout) {
        return StoreError(StoreFailure::kTransient, "the request timed out: the server is silent.");
      }
    }
    return Status::IOError("libcurl could not carry out the request.");
  }

  /// While much of the body is to come, has the system wake this thread only for a full buffer.
  void Batch(int64_t received) {
    if (received_ == 0) curl_.easy_getinfo(easy(), curl::kBodyLength, &body_length_);
    received_ += received;
    const bool batches = body_length_ - received_ > kSocketBufferBytes + kLongestTlsRecord;
    if (std::exchange(batches_, batches) == batches) return;
    int socket = -1;
    curl_.easy_getinfo(easy(), curl::kActiveSocket, &socket);
    const int least = batches ? kSocketBufferBytes : 1;
    setsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, &least, sizeof least);
  }

  bool IsConnected() const {
    int64_t microseconds = 0;
    curl_.easy_getinfo(easy(), curl::kPretransferTime, &microseconds);
    return microseconds > 0;
  }

  Status FailureFor(int code) const {
    std::string text = error_[0] != '\0' ? error_.data() : curl_.easy_strerror(code);
    if (!text.ends_with('.')) text += '.';
    switch (code) {
      case curl::kUnknownHost:
      case curl::kUnknownProxy:
      case curl::kHandshakeFailed:
        return StoreError(StoreFailure::kMisaddressed, text);
      case curl::kCouldNotConnect:
      case curl::kWeirdReply:
      case curl::kPartialFile:
      case curl::kTimedOut:
      case curl::kGotNothing:
      case curl::kSendFailed:
      case curl::kReceiveFailed:
        return StoreError(StoreFailure::kTransient, text);
      default:
        return Status::IOError(text);
    }
  }

  static size_t OnHeader(const char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<CurlTransfer*>(self);
    const std::string_view line(data, size);
    if (line.starts_with("HTTP/")) {
      long status = 0;
      transfer.curl_.easy_getinfo(transfer.easy(), curl::kResponseCode, &status);
      transfer.head_.status = static_cast<int>(status);
      transfer.head_.headers = {};
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      transfer.head_.headers.Add(line.substr(0, colon), Stripped(line.substr(colon + 1)));
    }
    return size;
  }

  static size_t OnBody(const char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<CurlTransfer*>(self);
    const Result<bool> wants_more =
        Guarded([&] { return transfer.read_(transfer.head_, {data, size}); });
    transfer.Batch(static_cast<int64_t>(size));
    transfer.failure_ = wants_more.status();
    transfer.has_enough_ = !wants_more.ValueOr(false);
    return transfer.has_enough_ ? size + 1 : size;  // Any other count ends the transfer.
  }

  const HttpSettings& settings_;
  const curl::Library& curl_;
  const BodyReader& read_;
  std::unique_ptr<curl::List, void (*)(curl::List*)> headers_;
  std::array<char, curl::kErrorBytes> error_{};
  HttpHead head_;
  Status failure_;
  int64_t body_length_ = -1;
  int64_t received_ = 0;
  bool batches_ = false;
  bool has_enough_ = false;
  HandleLoan loan_;  ///< Last, as its handle points to the rest until it is returned.
};

}  // namespace

ReplyHeaders::ReplyHeaders(
    std::initializer_list<std::pair<std::string_view, std::string_view>> headers) {
  for (const auto& [name, value] : headers) Add(name, value);
}

void ReplyHeaders::Add(std::string_view name, std::string_view value) {
  constexpr size_t kUsualBytes = 1000;
  if (lines_.empty()) lines_.reserve(kUsualBytes);
  lines_.append(name).append(":").append(value).append("\n");
}

std::string_view ReplyHeaders::Find(std::string_view name) const {
  const std::string lower = Lowered(name);
  std::string_view found;
  for (std::string_view rest = lines_; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size() + 1);
    if (line.size() > name.size() && line[name.size()] == ':' &&
        EqualsInAnyCase(line.substr(0, name.size()), lower)) {
      found = line.substr(name.size() + 1);
    }
  }
  return found;
}

Result<HttpHead> Exchange(const HttpSettings& settings, const HttpRequest& request,
                          const BodyReader& read, const StopCheck& stop) {
  return CurlTransfer(settings, read).Run(request, stop);
}

}  // namespace feedrail::internal
