#include "feedrail/stats/mix_ledger.h"

#include <algorithm>

#include "feedrail/core/bisect.h"

namespace feedrail::internal {
namespace {

/// The rows that a function leaves out never reach the loop, and must not pile up.
constexpr int64_t kMostRowsUnderway = int64_t{4} << 20;

void AddToShare(MixDrawn::Row row, MixReport& mix) {
  MixReport::Share& share = mix.datasets[row.dataset];
  ++share.rows;
  share.tokens += row.tokens;
}

}  // namespace

int64_t MixLedger::Underway::Before(int64_t end) const {
  return std::clamp<int64_t>(end - turn, 0, std::ssize(rows));
}

void MixLedger::Add(const MixDrawn& drawn) {
  MixReport& mix = mixes_[drawn.op];
  if (mix.datasets.empty()) {
    mix.op = drawn.op;
    for (const std::string& name : drawn.names) mix.datasets.push_back({name});
  }
  mix.has_tokens = mix.has_tokens || drawn.has_tokens;
  if (!drawn.reaches_loop) {
    for (const MixDrawn::Row row : drawn.rows) AddToShare(row, mix);
  } else if (!drawn.rows.empty()) {
    followed_ = &mix;
    auto& rows = streams_.try_emplace(drawn.stream, Underway{drawn.turn}).first->second.rows;
    rows.insert(rows.end(), drawn.rows.begin(), drawn.rows.end());
    underway_ += std::ssize(drawn.rows);
  }
}

void MixLedger::CatchUp(int64_t delivered) {
  const int64_t due =
      std::min(underway_, std::max(delivered - delivered_, underway_ - kMostRowsUnderway));
  if (due <= 0) return;
  int64_t last = 0;
  for (const auto& [number, stream] : streams_) {
    last = std::max(last, stream.turn + std::ssize(stream.rows));
  }
  // The turn in which the loop stands.
  const int64_t turn = FirstWhere(0, last, [&](int64_t tried) {
    int64_t rows = 0;
    for (const auto& [number, stream] : streams_) rows += stream.Before(tried + 1);
    return rows >= due;
  });
  const int64_t total = delivered_ + due;
  for (const int64_t end : {turn, turn + 1}) {
    for (auto& [number, stream] : streams_) {
      Deliver(stream, std::min(stream.Before(end), total - delivered_));
    }
  }
}

void MixLedger::Deliver(Underway& stream, int64_t rows) {
  const auto end = stream.rows.begin() + rows;
  std::for_each(stream.rows.begin(), end, [&](MixDrawn::Row row) { AddToShare(row, *followed_); });
  stream.rows.erase(stream.rows.begin(), end);
  stream.turn += rows;
  underway_ -= rows;
  delivered_ += rows;
}

std::vector<MixReport> MixLedger::reports() const {
  std::vector<MixReport> all;
  all.reserve(mixes_.size());
  for (const auto& [op, mix] : mixes_) all.push_back(mix);
  return all;
}

}  // namespace feedrail::internal
