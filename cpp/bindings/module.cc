#include "bindings/module.h"

#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/cpu.h"
#include "feedrail/core/machine.h"
#include "feedrail/formats/text/text.h"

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
  m.def("cores", [] { return MachineShare().cores; });
  m.def("memory_share", [] { return MachineShare().memory_bytes; });
  m.def("parse_bytes", [](const std::string& text) { return Unwrap(ParseBytes(text)); }, "text"_a);
  m.def(
      "knows_encoding", [](const std::string& name) { return CheckEncoding(name).ok(); }, "name"_a);
  m.def("shut_down", ShutDown);
}
