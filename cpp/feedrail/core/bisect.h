#pragma once

#include <cstdint>

namespace feedrail::internal {

/// The least number in [least, most] for which `holds` is true, as it is from there on. `most` if
/// there is none.
template <typename Test>
int64_t FirstWhere(int64_t least, int64_t most, const Test& holds) {
  while (least < most) {
    const int64_t middle = least + (most - least) / 2;
    if (holds(middle)) {
      most = middle;
    } else {
      least = middle + 1;
    }
  }
  return least;
}

}  // namespace feedrail::internal
