#include "bindings/module.h"

#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/cpu.h"
#include "feedrail/core/launch.h"
#include "feedrail/core/machine.h"
#include "feedrail/formats/text/text.h"

namespace feedrail::internal {
namespace {

void BindMachine(nb::module_& m) {
  const nb::handle module = m;
  const auto share = [module] {
    if (nb::hasattr(module, "_refresh_hints")) module.attr("_refresh_hints")();
    return MachineShare();
  };
  m.def("cores", [share] { return share().cores; });
  m.def("memory_share", [share] { return share().memory_bytes; });
  m.def(
      "refresh_hints_with",
      [module](const nb::typed<nb::callable, nb::object()>& function) {
        module.attr("_refresh_hints") = function;
      },
      "function"_a);
  m.def(
      "set_machine_hints",
      [](int64_t local_ranks, int64_t cores, int64_t memory_bytes) {
        SetMachineHints({local_ranks, cores, memory_bytes});
      },
      "local_ranks"_a, "cores"_a, "memory_bytes"_a);

  nb::class_<Launch>(m, "Launch")
      .def_ro("rank", &Launch::rank)
      .def_ro("world", &Launch::world)
      .def_prop_ro("problem", [](const Launch& self) { return ToStr(self.problem); })
      .def_ro("local_rank", &Launch::local_rank)
      .def_ro("local_ranks", &Launch::local_ranks)
      .def_ro("guesses_local_ranks", &Launch::guesses_local_ranks);
  m.def(
      "find_launch", [](int64_t local_ranks) { return FindLaunch(OwnVariable, local_ranks); },
      "local_ranks"_a = 0);
}

}  // namespace
}  // namespace feedrail::internal

NB_MODULE(_core, m) {
  using namespace feedrail::internal;
  // A script may end with a loader still open.
  nb::set_leak_warnings(false);
  if (arrow::py::import_pyarrow() != 0) throw nb::python_error();

  BindSlots(m);
  BindStats(m);
  BindHttp(m);
  BindStorage(m);
  BindPlan(m);
  BindArrays(m);
  BindValues(m);
  BindSources(m);
  BindFunction(m);
  BindJobs(m);
  BindCommand(m);
  BindLoader(m);
  BindCluster(m);
  BindZarr(m);
  BindImages(m);

  m.def("describe_kernels", DescribeKernels);
  BindMachine(m);
  m.def("parse_bytes", [](const std::string& text) { return Unwrap(ParseBytes(text)); }, "text"_a);
  m.def(
      "knows_encoding", [](const std::string& name) { return CheckEncoding(name).ok(); }, "name"_a);
  m.def("shut_down", ShutDown);
}
