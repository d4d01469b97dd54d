#pragma once

// What the fuzzer does with an input, for the formats whose findings the C++ tests replay from
// findings/. A target aborts on a wrong outcome, and returns whether the input gave rows.

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace feedrail::internal::fuzz {

/// Stands between the parts of an input.
constexpr std::string_view kSeparator = "<|>";

inline void Expect(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "fuzz target: %s\n", what.c_str());
  std::abort();
}

// The first byte of an input holds options: see each target, and seeds.py.
bool RunZarr(std::string_view input);
bool RunTar(std::string_view input);
bool RunNumPy(std::string_view input);
bool RunTokens(std::string_view input);
bool RunArrow(std::string_view input);
bool RunText(std::string_view input);
bool RunIndex(std::string_view input);
bool RunRowFile(std::string_view input);
bool RunState(std::string_view input);
bool RunStorage(std::string_view input);

std::vector<std::string> IndexSeeds();
std::vector<std::string> RowFileSeeds();
std::vector<std::string> StorageSeeds();

/// States saved at several points of each plan that RunState knows.
std::vector<std::string> StateSeeds();

}  // namespace feedrail::internal::fuzz
