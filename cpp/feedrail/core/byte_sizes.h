#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "feedrail/core/status.h"

namespace feedrail::internal {

constexpr int64_t kMiB = int64_t{1} << 20;

/// Reads "512MiB", "1.5 GB" or "4096". Units are B, kB, MB, GB, TB and KiB, MiB, GiB, TiB.
Result<int64_t> ParseBytes(std::string_view text);

/// "512 B", "1.5 MiB".
std::string FormatBytes(double bytes);

}  // namespace feedrail::internal
