#pragma once

#include <string>
#include <string_view>

#include "feedrail/formats/source.h"

namespace feedrail::internal {

/// A RunState that verifies what no one split can, such as a checksum over many of them.
///
/// On a cluster each task has its own, and sees only some of the splits. The driver has one more,
/// to which it adds what the tasks have left open.
class JointCheck : public RunState {
 public:
  /// Removes and encodes what the readers have found and what does not yet suffice for a verdict.
  virtual std::string TakeFindings() = 0;

  /// Adds the findings of another check of the same source. Fails with a DataError if they
  /// complete a proof of damage. Findings may arrive in any order, and more than once.
  virtual Status AddFindings(std::string_view findings) = 0;
};

}  // namespace feedrail::internal
