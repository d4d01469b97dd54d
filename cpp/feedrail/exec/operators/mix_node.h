#pragma once

#include "feedrail/exec/operators/mix_stream.h"

namespace feedrail::internal {

/// Opens, shares out, counts and skips the rows of a mix.
NodePtr MakeMixNode(MixSetup setup);

}  // namespace feedrail::internal
