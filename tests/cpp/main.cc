// Runs every test, or those whose name contains the first argument.

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "test.h"

namespace feedrail::test {
namespace {

std::vector<std::pair<const char*, void (*)()>>& Tests() {
  static std::vector<std::pair<const char*, void (*)()>> tests;
  return tests;
}

std::atomic<bool> current_failed = false;

}  // namespace

bool Register(const char* name, void (*body)()) {
  Tests().emplace_back(name, body);
  return true;
}

void Fail(const char* file, int line, const std::string& message, bool fatal) {
  current_failed = true;
  std::printf("%s:%d: %s\n", file, line, message.c_str());
  if (fatal) throw std::runtime_error("a requirement failed");
}

}  // namespace feedrail::test

int main(int argc, char** argv) {
  using feedrail::test::current_failed;
  // Indexes of the tests' files do not belong in the user's cache.
  const auto caches =
      std::filesystem::temp_directory_path() / ("feedrail-caches-" + std::to_string(getpid()));
  setenv("XDG_CACHE_HOME", caches.c_str(), 1);
  int passed = 0;
  int failed = 0;
  for (const auto& [name, body] : feedrail::test::Tests()) {
    if (argc > 1 && std::string_view(name).find(argv[1]) == std::string_view::npos) continue;
    current_failed = false;
    try {
      body();
    } catch (const std::exception& error) {
      current_failed = true;
      std::printf("%s\n", error.what());
    }
    if (current_failed) std::printf("FAILED: %s\n", name);
    ++(current_failed ? failed : passed);
  }
  std::error_code ignored;
  std::filesystem::remove_all(caches, ignored);
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed == 0 && passed > 0 ? 0 : 1;
}
