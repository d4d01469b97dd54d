#include "feedrail/formats/zarr/step.h"

#include <arrow/buffer.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/byte_sizes.h"
#include "feedrail/core/capped_pool.h"
#include "feedrail/core/thread_pool.h"
#include "feedrail/formats/zarr/catalog.h"
#include "feedrail/formats/zarr/shard_indexes.h"

namespace feedrail::internal::zarr {

struct SharedChunk {
  std::mutex mutex;
  std::shared_ptr<Pending<Fetched>> content;  ///< Null once `decoded` holds the outcome.
  DecodedChunk decoded;                       ///< Without elements if the chunk is absent.
};

namespace {

/// Neighbours in a shard are fetched together up to this size. A local read stays small enough
/// to still be in the core's cache when it is decoded.
constexpr int64_t kLongestRemoteRead = 8 * kMiB;
constexpr int64_t kLongestLocalRead = kMiB / 2;
constexpr int64_t kRequestsAhead = 128;
/// About what it takes to keep track of one chunk.
constexpr int64_t kBytesPerPart = 256;

/// The selected part of one chunk.
struct ChunkPart {
  std::vector<Range> box;
  int64_t row = 0;            ///< Its first, within the step.
  int64_t target = 0;         ///< Where its first element goes in the column, in bytes.
  int64_t number = 0;         ///< Of the chunk within its shard.
  ShardIndex::Extent extent;  ///< Of the chunk within its shard.
  bool spans_steps = false;
};

/// One request, or none if the chunks are known to be absent, and the parts that it serves.
struct Fetch {
  size_t column = 0;
  std::string path;
  std::vector<ChunkPart> parts;
  bool absent = false;
  std::shared_ptr<const OpenShard> shard;  ///< Null for a whole object.
  std::shared_ptr<Pending<Fetched>> content;
  std::shared_ptr<SharedChunk> shared;

  int64_t offset() const { return parts.front().extent.offset; }
  int64_t length() const {
    return parts.back().extent.offset + parts.back().extent.length - offset();
  }
};

/// Reads one range of rows, in three stages: which chunks, where they lie, and their content.
class StepReader {
 public:
  StepReader(Shared& shared, Io& io, const Cancellation& cancellation, int64_t first, int64_t end,
             std::span<const int64_t> places)
      : shared_(shared),
        layout_(*shared.layout),
        io_(io),
        cancellation_(cancellation),
        first_(first),
        rows_(end - first),
        places_(places),
        targets_(layout_.columns.size()) {}

  ~StepReader() { io_.Hold(-io_.held()); }

  Result<arrow::ArrayVector> Read() {
    for (size_t i = 0; i < targets_.size(); ++i) {
      ARROW_RETURN_NOT_OK(layout_.storage->Explain(FindChunks(i), layout_.columns[i]->path));
    }
    ARROW_RETURN_NOT_OK(LocateInShards());
    ARROW_RETURN_NOT_OK(
        ThreadPool::Spread(std::ssize(fetches_), [&](int64_t i) { return Complete(i); }));
    arrow::ArrayVector arrays;
    for (size_t i = 0; i < targets_.size(); ++i) {
      const Column& column = *layout_.columns[i];
      ARROW_RETURN_NOT_OK(TargetOf(i));
      ARROW_RETURN_NOT_OK(layout_.storage->Explain(CheckText(i), column.path));
      auto array = column.type.Finish(std::move(targets_[i].elements), rows_);
      ARROW_RETURN_NOT_OK(layout_.storage->Explain(array.status(), column.path));
      arrays.push_back(*std::move(array));
    }
    return arrays;
  }

 private:
  struct Target {
    Shape strides;
    Bytes elements;
  };

  struct ShardParts {
    OpeningShard opening;
    std::vector<ChunkPart> parts;
  };

  /// A step holds all the chunks that lie side by side.
  Status CheckStep(int64_t bytes) const {
    if (bytes <= layout_.chunk_bytes.most) return {};
    const Status error =
        layout_.chunk_bytes.Exceeded("the row of chunks at row " + std::to_string(first_), bytes);
    return DataError(error.message(), " Or select a part.");
  }

  /// Elements of variable length may share their text, as those of absent chunks do.
  Status CheckText(size_t number) const {
    const Column& column = *layout_.columns[number];
    if (!column.array.stored.type.is_variable()) return {};
    const auto* texts = targets_[number].elements->data_as<std::string_view>();
    int64_t bytes = 0;
    for (int64_t i = 0; i < rows_ * column.type.row_elements() && bytes <= layout_.chunk_bytes.most;
         ++i)
      bytes += std::ssize(texts[i]);
    return CheckStep(bytes);
  }

  Status FindChunks(size_t number) {
    const Column& column = *layout_.columns[number];
    ARROW_RETURN_NOT_OK(CheckStep(rows_ * std::max<int64_t>(1, column.row_bytes())));
    if (column.row_bytes() == 0) return {};
    const ChunkFormat& format = column.array.chunks();
    ARROW_RETURN_NOT_OK(layout_.chunk_bytes.Check(format.bytes(), "a chunk"));
    const size_t rank = format.shape.size();
    const size_t row_axis = column.selection.row_axis;
    std::vector<AxisCut> cuts;
    Shape counts;
    int64_t parts = 1;
    for (size_t axis = 0; axis < rank; ++axis) {
      const Range& range = column.selection.axes[axis];
      const Range own = axis == row_axis ? range.Part(first_, rows_) : range;
      cuts.emplace_back(own, format.shape[axis]);
      counts.push_back(own.count);
      parts *= cuts.back().size();
    }
    ARROW_RETURN_NOT_OK(CheckStep(parts * kBytesPerPart));
    const Shape& strides = targets_[number].strides = StridesOf(counts, format.type.size);

    const AxisCut all_rows = column.row_cut();
    for (Shape pieces(rank); pieces[0] < cuts[0].size();) {
      ChunkPart part;
      Shape object(rank);
      for (size_t axis = 0; axis < rank; ++axis) {
        const AxisCut::Segment piece = cuts[axis][pieces[axis]];
        const int64_t per_object = column.array.stored.shape[axis] / format.shape[axis];
        object[axis] = piece.chunk / per_object;
        part.number = part.number * per_object + piece.chunk % per_object;
        part.box.push_back(piece.within);
        if (axis != row_axis || places_.empty()) part.target += piece.first * strides[axis];
        if (axis == row_axis) {
          part.row = piece.first;
          part.spans_steps =
              all_rows[all_rows.Find(first_ + piece.first)].within.count > piece.within.count;
        }
      }
      // Without a cache for it, a chunk is cut only where this rank's rows begin.
      part.spans_steps &= layout_.chunk_cache_bytes > 0;
      Add(number, JoinPath(column.path, column.array.KeyOf(object)), std::move(part));
      ++pieces.back();
      for (size_t axis = rank - 1; axis > 0 && pieces[axis] == cuts[axis].size(); --axis) {
        pieces[axis] = 0;
        ++pieces[axis - 1];
      }
    }
    return {};
  }

  void Add(size_t number, const std::string& path, ChunkPart part) {
    const std::shared_ptr<const Column>& column = layout_.columns[number];
    if (column->array.shards() == nullptr) {
      fetches_.push_back({number, path, {std::move(part)}});
      return;
    }
    ShardParts& shard = shards_[{number, path}];
    shard.parts.push_back(std::move(part));
    if (shard.opening == nullptr) shard.opening = RequestIndex(shared_, io_, column, path);
  }

  Status LocateInShards() {
    const int64_t longest =
        std::min(layout_.chunk_bytes.most,
                 layout_.storage->remote() ? kLongestRemoteRead : kLongestLocalRead);
    for (auto& [key, wanted] : shards_) {
      const auto& [column, path] = key;
      RequestAhead(0);
      const auto opened = io_.Wait(wanted.opening);
      Fetch absent{.column = column, .path = path, .absent = true};
      if (!opened.ok()) {
        ARROW_RETURN_NOT_OK(ExcuseAbsence(opened.status()));
        absent.parts = std::move(wanted.parts);
        fetches_.push_back(std::move(absent));
        continue;
      }
      const std::shared_ptr<const OpenShard>& shard = *opened;
      const int64_t longest_chunk = layout_.columns[column]->array.shards()->LongestChunk();
      std::vector<ChunkPart> present;
      for (ChunkPart& part : wanted.parts) {
        const auto extent = shard->index.Find(part.number, shard->info.size, longest_chunk);
        ARROW_RETURN_NOT_OK(layout_.storage->Explain(extent.status(), path));
        part.extent = extent->value_or(ShardIndex::Extent());
        (*extent ? present : absent.parts).push_back(std::move(part));
      }
      if (!absent.parts.empty()) {
        absent.shard = shard;
        fetches_.push_back(std::move(absent));
      }
      std::ranges::sort(present, {}, [](const ChunkPart& part) { return part.extent.offset; });
      Fetch* last = nullptr;
      for (ChunkPart& part : present) {
        const bool joins = last != nullptr && !part.spans_steps && !last->parts[0].spans_steps &&
                           part.extent.offset == last->offset() + last->length() &&
                           last->length() + part.extent.length <= longest;
        if (!joins) last = &fetches_.emplace_back(Fetch{column, path, {}, false, shard});
        last->parts.push_back(std::move(part));
      }
    }
    return {};
  }

  /// OK if the failure means that the object does not exist.
  Status ExcuseAbsence(const Status& failure) const {
    if (IsNotFound(failure) || (IsForbidden(failure) && layout_.forbidden_is_missing)) return {};
    if (!IsForbidden(failure)) return failure;
    return failure.WithMessage(failure.message(),
                               " A bucket that may not be listed also answers so for a chunk that "
                               "was never written. If this one is such, pass "
                               "forbidden_is_missing=True.");
  }

  int64_t CostOf(const Fetch& fetch) const {
    if (fetch.absent) return 0;
    return fetch.shard ? fetch.length() : layout_.columns[fetch.column]->array.stored.bytes();
  }

  /// Requests fetches in order: the first `needed`, and as many more as the window allows.
  void RequestAhead(size_t needed) {
    const std::scoped_lock lock(mutex_);
    for (; requested_ < fetches_.size(); ++requested_) {
      Fetch& fetch = fetches_[requested_];
      const bool fits =
          io_.held() < kBytesAhead && ahead_ < kRequestsAhead && io_.MayFetchAhead(CostOf(fetch));
      if (requested_ >= needed && !fits) return;
      io_.Hold(CostOf(fetch));
      ++ahead_;
      if (fetch.absent) continue;
      if (!fetch.parts[0].spans_steps) {
        fetch.content = Request(fetch);
        continue;
      }
      const std::string key = fetch.path + "#" + std::to_string(fetch.parts[0].number);
      const int64_t bytes = layout_.columns[fetch.column]->array.chunks().bytes();
      fetch.shared = shared_.chunks.Get(key, bytes, [&] {
        auto chunk = std::make_shared<SharedChunk>();
        chunk->content = Request(fetch);
        return chunk;
      });
    }
  }

  std::shared_ptr<Pending<Fetched>> Request(const Fetch& fetch) {
    if (fetch.shard == nullptr) {
      return io_.Start([layout = shared_.layout, column = fetch.column,
                        path = fetch.path](const Transfer& transfer) -> Result<Fetched> {
        const AllocationCap cap(layout->chunk_bytes, "the stored chunk");
        Fetched chunk;
        const Status outcome = transfer.ReadAll(path).Value(&chunk);
        ARROW_RETURN_NOT_OK(
            Vouch(transfer, *layout, *layout->columns[column], path, outcome, chunk.info));
        return chunk;
      });
    }
    return io_.Start([storage = layout_.storage, path = fetch.path, shard = fetch.shard,
                      offset = fetch.offset(), length = fetch.length(),
                      most = layout_.chunk_bytes](const Transfer& transfer) -> Result<Fetched> {
      const AllocationCap cap(most, "the stored chunk");
      Result<Fetched> bytes = transfer.Read(path, shard->info, {offset, length});
      // Its index was there, so its absence now is no absent chunk.
      if (IsNotFound(bytes.status()) || IsForbidden(bytes.status())) {
        return Status::IOError(bytes.status().message(), " The shard went while it was read.");
      }
      ARROW_RETURN_NOT_OK(bytes.status());
      if (bytes->bytes->size() == length) return bytes;
      return storage->Explain(DataError("the shard is shorter than its index says."), path);
    });
  }

  /// Allocates on first use, so that a step that waits for storage holds no room for its rows.
  Result<uint8_t*> TargetOf(size_t column) {
    const std::scoped_lock lock(mutex_);
    Bytes& elements = targets_[column].elements;
    if (elements == nullptr) {
      const int64_t size = rows_ * layout_.columns[column]->row_bytes();
      ARROW_ASSIGN_OR_RAISE(elements, NewBuffer(size));
    }
    return elements->mutable_data();
  }

  const ChunkFormat& FormatOf(const Fetch& fetch) const {
    return layout_.columns[fetch.column]->array.chunks();
  }

  BoxCopy CopyOf(const Fetch& fetch, const ChunkPart& part) const {
    const ChunkFormat& format = FormatOf(fetch);
    const Shape& strides = targets_[fetch.column].strides;
    if (places_.empty()) return {part.box, format.strides(), strides, format.type.size};
    const int axis = layout_.columns[fetch.column]->selection.row_axis;
    return BoxCopy::Scattering(part.box, format.strides(), strides, format.type.size, axis,
                               places_.subspan(part.row, part.box[axis].count));
  }

  Status Blame(const Fetch& fetch, const ChunkPart& part, const Status& status) const {
    if (!IsDataError(status)) return status;
    const std::string inner = "inner chunk " + std::to_string(part.number);
    return layout_.storage->Explain(fetch.shard ? WithContext(status, inner) : status, fetch.path);
  }

  Status Keep(const std::vector<Bytes>& text) {
    if (text.empty()) return {};
    const std::scoped_lock lock(mutex_);
    text_.insert(text_.end(), text.begin(), text.end());
    for (const Bytes& piece : text) text_bytes_ += piece->size();
    return CheckStep(text_bytes_);
  }

  Status Complete(size_t number) {
    ARROW_RETURN_NOT_OK(cancellation_.Check());
    RequestAhead(number + 1);
    Fetch& fetch = fetches_[number];
    const Status status = fetch.absent   ? Fill(fetch, true)
                          : fetch.shared ? CopyShared(fetch)
                                         : Decode(fetch);
    const std::scoped_lock lock(mutex_);
    io_.Hold(-CostOf(fetch));
    --ahead_;
    fetch.shared = nullptr;
    return status;
  }

  Status Fill(const Fetch& fetch, bool counted) {
    if (layout_.missing_chunks_raise) {
      return Blame(fetch, fetch.parts[0],
                   DataError("the chunk is absent. Pass missing_chunks='fill' to read it as the "
                             "fill value."));
    }
    if (counted) {
      io_.meter().missing_chunks += std::ssize(fetch.parts);
      shared_.tallies[fetch.column].missing += std::ssize(fetch.parts);
    }
    ARROW_ASSIGN_OR_RAISE(uint8_t* target, TargetOf(fetch.column));
    for (const ChunkPart& part : fetch.parts) {
      FormatOf(fetch).FillTo(CopyOf(fetch, part), target + part.target);
    }
    return {};
  }

  Status Decode(Fetch& fetch) {
    const Result<Fetched> content = io_.Wait(std::exchange(fetch.content, nullptr));
    if (!content.ok()) {
      ARROW_RETURN_NOT_OK(ExcuseAbsence(content.status()));
      return Fill(fetch, true);
    }
    ++shared_.tallies[fetch.column].found;
    ARROW_ASSIGN_OR_RAISE(uint8_t* target, TargetOf(fetch.column));
    const auto decode = [&](const ChunkPart& part, const Bytes& bytes) {
      const auto text = FormatOf(fetch).DecodeTo(bytes, CopyOf(fetch, part), target + part.target);
      return Blame(fetch, part, text.ok() ? Keep(*text) : text.status());
    };
    if (fetch.shard == nullptr) return decode(fetch.parts[0], content->bytes);
    return ThreadPool::Spread(std::ssize(fetch.parts), [&](int64_t i) {
      const auto [offset, length] = fetch.parts[i].extent;
      return decode(fetch.parts[i],
                    arrow::SliceBuffer(content->bytes, offset - fetch.offset(), length));
    });
  }

  /// Readers that want the chunk at the same moment each decode it, rather than hold a core
  /// while they wait for one another.
  Status CopyShared(const Fetch& fetch) {
    SharedChunk& chunk = *fetch.shared;
    const ChunkPart& part = fetch.parts[0];
    std::unique_lock lock(chunk.mutex);
    bool first = false;
    if (const auto pending = chunk.content) {
      lock.unlock();
      DecodedChunk decoded;
      if (const Result<Fetched> content = io_.Wait(pending); content.ok()) {
        ARROW_RETURN_NOT_OK(
            Blame(fetch, part, FormatOf(fetch).Decode(content->bytes).Value(&decoded)));
        ++shared_.tallies[fetch.column].found;
      } else {
        ARROW_RETURN_NOT_OK(ExcuseAbsence(content.status()));
      }
      lock.lock();
      first = std::exchange(chunk.content, nullptr) != nullptr;
      if (first) chunk.decoded = std::move(decoded);
    }
    lock.unlock();
    if (chunk.decoded.elements == nullptr) return Fill(fetch, first);
    ARROW_ASSIGN_OR_RAISE(uint8_t* target, TargetOf(fetch.column));
    CopyOf(fetch, part).Run(chunk.decoded.elements->data(), target + part.target);
    return Blame(fetch, part, Keep(chunk.decoded.text));
  }

  Shared& shared_;
  const Layout& layout_;
  Io& io_;
  const Cancellation& cancellation_;
  int64_t first_;
  int64_t rows_;
  std::span<const int64_t> places_;
  std::map<std::pair<size_t, std::string>, ShardParts> shards_;
  std::vector<Fetch> fetches_;

  std::mutex mutex_;
  std::vector<Target> targets_;
  std::vector<Bytes> text_;
  int64_t text_bytes_ = 0;
  size_t requested_ = 0;
  int64_t ahead_ = 0;
};

}  // namespace

Status Vouch(const Transfer& transfer, const Layout& layout, const Column& column,
             const std::string& path, const Status& outcome, const ObjectInfo& info) {
  const Storage& storage = transfer.storage();
  if (outcome.ok()) return storage.Pin(path, &info);
  if (!IsNotFound(outcome) && !(IsForbidden(outcome) && layout.forbidden_is_missing))
    return outcome;
  // Not every server says whether a refusal is of the object or of the credentials.
  if (IsForbidden(outcome) || storage.is_disk()) {
    Status readable = transfer.Stat(column.array.document).status();
    if (readable.IsCancelled()) return readable;
    if (!readable.ok()) {
      return Status::IOError(outcome.message(), " Nor can the array's metadata be read any more, ",
                             "so this is no absent chunk: ", readable.message());
    }
  }
  return storage.Pin(path, nullptr) & outcome;
}

Shared::Shared(std::shared_ptr<const Layout> source_layout)
    : layout(std::move(source_layout)),
      shards(layout->index_cache_bytes),
      chunks(layout->chunk_cache_bytes),
      tallies(layout->columns.size()) {}

std::vector<std::string> Shared::Warnings() const {
  std::vector<std::string> warnings;
  for (size_t i = 0; i < tallies.size(); ++i) {
    if (tallies[i].found > 0 || tallies[i].missing == 0) continue;
    warnings.push_back(layout->storage->Show(layout->columns[i]->path) + ": no chunk was found (" +
                       std::to_string(tallies[i].missing) +
                       " were looked for), so every value read is the fill value. Check that the "
                       "array was written and copied in full.");
  }
  return warnings;
}

Result<arrow::ArrayVector> ReadRows(Shared& shared, Io& io, const Cancellation& cancellation,
                                    int64_t first, int64_t end, std::span<const int64_t> places) {
  io.TimeThisThread();
  return StepReader(shared, io, cancellation, first, end, places).Read();
}

}  // namespace feedrail::internal::zarr
