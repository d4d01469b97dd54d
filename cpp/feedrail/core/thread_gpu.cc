#include "feedrail/core/thread_gpu.h"

namespace feedrail::internal {

int& ThreadGpu::Slot() {
  thread_local int index = 0;
  return index;
}

}  // namespace feedrail::internal
