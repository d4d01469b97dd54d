#include <nanobind/stl/tuple.h>

#include "bindings/bytes.h"
#include "bindings/module.h"
#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/printable.h"
#include "feedrail/jobs/drain.h"
#include "feedrail/stats/views.h"
#include "feedrail/stats/wording.h"

namespace feedrail::internal {
namespace {

std::tuple<int64_t, int64_t, int64_t, double> Progress(const RunStats& stats) {
  const IteratorReport loop = stats.Snapshot().iterator;
  return {loop.batches, loop.rows, loop.expected_rows,
          loop.total > 0 ? Seconds(loop.blocked) / Seconds(loop.total) : 0};
}

}  // namespace

void BindStats(nb::module_& m) {
  m.def("format_time", wording::Time, "seconds"_a);
  m.def("format_bytes", FormatBytes, "count"_a);
  m.def("format_percent", wording::Percent, "part"_a, "whole"_a);
  m.def("printable", [](const nb::bytes& text) { return Printable(FromBytes(text)); }, "text"_a);

  nb::class_<RunStats>(m, "RunStats")
      .def("text", [](const RunStats& self) { return ToStr(ToText(self.Snapshot())); })
      .def("json", [](const RunStats& self) { return ToJson(self.Snapshot()); })
      .def("trace",
           [](const RunStats& self) { return ToChromeTrace(self.Snapshot(), self.Events()); })
      .def("progress", Progress, "Batches, rows, expected rows or 0, and the share spent waiting.");

  nb::class_<StatsSlot>(m, "StatsSlot")
      .def(nb::init<>())
      .def("set", &StatsSlot::Set, "stats"_a)
      .def("get", [](const StatsSlot& self) {
        std::shared_ptr<RunStats> stats = self.Get();
        return stats ? std::optional(std::move(stats)) : std::nullopt;
      });
}

}  // namespace feedrail::internal
