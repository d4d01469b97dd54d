#pragma once

#include <memory>

#include "feedrail/core/limits.h"
#include "feedrail/formats/json/raw_keys.h"
#include "feedrail/formats/text/format.h"

namespace feedrail::internal::json {

/// Infers types from the kinds of values. One that does not `infer` only binds given fields.
/// The `raw` keys are strings, whatever they hold.
std::unique_ptr<text::TypeInference> NewInference(bool infer, const Limits& limits,
                                                  size_t most_members, RawKeys raw);

}  // namespace feedrail::internal::json
