#pragma once

#include "feedrail/core/thread_gpu.h"

namespace feedrail::internal {

/// Torch's current CUDA device on the calling thread, or 0 where CUDA is not in use. Needs the GIL.
int CurrentGpu();

/// Makes the device that an engine thread has inherited torch's current one there. Needs the GIL.
void AdoptInheritedGpu();

}  // namespace feedrail::internal
