#include "bindings/current_gpu.h"

#include "bindings/gil.h"

namespace feedrail::internal {
namespace {

nb::object CurrentGpuFunction(const char* name) {
  return nb::module_::import_("feedrail._functions.current_gpu").attr(name);
}

}  // namespace

int CurrentGpu() { return IsExiting() ? 0 : nb::cast<int>(CurrentGpuFunction("current")()); }

void AdoptInheritedGpu() {
  if (ThreadGpu::Index() == 0) return;
  try {
    // It fails only once CUDA has, which the next call into CUDA reports.
    const auto adopted = CallPython(CurrentGpuFunction("adopt"), {nb::int_(ThreadGpu::Index())});
    if (!adopted.ok()) adopted.status().Warn();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("choosing the GPU of one of Feedrail's threads");
  }
}

}  // namespace feedrail::internal
