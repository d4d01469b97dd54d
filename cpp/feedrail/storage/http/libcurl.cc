#include "feedrail/storage/http/libcurl.h"

#include <dlfcn.h>
#include <pthread.h>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/storage/fork_lock.h"

namespace feedrail::internal::curl {
namespace {

constexpr pthread_rwlock_t kOpenGate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t fork_gate = kOpenGate;
void (*openssl_thread_stop)() = nullptr;

/// OpenSSL frees what it keeps for a thread when that ends, under a lock that every new thread
/// needs. This does it earlier, while forks are kept off.
struct ThreadEnd {
  ~ThreadEnd() {
    pthread_rwlock_rdlock(&fork_gate);
    if (openssl_thread_stop != nullptr) openssl_thread_stop();
    pthread_rwlock_unlock(&fork_gate);
  }
};

void GateForks() {
  // A fork runs the newest handler first. A Call may take the locks of these two.
  std::ignore = BufferPool();
  std::ignore = ForkLock();
  pthread_atfork([] { pthread_rwlock_wrlock(&fork_gate); },
                 [] { pthread_rwlock_unlock(&fork_gate); }, [] { fork_gate = kOpenGate; });
}

Result<Library> OpenLibrary(const std::string& path) {
  void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return Status::IOError("cannot load libcurl through ", path, ".");
  bool has_all = true;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    has_all = has_all && function != nullptr;
  };
  Library library{};
  int (*global_init)(long) = nullptr;
  find(global_init, "curl_global_init");
  find(library.easy_init, "curl_easy_init");
  find(library.easy_reset, "curl_easy_reset");
  find(library.easy_cleanup, "curl_easy_cleanup");
  find(library.easy_setopt, "curl_easy_setopt");
  find(library.easy_getinfo, "curl_easy_getinfo");
  find(library.easy_strerror, "curl_easy_strerror");
  find(library.multi_init, "curl_multi_init");
  find(library.multi_cleanup, "curl_multi_cleanup");
  find(library.multi_add_handle, "curl_multi_add_handle");
  find(library.multi_remove_handle, "curl_multi_remove_handle");
  find(library.multi_perform, "curl_multi_perform");
  find(library.multi_poll, "curl_multi_poll");
  find(library.multi_info_read, "curl_multi_info_read");
  find(library.slist_append, "curl_slist_append");
  find(library.slist_free_all, "curl_slist_free_all");
  constexpr long kGlobalDefault = 3;
  if (!has_all || global_init(kGlobalDefault) != kOk) {
    return Status::IOError(path, " links no usable libcurl. Install pycurl from its wheel.");
  }
  find(library.sha256, "EVP_sha256");
  find(library.hmac, "HMAC");
  find(openssl_thread_stop, "OPENSSL_thread_stop");
  GateForks();
  return library;
}

}  // namespace

Call::Call() {
  thread_local const ThreadEnd end;
  pthread_rwlock_rdlock(&fork_gate);
}

Call::~Call() { pthread_rwlock_unlock(&fork_gate); }

Result<const Library*> Library::Load(const std::string& path) {
  static const auto* const loaded = new Result<Library>(OpenLibrary(path));
  ARROW_RETURN_NOT_OK(loaded->status());
  return &**loaded;
}

}  // namespace feedrail::internal::curl
