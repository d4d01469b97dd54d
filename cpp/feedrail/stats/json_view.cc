#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "feedrail/stats/advice.h"
#include "feedrail/stats/model.h"
#include "feedrail/stats/views.h"

namespace feedrail::internal {
namespace {

using ReportJson = nlohmann::ordered_json;

ReportJson Counts(const Summary& s) {
  return {{"min", s.min}, {"max", s.max}, {"mean", s.mean()}, {"total", s.total}};
}

ReportJson TimesAsJson(const Summary& s) {
  // Work between blocks is in the total only, which must not lift the mean above the maximum.
  return {{"min", Seconds(s.min)},
          {"max", Seconds(s.max)},
          {"mean", std::min(s.mean() * 1e-9, Seconds(s.max))},
          {"total", Seconds(s.total)}};
}

std::string NodeName() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

ReportJson TasksPerNode(const OperatorReport& op) {
  if (op.tasks_per_node.empty()) return ReportJson::object({{NodeName(), op.wall.count}});
  return op.tasks_per_node;
}

/// Where a part's wall time went.
ReportJson Usage(const Contributor& part) {
  constexpr std::array kBehaviours = {"idle", "computes", "holds_gil", "sleeps", "waits_for_gil"};
  return {{"behaviour", kBehaviours[static_cast<size_t>(part.behaviour())]},
          {"computing_s", part.cpu},
          {"holding_gil_s", part.gil},
          {"asleep_s", part.asleep},
          {"gil_wait_s", part.gil_wait},
          {"core_wait_s", part.core_wait}};
}

ReportJson DescribeAsJson(const OperatorReport& op, const Contributor& part) {
  return {{"name", op.info.name},
          {"blocks", op.wall.count},
          {"elapsed_s", Seconds(op.elapsed)},
          {"wall_s", TimesAsJson(op.wall)},
          {"cpu_s", TimesAsJson(op.cpu)},
          {"rows", Counts(op.rows)},
          {"bytes", Counts(op.bytes)},
          {"peak_memory_bytes", op.peak_memory},
          {"blocked_s", Seconds(op.blocked)},
          {"skipped", op.skipped},
          {"tasks_per_node", TasksPerNode(op)},
          {"concurrency", op.concurrency},
          {"storage_s", Seconds(op.storage)},
          {"blocked_on_storage_s", Seconds(op.blocked_on_storage)},
          {"memory_stalls", op.memory_stalls},
          {"usage", Usage(part)}};
}

ReportJson DescribeAsJson(const IteratorReport& loop, const Model& model) {
  ReportJson blocked_by;
  ReportJson work;
  ReportJson usage;
  for (size_t i = 0; i < kStageNames.size(); ++i) {
    blocked_by[kStageNames[i]] = Seconds(loop.blocked_by[i]);
    const auto stage = static_cast<Stage>(i);
    if (stage != Stage::kProductionWait && stage != Stage::kOther) {
      work[kStageNames[i]] = TimesAsJson(loop.work[i]);
      usage[kStageNames[i]] = Usage(model.parts[model.IndexOf(stage)]);
    }
  }
  const bool has_fetched = loop.fetched_local + loop.fetched_remote > 0;
  return {{"batches", loop.batches},
          {"rows", loop.rows},
          {"bytes", loop.bytes},
          {"total_s", Seconds(loop.total)},
          {"user_s", Seconds(loop.user)},
          {"blocked_s", Seconds(loop.blocked)},
          {"first_batch_s", Seconds(loop.first_batch)},
          {"blocked_by", blocked_by},
          {"work_s", work},
          {"usage", usage},
          {"opening_s", Seconds(loop.opening)},
          {"prefetch_batches", loop.prefetch_batches},
          {"prefetched_bytes", loop.prefetched_bytes},
          {"peak_prefetched_bytes", loop.peak_prefetched_bytes},
          {"blocks_local", has_fetched ? loop.fetched_local : loop.blocks_local},
          {"blocks_remote", loop.fetched_remote},
          {"blocks_unknown", 0},
          {"rows_dropped", loop.rows_dropped},
          {"rows_repeated", loop.rows_repeated}};
}

ReportJson DescribeAsJson(const MixReport& mix) {
  const auto share = [](int64_t part, int64_t whole) {
    return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0.0;
  };
  const auto if_tokens = [&](const ReportJson& figure) {
    return mix.has_tokens ? figure : ReportJson();
  };
  const MixReport::Share all = mix.Total();
  ReportJson datasets = ReportJson::object();
  for (const auto& [name, rows, tokens] : mix.datasets) {
    datasets[name] = {{"rows", rows},
                      {"row_share", share(rows, all.rows)},
                      {"tokens", if_tokens(tokens)},
                      {"token_share", if_tokens(share(tokens, all.tokens))}};
  }
  return {{"operator", mix.op}, {"datasets", datasets}};
}

}  // namespace

std::string ToJson(const Report& report) {
  ReportJson operators = ReportJson::array();
  const Model model(report);
  for (const Contributor& part : model.parts) {
    if (part.op != nullptr) operators.push_back(DescribeAsJson(*part.op, part));
  }
  ReportJson mixes = ReportJson::array();
  for (const MixReport& mix : report.mixes) mixes.push_back(DescribeAsJson(mix));
  const Bottleneck bottleneck = FindBottleneck(report);
  const ReportJson json = {{"operators", operators},
                           {"mixes", mixes},
                           {"iterator", DescribeAsJson(report.iterator, model)},
                           {"io",
                            {{"requests", report.io.requests},
                             {"bytes", report.io.bytes},
                             {"retries", report.io.retries},
                             {"missing_chunks", report.io.missing_chunks}}},
                           {"memory",
                            {{"limit_bytes", report.memory.limit},
                             {"peak_bytes", report.memory.peak},
                             {"spilled_bytes", report.memory.spilled}}},
                           {"machine",
                            {{"cores", report.cores},
                             {"threads", report.threads},
                             {"cluster_cores", report.cluster_cores},
                             {"cpu_s", model.Cpu()}}},
                           {"bottleneck",
                            {{"name", bottleneck.name},
                             {"finding", bottleneck.finding},
                             {"remedy", bottleneck.remedy},
                             {"advice", bottleneck.advice()},
                             {"predicted_speedup", bottleneck.speedup}}}};
  return json.dump(-1, ' ', false, ReportJson::error_handler_t::replace);
}

}  // namespace feedrail::internal
