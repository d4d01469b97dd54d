#pragma once

#include <functional>
#include <set>
#include <string>

namespace feedrail::internal::json {

/// The keys of rows whose values are read as they were written.
using RawKeys = std::set<std::string, std::less<>>;

}  // namespace feedrail::internal::json
