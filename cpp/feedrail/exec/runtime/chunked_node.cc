#include "feedrail/exec/runtime/chunked_node.h"

#include <algorithm>
#include <utility>

namespace feedrail::internal {
namespace {

constexpr int64_t kChunkEnd = -1;

struct Slice {
  CursorPtr state;
  int64_t begin = 0;
  int64_t end = 0;
};

struct Place {
  CursorPtr from;
  CursorPtr to;
  int64_t consumed = 0;
  int64_t rows = 0;
  std::vector<Slice> backlog;

  static Place Decode(const CursorPtr& cursor) {
    if (!cursor) return {};
    const auto& [values, children] = *cursor;
    Place place{children.at(0), children.at(1), values.at(0), values.at(1), {}};
    for (size_t i = 2; i < children.size(); ++i) {
      place.backlog.push_back({children[i], values.at(2 * i - 2), values.at(2 * i - 1)});
    }
    return place;
  }

  CursorPtr Encode() const {
    Cursor cursor{{consumed, rows}, {from, to}};
    if (consumed == 0 || consumed == rows) cursor = {{0, 0}, {consumed == 0 ? from : to, nullptr}};
    for (const Slice& slice : backlog) {
      if (slice.begin == slice.end) continue;
      cursor.values.insert(cursor.values.end(), {slice.begin, slice.end});
      cursor.children.push_back(slice.state);
    }
    return std::make_shared<const Cursor>(std::move(cursor));
  }

  /// Says the same with the rest of the current chunk as backlog, and `from` as the only state.
  Place Settled() const {
    if (consumed == 0) return *this;
    Place settled{.from = to, .backlog = backlog};
    settled.backlog.push_back({from, consumed, rows});
    return settled;
  }
};

/// Serves the backlog, then the main stream less the rows that were consumed.
class ResumedStream final : public Stream {
 public:
  ResumedStream(std::shared_ptr<const ChunkedNode> node, Place place, StreamContext context)
      : node_(std::move(node)), place_(std::move(place)), context_(std::move(context)) {}

  Result<std::optional<Block>> Next() override {
    const Nanos start = Now();
    Timeline skipped;
    while (true) {
      if (!stream_) ARROW_RETURN_NOT_OK(OpenNext());
      const Nanos asked = Now();
      ARROW_ASSIGN_OR_RAISE(std::optional<Block> block, stream_->Next());
      if (block && skip_ > 0) {
        AppendWait(skipped, block->timeline, skipped.empty() ? start : asked, Now(), kNoOperator);
        skip_ -= block->TakeFront(skip_).num_rows();
        if (block->num_rows() == 0) continue;
        block->timeline = std::exchange(skipped, {});
      }
      if (place_.backlog.empty()) return block;
      if (block) return FromBacklog(*std::move(block));
      FinishSlice();
    }
  }

 private:
  Status OpenNext() {
    using Extent = ChunkedNode::Extent;
    if (place_.backlog.empty()) {
      skip_ = place_.consumed;
      return node_->OpenState(place_.from, context_, Extent::kAll).Value(&stream_);
    }
    const Slice& slice = place_.backlog.front();
    skip_ = slice.begin;
    const Extent extent = slice.end == kChunkEnd ? Extent::kOneChunk : Extent::kAFewChunks;
    return node_->OpenState(slice.state, context_, extent).Value(&stream_);
  }

  Block FromBacklog(Block block) {
    Slice& slice = place_.backlog.front();
    if (slice.end != kChunkEnd) block = block.TakeFront(slice.end - slice.begin);
    block.resume_point = ResumePoint([place = place_](int64_t consumed) {
      Place after = place;
      after.backlog.front().begin += consumed;
      return after.Encode();
    });
    slice.begin += block.num_rows();
    if (slice.begin == slice.end) FinishSlice();
    return block;
  }

  void FinishSlice() {
    stream_.reset();
    place_.backlog.erase(place_.backlog.begin());
  }

  std::shared_ptr<const ChunkedNode> node_;
  Place place_;
  StreamContext context_;
  StreamPtr stream_;
  int64_t skip_ = 0;
};

}  // namespace

ResumePoint ChunkedNode::ResumePointIn(CursorPtr from, CursorPtr to, int64_t rows, int64_t offset) {
  return ResumePoint([from = std::move(from), to = std::move(to), rows](int64_t consumed) {
           return Place{from, to, consumed, rows, {}}.Encode();
         })
      .Advanced(offset);
}

Result<StreamPtr> ChunkedNode::Open(const CursorPtr& cursor, const StreamContext& context) const {
  Place place = Place::Decode(cursor);
  if (place.consumed == 0 && place.backlog.empty()) {
    return OpenState(place.from, context, Extent::kAll);
  }
  // Rows that are skipped by number have to come in the order in which they were numbered.
  StreamContext ordered = context;
  ordered.ordered = true;
  return std::make_unique<ResumedStream>(Self<ChunkedNode>(), std::move(place), std::move(ordered));
}

Result<CursorPtr> ChunkedNode::Reshard(const Cursors& cursors, ShardAssigner& assigner,
                                       const StreamContext& context) const {
  Cursors states;
  std::vector<Slice> slices;
  for (const CursorPtr& cursor : cursors) {
    const Place place = Place::Decode(cursor).Settled();
    states.push_back(place.from);
    slices.insert(slices.end(), place.backlog.begin(), place.backlog.end());
  }
  // A slice of unknown length cannot be divided, so it is dealt like a single row.
  const auto size = [](const Slice& slice) {
    return slice.end == kChunkEnd ? 1 : slice.end - slice.begin;
  };
  int64_t total = 0;
  for (const Slice& slice : slices) total += size(slice);
  const ShardAssigner::Share share = assigner.Assign(total);
  Place dealt;
  int64_t start = 0;
  for (const Slice& slice : slices) {
    const int64_t begin = std::max(share.begin - start, int64_t{0});
    const int64_t end = std::min(share.end - start, size(slice));
    start += size(slice);
    if (begin >= end) continue;
    dealt.backlog.push_back(slice.end == kChunkEnd
                                ? slice
                                : Slice{slice.state, slice.begin + begin, slice.begin + end});
  }
  ARROW_ASSIGN_OR_RAISE(dealt.from, ReshardStates(states, assigner, context));
  return dealt.Encode();
}

bool ChunkedNode::Accepts(const Cursor& cursor) const {
  const auto& [values, children] = cursor;
  if (children.size() < 2 || values.size() != 2 * children.size() - 2) return false;
  int64_t rows = 0;
  for (size_t i = 0; i < values.size(); i += 2) {
    const int64_t end = values[i + 1] == kChunkEnd ? values[i] : values[i + 1];
    if (values[i] < 0 || end < values[i] || !IsCount(end)) return false;
    rows += end;
    if (!IsCount(rows)) return false;
  }
  return std::ranges::all_of(
      children, [&](const CursorPtr& state) { return !state || AcceptsState(*state); });
}

Result<int64_t> ChunkedNode::Count(const CursorPtr& cursor, const StreamContext& context) const {
  const Place place = Place::Decode(cursor).Settled();
  ARROW_ASSIGN_OR_RAISE(int64_t count, CountState(place.from, context));
  for (const Slice& slice : place.backlog) {
    count = AddCounts(count, slice.end == kChunkEnd ? kUnknownCount : slice.end - slice.begin);
  }
  return count;
}

}  // namespace feedrail::internal
