#include <map>
#include <nlohmann/json.hpp>

#include "feedrail/stats/attribution.h"
#include "feedrail/stats/views.h"

namespace feedrail::internal {
namespace {

using TraceJson = nlohmann::ordered_json;

constexpr int kProcess = 1;

double Micros(Nanos time) { return static_cast<double>(time) / 1000; }

std::string SpanName(const Span& span, const Report& report) {
  if (span.activity == Activity::kQueued) return "wait";
  if (span.activity == Activity::kWork) return report.operators[span.op].info.name;
  return kStageNames[static_cast<size_t>(StageOf(span.activity))];
}

TraceJson TraceSlice(const std::string& name, const char* category, const Span& span, int thread,
                     Nanos started) {
  return {{"name", name},
          {"cat", category},
          {"ph", "X"},
          {"ts", Micros(span.begin - started)},
          {"dur", Micros(span.end - span.begin)},
          {"pid", kProcess},
          {"tid", thread}};
}

TraceJson Label(const char* what, int thread, const std::string& name) {
  return {
      {"name", what}, {"ph", "M"}, {"pid", kProcess}, {"tid", thread}, {"args", {{"name", name}}}};
}

}  // namespace

std::string ToChromeTrace(const Report& report, const Trace& trace) {
  TraceJson events = TraceJson::array();
  // Threads are numbered in the order in which they began, after two tracks of our own. The loop
  // has a track because it may move between threads.
  constexpr int kLoop = 2;
  constexpr int kGap = 3;
  std::map<int, int> numbers;
  events.push_back(Label("process_name", 0, "feedrail"));
  events.push_back(Label("thread_name", kLoop, "loop"));
  for (const auto& [span, thread] : trace.events) {
    const std::string name = SpanName(span, report);
    if (span.activity == Activity::kQueued) {
      events.push_back(TraceSlice(name, "loop", span, kLoop, trace.started));
      continue;
    }
    const auto [number, is_new] = numbers.emplace(thread, kGap + 1 + numbers.size());
    if (is_new) events.push_back(Label("thread_name", number->second, name));
    const bool is_work = span.activity == Activity::kWork;
    TraceJson slice =
        TraceSlice(name, is_work ? "operator" : "stage", span, number->second, trace.started);
    if (span.op != kNoOperator) slice["args"]["operator"] = span.op;
    if (span.storage_share > 0) slice["args"]["storage_share"] = span.storage_share;
    events.push_back(std::move(slice));
  }
  if (trace.forgotten.end > trace.forgotten.begin) {
    events.push_back(Label("thread_name", kGap, "not recorded"));
    events.push_back(TraceSlice("not recorded", "gap", trace.forgotten, kGap, trace.started));
  }
  const TraceJson json = {{"traceEvents", std::move(events)}, {"displayTimeUnit", "ms"}};
  return json.dump(-1, ' ', false, TraceJson::error_handler_t::replace);
}

}  // namespace feedrail::internal
