#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/printable.h"
#include "feedrail/stats/advice.h"
#include "feedrail/stats/model.h"
#include "feedrail/stats/views.h"
#include "feedrail/stats/wording.h"

namespace feedrail::internal {
namespace {

using TextTable = std::vector<std::vector<std::string>>;

std::string TimeText(Nanos time) { return wording::Time(Seconds(time)); }

std::string BytesText(int64_t bytes) { return FormatBytes(static_cast<double>(bytes)); }

/// In characters, not in the bytes of UTF-8.
size_t Width(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

/// The first column flush left, the others flush right.
std::string Render(const TextTable& table) {
  std::vector<size_t> widths(table[0].size());
  for (const auto& row : table) {
    for (size_t c = 0; c < row.size(); ++c) widths[c] = std::max(widths[c], Width(row[c]));
  }
  std::string text;
  for (const auto& row : table) {
    for (size_t c = 0; c < row.size(); ++c) {
      const std::string padding(widths[c] - Width(row[c]), ' ');
      text += c == 0 ? row[c] + padding : "  " + padding + row[c];
    }
    text += '\n';
  }
  return text;
}

std::string Operators(const Report& report) {
  TextTable table = {{"operator", "blocks", "elapsed", "wall", "CPU", "rows", "bytes",
                      "peak memory", "loop waited"}};
  std::string notes;
  for (const OperatorReport& op : report.operators) {
    table.push_back({op.info.name, wording::Count(op.wall.count), TimeText(op.elapsed),
                     TimeText(op.wall.total), TimeText(op.cpu.total), wording::Count(op.rows.total),
                     BytesText(op.bytes.total), BytesText(op.peak_memory), TimeText(op.blocked)});
    if (op.storage > 0) {
      notes += op.info.name + " spent " + TimeText(op.storage) + " on storage and " +
               TimeText(op.wall.total - op.storage) + " decoding; the loop waited " +
               TimeText(op.blocked_on_storage) + " for storage.\n";
    }
    if (op.skipped > 0)
      notes += op.info.name + " skipped " + wording::Count(op.skipped) + " bad inputs.\n";
  }
  return Render(table) + notes;
}

std::string MixShares(const Report& report) {
  const auto percent = [](int64_t part, int64_t whole) {
    const int64_t tenths =
        std::llround(1000 * static_cast<double>(part) / std::max(1.0, static_cast<double>(whole)));
    return std::to_string(tenths / 10) + "." + std::to_string(tenths % 10) + "%";
  };
  std::string text;
  for (const MixReport& mix : report.mixes) {
    TextTable table = {{"mixed from", "rows", "share"}};
    if (mix.has_tokens) table[0].insert(table[0].end(), {"tokens", "share"});
    const MixReport::Share all = mix.Total();
    for (const auto& [name, rows, tokens] : mix.datasets) {
      table.push_back({Printable(name), wording::Count(rows), percent(rows, all.rows),
                       wording::Count(tokens), percent(tokens, all.tokens)});
      table.back().resize(table[0].size());
    }
    text += Render(table) + "\n";
  }
  return text;
}

/// Where the time of the user's own code went.
std::string UserCode(const Report& report) {
  TextTable table = {{"your code", "at once", "per row", "computing", "with the GIL", "asleep",
                      "wanting the GIL", "wanting a core"}};
  for (const Contributor& part : Model(report).parts) {
    const double wall = part.wall();
    if (!part.runs_user_code() || wall == 0) continue;
    const double cost = (part.cpu + part.asleep) / part.rows;
    table.push_back({part.name, wording::Count(std::llround(part.width)), wording::Time(cost),
                     wording::Percent(part.cpu, wall), wording::Percent(part.gil, wall),
                     wording::Percent(part.asleep, wall), wording::Percent(part.gil_wait, wall),
                     wording::Percent(part.core_wait, wall)});
  }
  return table.size() > 1 ? Render(table) + "\n" : "";
}

std::string LoopSection(const IteratorReport& loop) {
  std::string text = "Loop: " + wording::Count(loop.batches) + " batches, " +
                     wording::Count(loop.rows) + " rows; blocked " + TimeText(loop.blocked) +
                     ", user " + TimeText(loop.user) + ", total " + TimeText(loop.total) +
                     "; first batch after " + TimeText(loop.first_batch) + "\n";
  if (loop.rows_dropped > 0) text += "Rows dropped: " + wording::Count(loop.rows_dropped) + "\n";
  if (loop.rows_repeated > 0) text += "Rows repeated: " + wording::Count(loop.rows_repeated) + "\n";
  TextTable table = {{"stage", "loop waited", "work"}};
  for (size_t i = 0; i < kStageNames.size(); ++i) {
    if (loop.blocked_by[i] == 0 && loop.work[i].count == 0) continue;
    table.push_back({kStageNames[i], TimeText(loop.blocked_by[i])});
    if (loop.work[i].count > 0) table.back().push_back(TimeText(loop.work[i].total));
  }
  return text + Render(table);
}

std::string ClusterLine(const Report& report) {
  if (report.cluster_cores == 0) return "";
  std::set<std::string> nodes;
  for (const OperatorReport& op : report.operators) {
    for (const auto& [node, tasks] : op.tasks_per_node) nodes.insert(node);
  }
  return "Cluster: " + wording::CountOf(report.cluster_cores, "CPU") + ", tasks on " +
         wording::CountOf(std::ssize(nodes), "node") +
         "; blocks fetched: " + wording::Count(report.iterator.fetched_local) +
         " from this node, " + wording::Count(report.iterator.fetched_remote) + " from others\n";
}

}  // namespace

std::string ToText(const Report& report) {
  const Bottleneck bottleneck = FindBottleneck(report);
  std::string text = bottleneck.advice() + "\n\n" + Operators(report) + "\n" + MixShares(report) +
                     UserCode(report) + LoopSection(report.iterator) + "\n" + ClusterLine(report);
  if (report.io.requests > 0) {
    text += "Storage: " + wording::Count(report.io.requests) + " requests, " +
            BytesText(report.io.bytes) + ", " + wording::Count(report.io.retries) + " retries";
    if (report.io.missing_chunks > 0)
      text += ", " + wording::Count(report.io.missing_chunks) + " missing chunks";
    text += '\n';
  }
  text += "Memory: peak " + BytesText(report.memory.peak) + " of " + BytesText(report.memory.limit);
  if (report.memory.spilled > 0) text += ", " + BytesText(report.memory.spilled) + " spilled";
  return text;
}

}  // namespace feedrail::internal
