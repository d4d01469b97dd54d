#include "feedrail/exec/runtime/chunked_node.h"

#include <algorithm>
#include <utility>

namespace feedrail::internal {
namespace {

constexpr int64_t kChunkEnd = -1;

/// Rows [begin, end) counted from `state`. `end` may be kChunkEnd, wherever that turns out to be.
struct ChunkSlice {
  CursorPtr state;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t weighting = 0;

  auto fields() { return std::tie(state, begin, end); }
};

/// Around a ChunkCursor, unless all these are 0: its weighting, then those of its backlog.
struct WeightedCursor {
  CursorPtr inner;
  std::vector<int64_t> weightings;

  auto fields() { return std::tie(inner, weightings); }
};

/// `consumed` of the `rows` rows of the chunk between the states `from` and `to` are gone. `rows`
/// may be kChunkEnd. Before the rest comes the backlog, which other ranks had left.
struct ChunkCursor {
  CursorPtr from;
  CursorPtr to;
  int64_t consumed = 0;
  int64_t rows = 0;
  std::vector<ChunkSlice> backlog;
  int64_t weighting = 0;

  auto fields() { return std::tie(from, to, consumed, rows, backlog); }

  static std::optional<ChunkCursor> TryDecode(const Cursor& cursor) {
    const auto weighted = TryDecodeCursor<WeightedCursor>(cursor);
    if (!weighted || !weighted->inner) return TryDecodeCursor<ChunkCursor>(cursor);
    std::optional<ChunkCursor> at = TryDecodeCursor<ChunkCursor>(*weighted->inner);
    const std::vector<int64_t>& numbers = weighted->weightings;
    if (!at || numbers.size() != at->backlog.size() + 1 || !std::ranges::all_of(numbers, IsCount)) {
      return std::nullopt;
    }
    at->weighting = numbers[0];
    for (size_t i = 1; i < numbers.size(); ++i) at->backlog[i - 1].weighting = numbers[i];
    return at;
  }

  static ChunkCursor Decode(const CursorPtr& cursor) {
    return cursor ? TryDecode(*cursor).value() : ChunkCursor();
  }

  /// In its shortest form.
  CursorPtr Encode() const {
    ChunkCursor brief = *this;
    if (consumed == 0 || consumed == rows)
      brief = {.from = consumed == 0 ? from : to, .backlog = backlog};
    std::erase_if(brief.backlog, [](const ChunkSlice& slice) { return slice.begin == slice.end; });
    std::vector<int64_t> weightings = {brief.weighting};
    for (const ChunkSlice& slice : brief.backlog) weightings.push_back(slice.weighting);
    CursorPtr inner = EncodeCursor(std::move(brief));
    if (std::ranges::max(weightings) == 0) return inner;
    return EncodeCursor(WeightedCursor{std::move(inner), std::move(weightings)});
  }

  /// Says the same with the rest of the current chunk as backlog, and `from` as the only state.
  ChunkCursor Settled() const {
    if (consumed == 0) return *this;
    ChunkCursor settled{.from = to, .backlog = backlog};
    settled.backlog.push_back({from, consumed, rows, weighting});
    return settled;
  }

  /// For going on under the context's weights. If the chunk is cut short, `to` is out of date.
  ChunkCursor Under(const StreamContext& context, const ChunkedNode& node) const {
    if (consumed == 0 || weighting == context.weighting) return *this;
    ChunkCursor cut = *this;
    cut.from = node.CutShort(from, consumed);
    return cut.from ? cut : Settled();
  }
};

/// For rows that a subclass has made, or found, under a weighting.
ResumePoint WithWeighting(ResumePoint inner, int64_t weighting) {
  if (weighting == 0) return inner;
  return ResumePoint([inner = std::move(inner), weighting](int64_t consumed) {
    ChunkCursor after = ChunkCursor::Decode(inner.After(consumed));
    after.weighting = weighting;
    return after.Encode();
  });
}

/// For the rows of the first slice of the backlog.
ResumePoint InBacklog(ChunkCursor place) {
  return ResumePoint([place = std::move(place)](int64_t consumed) {
    ChunkCursor after = place;
    after.backlog.front().begin += consumed;
    return after.Encode();
  });
}

/// Serves the backlog, then the main stream less the rows that were consumed.
class ResumedStream final : public Stream {
 public:
  ResumedStream(std::shared_ptr<const ChunkedNode> node, ChunkCursor place, StreamContext context)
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
      if (place_.backlog.empty()) {
        if (block) block->resume_point = WithWeighting(block->resume_point, context_.weighting);
        return block;
      }
      if (block) return FromBacklog(*std::move(block));
      FinishSlice();
    }
  }

 private:
  Status OpenNext() {
    using Extent = ChunkedNode::Extent;
    StreamContext again = context_;
    again.kept = std::make_shared<RowsToKeep>(RowsToKeep{place_.consumed, kEndless, context_.kept});
    if (place_.backlog.empty()) {
      skip_ = place_.consumed;
      return node_->OpenState(place_.from, again, Extent::kAll).Value(&stream_);
    }
    const ChunkSlice& slice = place_.backlog.front();
    skip_ = again.kept->skip = slice.begin;
    if (slice.end != kChunkEnd) again.kept->most = slice.end - slice.begin;
    again.weighting = slice.weighting;
    const Extent extent = slice.end == kChunkEnd ? Extent::kOneChunk : Extent::kAFewChunks;
    return node_->OpenState(slice.state, again, extent).Value(&stream_);
  }

  Block FromBacklog(Block block) {
    ChunkSlice& slice = place_.backlog.front();
    if (slice.end != kChunkEnd) block = block.TakeFront(slice.end - slice.begin);
    block.resume_point = InBacklog(place_);
    slice.begin += block.num_rows();
    if (slice.begin == slice.end) FinishSlice();
    return block;
  }

  void FinishSlice() {
    stream_.reset();
    place_.backlog.erase(place_.backlog.begin());
  }

  std::shared_ptr<const ChunkedNode> node_;
  ChunkCursor place_;
  StreamContext context_;
  StreamPtr stream_;
  int64_t skip_ = 0;
};

}  // namespace

ResumePoint ChunkedNode::ResumePointIn(CursorPtr from, CursorPtr to, int64_t rows, int64_t offset) {
  return ResumePoint([from = std::move(from), to = std::move(to), rows](int64_t consumed) {
           return ChunkCursor{from, to, consumed, rows, {}}.Encode();
         })
      .Advanced(offset);
}

Result<StreamPtr> ChunkedNode::Open(const CursorPtr& cursor, const StreamContext& context) const {
  ChunkCursor place = ChunkCursor::Decode(cursor).Under(context, *this);
  if (place.consumed == 0 && place.backlog.empty() && context.weighting == 0) {
    return OpenState(place.from, context, Extent::kAll);
  }
  // Rows that are skipped by number have to come in the order in which they were numbered.
  StreamContext ordered = context;
  ordered.ordered = true;
  return std::make_unique<ResumedStream>(Self<ChunkedNode>(), std::move(place), std::move(ordered));
}

Result<Cursors> ChunkedNode::Reshard(const Cursors& cursors, ShardAssigner& assigner,
                                     const StreamContext& context) const {
  Cursors states;
  std::vector<ChunkSlice> slices;
  for (const CursorPtr& cursor : cursors) {
    ChunkCursor place = ChunkCursor::Decode(cursor);
    if (const ChunkCursor cut = place.Under(context, *this);
        cut.consumed > 0 && cut.from != place.from) {
      // Where counts cannot tell the end of the shorter chunk, the whole one is finished.
      const Result<Spot> last = FindFrom(cut.from, cut.consumed - 1, context);
      if (!last.status().IsNotImplemented()) ARROW_RETURN_NOT_OK(last);
      if (last.ok() && !last->is_past_end()) {
        place = ChunkCursor::Decode(
            WithWeighting(last->resume_point, context.weighting).After(last->offset + 1));
      }
    }
    place = place.Settled();
    states.push_back(place.from);
    slices.insert(slices.end(), place.backlog.begin(), place.backlog.end());
  }
  // A slice of unknown length cannot be divided, so it is assigned like a single row.
  const auto size = [](const ChunkSlice& slice) {
    return slice.end == kChunkEnd ? 1 : slice.end - slice.begin;
  };
  std::vector<int64_t> starts = {0};
  for (const ChunkSlice& slice : slices) starts.push_back(starts.back() + size(slice));
  const std::vector<ShardAssigner::Share> shares = assigner.Assign(starts.back());
  ARROW_ASSIGN_OR_RAISE(Cursors result, ReshardStates(states, assigner, context));
  for (size_t rank = 0; rank < shares.size(); ++rank) {
    ChunkCursor own{.from = std::move(result[rank])};
    size_t i = std::ranges::upper_bound(starts, shares[rank].begin) - starts.begin() - 1;
    for (; i < slices.size() && starts[i] < shares[rank].end; ++i) {
      const ChunkSlice& slice = slices[i];
      const int64_t begin = std::max(shares[rank].begin - starts[i], int64_t{0});
      const int64_t end = std::min(shares[rank].end - starts[i], size(slice));
      if (begin >= end) continue;
      own.backlog.push_back(
          slice.end == kChunkEnd
              ? slice
              : ChunkSlice{slice.state, slice.begin + begin, slice.begin + end, slice.weighting});
    }
    result[rank] = own.Encode();
  }
  return result;
}

Result<Spot> ChunkedNode::Find(const CursorPtr& cursor, int64_t row,
                               const StreamContext& context) const {
  ChunkCursor place = ChunkCursor::Decode(cursor).Under(context, *this);
  int64_t passed = 0;
  for (auto slice = place.backlog.begin(); slice != place.backlog.end(); ++slice) {
    if (slice->end == kChunkEnd) return OnlyDataTells();
    const int64_t rows = slice->end - slice->begin;
    if (row >= passed + rows) {
      passed += rows;
      continue;
    }
    place.backlog.erase(place.backlog.begin(), slice);
    return Spot{InBacklog(std::move(place)), rows, row - passed, row - passed, passed + rows - row};
  }
  row -= passed;
  ARROW_ASSIGN_OR_RAISE(Spot spot, FindFrom(place.from, place.consumed + row, context));
  if (spot.is_past_end()) {
    return Spot::PastEnd(passed + std::max<int64_t>(0, spot.offset - place.consumed));
  }
  spot.Clip(row, kEndless);
  spot.resume_point = WithWeighting(spot.resume_point, context.weighting);
  return spot;
}

bool ChunkedNode::Accepts(const Cursor& cursor) const {
  const std::optional<ChunkCursor> at = ChunkCursor::TryDecode(cursor);
  if (!at || (at->to && !AcceptsState(*at->to))) return false;
  std::vector<ChunkSlice> slices = at->backlog;
  slices.push_back({at->from, at->consumed, at->rows});
  int64_t rows = 0;
  return std::ranges::all_of(slices, [&](const ChunkSlice& slice) {
    const int64_t end = slice.end == kChunkEnd ? slice.begin : slice.end;
    return 0 <= slice.begin && slice.begin <= end && IsCount(end) && IsCount(rows += end) &&
           (!slice.state || AcceptsState(*slice.state));
  });
}

Result<int64_t> ChunkedNode::Count(const CursorPtr& cursor, const StreamContext& context) const {
  const ChunkCursor place = ChunkCursor::Decode(cursor).Settled();
  ARROW_ASSIGN_OR_RAISE(int64_t count, CountState(place.from, context));
  for (const ChunkSlice& slice : place.backlog) {
    const int64_t unknown = context.count == CountKind::kEstimated ? 1 : kUnknownCount;
    count = AddCounts(count, slice.end == kChunkEnd ? unknown : slice.end - slice.begin);
  }
  return count;
}

}  // namespace feedrail::internal
