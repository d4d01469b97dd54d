#include "feedrail/plan/plan.h"

#include <arrow/compute/expression.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "bindings/module.h"
#include "bindings/waiting.h"
#include "feedrail/exec/compile/executable.h"
#include "feedrail/operators/cast.h"
#include "feedrail/operators/expression.h"
#include "feedrail/operators/fill_null.h"
#include "feedrail/operators/projection.h"
#include "feedrail/operators/stack_columns.h"

namespace feedrail::internal {
namespace {

using Int = std::optional<int64_t>;
using Strings = std::vector<std::string>;
using BufferPtr = std::shared_ptr<arrow::Buffer>;
using ScalarPtr = std::shared_ptr<arrow::Scalar>;

Plan With(const Plan& plan, Result<OperatorPtr> op) { return plan.Apply(Unwrap(std::move(op))); }

arrow::compute::Expression Parse(const BufferPtr& expression) {
  return Unwrap(arrow::compute::Deserialize(expression));
}

std::shared_ptr<const Executable> Compiled(const Plan& plan) {
  return Interruptibly(
      [plan](const CancellationPtr& cancellation) { return Compile(plan, *cancellation); });
}

void BindColumnOperators(nb::class_<Plan>& plan) {
  plan.def("select_columns",
           [](const Plan& self, Strings names) {
             return With(self, SelectColumns(std::move(names)));
           })
      .def("drop_columns", [](const Plan& self,
                              Strings names) { return With(self, DropColumns(std::move(names))); })
      .def("rename_columns",
           [](const Plan& self, std::map<std::string, std::string> names) {
             return With(self, RenameColumns(std::move(names)));
           })
      .def("cast",
           [](const Plan& self, std::map<std::string, TypePtr> types) {
             return With(self, CastColumns(std::move(types)));
           })
      .def("fill_all_nulls",
           [](const Plan& self, ScalarPtr value) { return With(self, FillNull(std::move(value))); })
      .def("fill_nulls",
           [](const Plan& self, std::map<std::string, ScalarPtr> values) {
             return With(self, FillNull(std::move(values)));
           })
      .def("stack_columns",
           [](const Plan& self, Strings columns, std::string name, TypePtr type) {
             return With(self, StackColumns(std::move(columns), std::move(name), std::move(type)));
           })
      .def("filter",
           [](const Plan& self, const BufferPtr& expression) {
             return With(self, FilterByExpression(Parse(expression)));
           })
      .def("with_column", [](const Plan& self, std::string name, const BufferPtr& expression) {
        return With(self, WithColumn(std::move(name), Parse(expression)));
      });
}

void BindStreamOperators(nb::class_<Plan>& plan) {
  plan.def("limit", [](const Plan& self, int64_t rows) { return Unwrap(self.Limit(rows)); })
      .def(
          "repeat", [](const Plan& self, Int times) { return Unwrap(self.Repeat(times)); },
          "times"_a.none())
      .def(
          "shuffle",
          [](const Plan& self, Int seed, Int window, bool by_chunk, bool local) {
            return Unwrap(self.Shuffle({seed, window, by_chunk, local}));
          },
          "seed"_a.none(), "window"_a.none(), "by_chunk"_a, "local"_a)
      .def(
          "split",
          [](const Plan& self, double test_share, Int seed, bool is_test) {
            return Unwrap(self.Split(test_share, seed, is_test));
          },
          "test_share"_a, "seed"_a.none(), "is_test"_a)
      .def(
          "shard",
          [](const Plan& self, Int rank, Int world, Remainder remainder, Int rows) {
            return Unwrap(self.Shard({rank, world, remainder, rows}));
          },
          "rank"_a.none(), "world"_a.none(), "remainder"_a, "rows_per_rank"_a.none())
      .def_static("union",
                  [](const std::vector<Plan>& plans) { return Unwrap(Plan::Union(plans)); })
      .def_static(
          "mix",
          [](const std::vector<Plan>& plans, std::vector<double> weights, Int seed) {
            return Unwrap(Plan::Mix(plans, {std::move(weights), seed}));
          },
          "plans"_a, "weights"_a, "seed"_a.none());
}

}  // namespace

void BindPlan(nb::module_& m) {
  nb::enum_<Remainder>(m, "Remainder")
      .value("drop", Remainder::kDrop)
      .value("pad", Remainder::kPad)
      .value("keep", Remainder::kKeep);

  nb::class_<Plan> plan(m, "Plan");
  BindColumnOperators(plan);
  BindStreamOperators(plan);
  plan.def(
          "with_options",
          [](const Plan& self, Int seed, std::optional<int> threads, Int memory_limit,
             std::optional<std::string> cache_dir, Int cache_limit,
             std::map<std::string, int64_t> limits) {
            return Unwrap(self.WithOptions({seed, threads, memory_limit, std::move(cache_dir),
                                            cache_limit, std::move(limits)}));
          },
          "seed"_a.none(), "threads"_a.none(), "memory_limit"_a.none(), "cache_dir"_a.none(),
          "cache_limit"_a.none(), "limits"_a = std::map<std::string, int64_t>())
      .def_prop_ro("options",
                   [](const Plan& self) {
                     const Options& set = self.options();
                     return std::tuple(set.seed, set.threads, set.memory_limit, set.cache_dir,
                                       set.cache_limit, set.limits);
                   })
      .def_prop_ro("shuffles", &Plan::shuffles)
      .def_prop_ro("is_sharded", [](const Plan& self) { return self.sharding().has_value(); })
      .def_prop_ro("given_rank",
                   [](const Plan& self) -> std::optional<std::pair<int64_t, int64_t>> {
                     if (!self.sharding()) return std::pair(0, 1);
                     if (!self.sharding()->rank) return std::nullopt;
                     return std::pair(*self.sharding()->rank, *self.sharding()->world);
                   })
      .def("describe", [](const Plan& self) { return self.root().Show(); })
      .def("explain", [](const Plan& self) { return ToStr(Compiled(self)->explanation); })
      .def("splits_are_chosen", [](const Plan& self) { return Compiled(self)->splits_are_chosen; })
      .def("schema", [](const Plan& self) {
        SchemaPtr schema = Compiled(self)->schema;
        return schema ? std::optional(std::move(schema)) : std::nullopt;
      });
}

}  // namespace feedrail::internal
