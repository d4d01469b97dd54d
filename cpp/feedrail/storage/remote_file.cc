#include "feedrail/storage/remote_file.h"

#include <arrow/buffer.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "feedrail/storage/io.h"
#include "feedrail/storage/positioned_file.h"

namespace feedrail::internal {
namespace {

using arrow::io::ReadRange;

constexpr int64_t kRequestBytes = int64_t{4} << 20;
constexpr int64_t kAheadBytes = int64_t{32} << 20;
constexpr size_t kFilesAwaitedTogether = 64;
/// A gap that is cheaper to read than to start another request after.
constexpr int64_t kBridgedRemoteGap = int64_t{64} << 10;

/// A file as pieces, each one request. A piece is dropped once its last wanted byte is read.
class RemoteFile final : public PositionedFile {
 public:
  RemoteFile(const std::shared_ptr<const Storage>& storage, const FileEntry& file,
             std::shared_ptr<IoMeter> meter)
      : PositionedFile(storage->Show(file.path), file.size),
        path_(file.path),
        listed_(file.info()),
        io_(storage, std::move(meter), nullptr) {}

  Status WillNeed(const std::vector<ReadRange>& ranges) override {
    std::unique_lock lock(mutex_);
    ARROW_RETURN_NOT_OK(Identify(lock));
    told_ = true;
    Plan(ranges);
    return {};
  }

  /// Has all of the file fetched straight into `room`, as far as the store can.
  Status WillFill(std::shared_ptr<arrow::Buffer> room) {
    room_ = std::move(room);
    return WillNeed({{0, size()}});
  }

  Status Close() override {
    const std::scoped_lock lock(mutex_);
    pieces_.clear();
    io_.Hold(-io_.held());
    closed_ = true;
    return {};
  }

  bool closed() const override { return closed_; }

 private:
  struct PlannedRange {
    int64_t length = 0;
    int64_t unread = 0;
    std::shared_ptr<Pending<Fetched>> bytes;  ///< Null until it is requested.
  };
  using PlannedRanges = std::map<int64_t, PlannedRange>;

  Status Fill(int64_t position, int64_t bytes, uint8_t* out) override {
    io_.TimeThisThread();
    std::unique_lock lock(mutex_);
    ARROW_RETURN_NOT_OK(Identify(lock));
    const int64_t end = position + bytes;
    Plan({{position, bytes}});
    if (!told_) FollowReader(position, end);

    // All of the range is requested before any of it is waited for.
    std::vector<std::pair<int64_t, PlannedRange>> parts;
    for (auto piece = Holder(position); piece != pieces_.end() && piece->first < end;) {
      auto& [start, state] = *piece;
      Request(*piece);
      parts.emplace_back(*piece);
      state.unread -= std::min(end, start + state.length) - std::max(position, start);
      piece = state.unread > 0 ? std::next(piece) : Drop(piece);
    }
    RequestAhead();
    lock.unlock();

    for (const auto& [start, piece] : parts) {
      const Result<Fetched> fetched = io_.Wait(piece.bytes);
      if (IsNotFound(fetched.status())) return Removed();
      ARROW_RETURN_NOT_OK(fetched.status());
      const arrow::Buffer& buffer = *fetched->bytes;
      if (start == 0) ARROW_RETURN_NOT_OK(CheckEncoding(std::string_view(buffer), fetched->info));
      const int64_t from = std::max(position, start);
      if (out + (from - position) == buffer.data() + (from - start)) continue;
      std::memcpy(out + (from - position), buffer.data() + (from - start),
                  std::min(end, start + piece.length) - from);
    }
    return {};
  }

  /// Labels are often wrong, so gzip and zstd must show in the first bytes too.
  Status CheckEncoding(std::string_view start, const ObjectInfo& info) const {
    const std::string& label = info.encoding.empty() ? listed_.encoding : info.encoding;
    const bool is_gzip = label == "gzip" && start.starts_with("\x1F\x8B");
    const bool is_zstd = label == "zstd" && start.starts_with("\x28\xB5\x2F\xFD");
    const bool is_named_so = name().ends_with("gz") || name().ends_with("gzip") ||
                             name().ends_with(".zst") || name().ends_with(".br");
    const bool is_refused =
        label == "br" || label == "deflate" || ((is_gzip || is_zstd) && room_ != nullptr);
    if (!is_refused || is_named_so) return {};
    return Status::IOError(name(),
                           ": the server keeps the file compressed (Content-Encoding: ", label,
                           "), so it cannot be read in ranges. Store it as it is.");
  }

  /// What the cache has is not asked of the server, which would tell of a change.
  Status Identify(std::unique_lock<std::mutex>& lock) {
    if (!io_.caches() || identified_) return {};
    lock.unlock();
    const auto info =
        io_.Wait(io_.Start([path = path_](const Transfer& to) { return to.Stat(path); }));
    lock.lock();
    if (IsNotFound(info.status())) return Removed();
    ARROW_RETURN_NOT_OK(info.status());
    ARROW_RETURN_NOT_OK(WithContext(CheckUnchanged(listed_, *info), name()));
    if (identified_) return {};
    if (listed_.version.empty()) ARROW_RETURN_NOT_OK(io_.storage().Pin(path_, &*info));
    listed_ = *info;
    identified_ = true;
    return {};
  }

  /// Without advice, a reader that goes on in order is expected to go half as far again.
  void FollowReader(int64_t position, int64_t end) {
    if (position != run_end_) {
      run_start_ = position;
      for (auto piece = pieces_.begin(); piece != pieces_.end();) {
        const bool needed = piece->first < end && piece->first + piece->second.length > position;
        piece = needed ? std::next(piece) : Drop(piece);
      }
      planned_end_ = end;
    }
    run_end_ = end;
    const int64_t ahead = std::min((position - run_start_) / 2, kAheadBytes);
    planned_end_ = std::max(planned_end_, end);
    const int64_t piece =
        std::clamp(ahead / 2, end - position, std::max(kRequestBytes, end - position));
    for (; planned_end_ + piece <= end + ahead; planned_end_ += piece)
      Plan({{planned_end_, piece}});
  }

  /// The piece that holds `position`, else the first one after it.
  PlannedRanges::iterator Holder(int64_t position) {
    const auto after = pieces_.upper_bound(position);
    if (after == pieces_.begin()) return after;
    const auto before = std::prev(after);
    return before->first + before->second.length > position ? before : after;
  }

  /// Makes pieces of the parts of `ranges` that none holds yet, and queues them.
  void Plan(std::vector<ReadRange> ranges) {
    std::ranges::sort(ranges, {}, &ReadRange::offset);
    // Ranges are read side by side, as columns are, so each piece is due when that share of its
    // range has been read.
    std::vector<std::pair<double, int64_t>> due;
    auto last = pieces_.end();
    for (const ReadRange& range : ranges) {
      if (range.offset < 0 || range.length <= 0 || range.offset >= size()) continue;
      const int64_t end = range.offset + std::min(range.length, size() - range.offset);
      for (int64_t at = range.offset; at < end;) {
        const auto next = Holder(at);
        if (next != pieces_.end() && next->first <= at) {
          at = next->first + next->second.length;
          continue;
        }
        const int64_t stop =
            std::min({end, at + kRequestBytes, next == pieces_.end() ? end : next->first});
        if (last != pieces_.end() && std::next(last) == next &&
            stop - last->first <= kRequestBytes &&
            at - (last->first + last->second.length) <= kBridgedRemoteGap) {
          last->second.length = stop - last->first;
        } else {
          last = pieces_.emplace(at, PlannedRange{.length = stop - at}).first;
          due.emplace_back(static_cast<double>(at - range.offset) / range.length, at);
        }
        last->second.unread += stop - at;
        at = stop;
      }
    }
    std::ranges::sort(due);
    for (const auto& [share, start] : due) queue_.push_back(start);
    RequestAhead();
  }

  void RequestAhead() {
    for (; !queue_.empty() && io_.held() < kAheadBytes; queue_.pop_front()) {
      const auto piece = pieces_.find(queue_.front());
      if (piece == pieces_.end()) continue;
      if (!io_.MayFetchAhead(piece->second.length)) return;
      Request(*piece);
    }
  }

  void Request(PlannedRanges::value_type& entry) {
    PlannedRange& piece = entry.second;
    if (piece.bytes != nullptr) return;
    io_.Hold(piece.length);
    ByteRange range{entry.first, piece.length};
    if (room_ != nullptr) range.room = arrow::SliceMutableBuffer(room_, range.offset, range.length);
    piece.bytes = io_.Start([path = path_, listed = listed_, range](const Transfer& transfer) {
      return transfer.Read(path, listed, range);
    });
  }

  PlannedRanges::iterator Drop(PlannedRanges::iterator piece) {
    if (piece->second.bytes != nullptr) io_.Hold(-piece->second.length);
    return pieces_.erase(piece);
  }

  std::string path_;
  ObjectInfo listed_;
  std::shared_ptr<arrow::Buffer> room_;  ///< Set if the bytes are wanted just as they are.
  Io io_;
  std::mutex mutex_;
  PlannedRanges pieces_;
  std::deque<int64_t> queue_;
  bool identified_ = false;
  bool told_ = false;
  int64_t run_start_ = 0;
  int64_t run_end_ = -1;
  int64_t planned_end_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace

std::shared_ptr<arrow::io::RandomAccessFile> OpenRemoteFile(
    const std::shared_ptr<const Storage>& storage, const FileEntry& file,
    std::shared_ptr<IoMeter> meter) {
  return std::make_shared<RemoteFile>(storage, file, std::move(meter));
}

Status ReadRemoteFiles(const std::shared_ptr<const Storage>& storage,
                       std::span<const FileEntry* const> files,
                       const std::shared_ptr<IoMeter>& meter,
                       const std::shared_ptr<arrow::Buffer>& out) {
  std::deque<std::pair<std::shared_ptr<RemoteFile>, std::shared_ptr<arrow::Buffer>>> open;
  for (int64_t offset = 0; !files.empty() || !open.empty();) {
    for (; !files.empty() && open.size() < 2 * kFilesAwaitedTogether; files = files.subspan(1)) {
      const FileEntry& entry = *files[0];
      const auto& [file, room] =
          open.emplace_back(std::make_shared<RemoteFile>(storage, entry, meter),
                            arrow::SliceMutableBuffer(out, offset, entry.size));
      ARROW_RETURN_NOT_OK(file->WillFill(room));
      offset += entry.size;
    }
    // The last first: the others have then arrived, so this thread is woken once.
    const size_t count = files.empty() ? open.size() : kFilesAwaitedTogether;
    Status earliest;
    for (size_t i = count; i-- > 0;) {
      const auto& [file, room] = open[i];
      earliest = file->ReadAt(0, room->size(), false, room->mutable_data()).status() & earliest;
      if (earliest.IsCancelled()) return earliest;
    }
    ARROW_RETURN_NOT_OK(earliest);
    open.erase(open.begin(), open.begin() + static_cast<int64_t>(count));
  }
  return {};
}

}  // namespace feedrail::internal
