#include "feedrail/storage/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <csignal>

#include "feedrail/storage/descriptor.h"
#include "feedrail/storage/versions.h"

namespace feedrail::internal {
namespace {

/// The kernel allows a process some 65,000 mappings of all kinds.
constexpr int kMostMappedFiles = 4096;

std::atomic<int64_t> mapped_bytes = 0;
std::atomic<int> mapped_files = 0;

/// Where a thread that is copying goes if a page is missing.
thread_local sigjmp_buf* volatile bus_error_exit = nullptr;
struct sigaction former_bus_action;

std::atomic<bool> was_passed_on = false;

void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  const bool is_fault = info->si_code > 0;
  if (is_fault && bus_error_exit != nullptr) siglongjmp(*bus_error_exit, 1);
  // It is for the former handler, unless that has passed it back. A fault happens again on return.
  const struct sigaction end_process{};
  sigaction(signal, was_passed_on.exchange(true) ? &end_process : &former_bus_action, nullptr);
  if (!is_fault) raise(signal);
}

/// Ray, Python's faulthandler and others install handlers of their own at any time.
void CatchBusErrors() {
  struct sigaction found{};
  sigaction(SIGBUS, nullptr, &found);
  if (found.sa_sigaction == OnBusError) return;
  struct sigaction action{};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &found);
  if (found.sa_sigaction == OnBusError) return;  // Another thread was first.
  former_bus_action = found;
  was_passed_on = false;
}

[[gnu::noinline]] void CopyRanges(const uint8_t* from, std::span<const int64_t> offsets,
                                  int64_t bytes, uint8_t* out) {
  for (const int64_t offset : offsets) out = std::copy_n(from + offset, bytes, out);
}

}  // namespace

std::unique_ptr<MappedFile> MappedFile::Open(const FileEntry& listed, int64_t most_bytes) {
  if (mapped_bytes + listed.size > most_bytes || mapped_files >= kMostMappedFiles) return nullptr;
  const Descriptor file(listed.path, O_RDONLY);
  struct stat now{};
  if (!file || fstat(file.get(), &now) != 0 || now.st_size != listed.size ||
      !CheckUnchanged(listed.info(), LocalInfo(listed.path, now)).ok()) {
    return nullptr;
  }
  void* start = mmap(nullptr, listed.size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) return nullptr;
  mapped_bytes += listed.size;
  ++mapped_files;
  return std::make_unique<MappedFile>(std::span(static_cast<uint8_t*>(start), listed.size));
}

int64_t MappedFile::BytesInProcess() { return mapped_bytes; }

MappedFile::~MappedFile() {
  munmap(pages_.data(), pages_.size());
  mapped_bytes -= std::ssize(pages_);
  --mapped_files;
}

bool MappedFile::Copy(std::span<const int64_t> offsets, int64_t bytes, uint8_t* out) const {
  const auto is_inside = [&](int64_t at) { return at >= 0 && bytes <= std::ssize(pages_) - at; };
  if (!std::ranges::all_of(offsets, is_inside)) return false;
  return Read([&](const uint8_t* from) { CopyRanges(from, offsets, bytes, out); });
}

bool MappedFile::Read(const std::function<void(const uint8_t*)>& use) const {
  CatchBusErrors();
  sigjmp_buf on_error;
  if (sigsetjmp(on_error, 1) != 0) {
    bus_error_exit = nullptr;
    return false;
  }
  bus_error_exit = &on_error;
  use(pages_.data());
  bus_error_exit = nullptr;
  return true;
}

}  // namespace feedrail::internal
