#include "feedrail/plan/plan.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include "bindings/arguments.h"
#include "bindings/bytes.h"
#include "bindings/waiting.h"
#include "feedrail/exec/compile/executable.h"
#include "feedrail/formats/format.h"
#include "feedrail/jobs/cache.h"
#include "feedrail/plan/facts.h"
#include "feedrail/plan/json_form.h"

namespace feedrail::internal {
namespace {

/// To be looked at, and never run.
std::shared_ptr<const Executable> Compiled(const Plan& plan) {
  return Interruptibly(
      [plan](const CancellationPtr& cancellation) -> Result<std::shared_ptr<const Executable>> {
        ARROW_ASSIGN_OR_RAISE(const Plan seen, WithoutUnmadeCaches(plan, *cancellation));
        return Compile(seen, *cancellation);
      });
}

std::pair<std::string, std::vector<nb::object>> PlanToJson(const Plan& plan) {
  PlanJson form = Unwrap(ToJsonForm(plan));
  std::vector<nb::object> objects;
  std::ranges::transform(form.slots, std::back_inserter(objects), ObjectOf);
  return {std::move(form.text), std::move(objects)};
}

Plan PlanFromJson(std::string text, const std::vector<nb::object>& objects) {
  PlanJson form{std::move(text)};
  for (const nb::handle object : objects) form.slots.push_back(SlotOf(object).value());
  return Unwrap(FromJsonForm(form));
}

std::optional<std::pair<int64_t, int64_t>> GivenRank(const Plan& plan) {
  const std::optional<Sharding>& sharding = plan.scope().sharding;
  if (!sharding) return std::pair(0, 1);
  return sharding->rank ? std::optional(std::pair(*sharding->rank, *sharding->world))
                        : std::nullopt;
}

}  // namespace

void BindPlan(nb::module_& m) {
  nb::class_<Plan>(m, "Plan")
      .def(nb::new_([](std::string_view step, std::vector<Plan> inputs, const Keywords& arguments) {
             return Unwrap(Plan::Make(step, ArgumentsOf(arguments), std::move(inputs)));
           }),
           "step"_a, "inputs"_a, "arguments"_a,
           "Adds a registered step, by its name and with named arguments.")
      .def("to_json", PlanToJson, "The steps, and the arguments that are not plain data.")
      .def_static("from_json", PlanFromJson, "text"_a, "objects"_a)
      .def(
          "with_options_of",
          [](const Plan& self, const Plan& other) {
            return Unwrap(self.Then(kOptionsStep, other.scope().options));
          },
          "other"_a)
      .def(
          "with_shards_of",
          [](const Plan& self, const Plan& other) {
            const std::optional<Sharding>& sharding = other.scope().sharding;
            return sharding ? Unwrap(self.Then(kShardStep, *sharding)) : self;
          },
          "other"_a)
      .def("whole_to_cache", [](const Plan& self) { return Unwrap(WholePlanToCache(self)); })
      .def_prop_ro("memory_limit",
                   [](const Plan& self) { return self.scope().options.memory_limit; })
      .def_prop_ro("shuffles", [](const Plan& self) { return self.scope().shuffles; })
      .def_prop_ro("is_sharded", [](const Plan& self) { return self.scope().sharding.has_value(); })
      .def_prop_ro("is_bucketed", [](const Plan& self) { return self.scope().is_bucketed; })
      .def_prop_ro("given_rank", GivenRank)
      .def_prop_ro("seed",
                   [](const Plan& self) { return Unwrap(Resolve(self.scope().options)).seed; })
      .def_prop_ro("reads_only_whole_caches", ReadsOnlyWholeCaches)
      .def_prop_ro("is_endless", IsEndless)
      .def_prop_ro("has_several_runs", HasSeveralRuns)
      .def_prop_ro("limits_uncounted_rows", LimitsUncountedRows)
      .def_prop_ro("shards_follow_each_other", ShardsFollowEachOther)
      .def_prop_ro("has_count_per_rank",
                   [](const Plan& self) {
                     const std::optional<Sharding>& sharding = self.scope().sharding;
                     return HasLimitPerRank(self) || (sharding && sharding->rows_per_rank);
                   })
      .def_prop_ro("is_cheap_to_preview", IsCheapToPreview)
      .def("outline", Outline)
      .def("explain", [](const Plan& self) { return ToStr(Compiled(self)->explanation); })
      .def("splits_are_chosen", [](const Plan& self) { return Compiled(self)->splits_are_chosen; })
      .def("schema", [](const Plan& self) {
        SchemaPtr schema = Compiled(self)->schema;
        return schema ? std::optional(std::move(schema)) : std::nullopt;
      });

  nb::class_<FileFormat>(m, "FileFormat")
      .def_ro("name", &FileFormat::name)
      .def_ro("extensions", &FileFormat::extensions)
      .def_ro("signature", &FileFormat::signature)
      .def_ro("reader", &FileFormat::reader)
      .def_ro("writer", &FileFormat::writer)
      .def_ro("picks_by_extension", &FileFormat::picks_by_extension)
      .def(
          "is_note",
          [](const FileFormat& self, const nb::bytes& path) {
            return IsNote(FromBytes(path), self.contents);
          },
          "path"_a, "Whether the name is that of a note beside data of this format.");
  m.def("formats", Registry<FileFormat>::All, nb::rv_policy::reference);
}

}  // namespace feedrail::internal
