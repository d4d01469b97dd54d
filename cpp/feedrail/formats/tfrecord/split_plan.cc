#include "feedrail/formats/tfrecord/split_plan.h"

#include <arrow/io/interfaces.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "feedrail/core/portions.h"
#include "feedrail/core/random.h"
#include "feedrail/formats/index/row_index.h"
#include "feedrail/formats/tfrecord/byte_window.h"
#include "feedrail/formats/tfrecord/framing.h"

namespace feedrail::internal::tfrecord {
namespace {

int64_t PlainBytes(const FileList& files, const std::vector<bool>& may_be_plain) {
  int64_t total = 0;
  for (size_t i = 0; i < files.files.size(); ++i)
    total += may_be_plain[i] ? files.files[i].size : 0;
  return total;
}

int64_t PartsForBytes(int64_t file_bytes, int64_t split_bytes) {
  return std::max<int64_t>(1, (file_bytes + split_bytes / 2) / split_bytes);
}

}  // namespace

SplitPlan::SplitPlan(std::shared_ptr<const FileList> files, const std::vector<int64_t>& parts,
                     bool nested, bool at_cells)
    : files_(std::move(files)),
      first_split_{0},
      nested_(nested),
      at_cells_(at_cells),
      content_(parts.size()) {
  for (const int64_t count : parts) first_split_.push_back(first_split_.back() + count);
  for (const FileEntry& file : files_->files) all_bytes_ += file.size;
}

std::shared_ptr<const SplitPlan> SplitPlan::InSegments(std::shared_ptr<const FileList> files,
                                                       bool nested) {
  std::vector<int64_t> parts;
  for (const FileEntry& file : files->files) {
    parts.push_back((file.size + kIndexSegmentBytes - 1) / kIndexSegmentBytes);
  }
  const auto plan = std::make_shared<SplitPlan>(std::move(files), parts, nested);
  plan->in_segments_ = true;
  return plan;
}

int64_t SplitPlan::EdgeOf(size_t file, int64_t part) const {
  const int64_t parts = first_split_[file + 1] - first_split_[file];
  const int64_t size = files_->files[file].size;
  if (part == parts) return size;
  if (in_segments_) return part * kIndexSegmentBytes;
  const int64_t edge = PortionOf(size, part, parts);
  if (!at_cells_ || size / parts < 3 * kIndexCellBytes / 2) return edge;
  return (edge + kIndexCellBytes / 2) / kIndexCellBytes * kIndexCellBytes;
}

Split SplitPlan::at(int64_t id) const {
  const size_t file = std::ranges::upper_bound(first_split_, id) - first_split_.begin() - 1;
  const int64_t part = id - first_split_[file];
  return {id, file, EdgeOf(file, part), EdgeOf(file, part + 1)};
}

int64_t SplitPlan::EstimateRows(int64_t bytes, int64_t all_rows) const {
  return bytes > 0 ? std::max<int64_t>(1, PortionOf(all_rows, bytes, all_bytes_)) : 0;
}

uint64_t SplitPlan::Fingerprint() const {
  uint64_t hash = files_->Fingerprint();
  for (const int64_t first : first_split_) hash = Hash(hash, first);
  return hash;
}

std::shared_ptr<const SplitPlan> SplitPlan::Refined(const std::vector<bool>& may_be_plain,
                                                    int64_t mean_record_bytes, int64_t records,
                                                    int64_t smallest_piece,
                                                    const OrderingPolicy& ordering) const {
  const OrderingPolicy::ByteRanges& policy = ordering.byte_ranges;
  const int64_t total = PlainBytes(*files_, may_be_plain);
  records = std::clamp(records, policy.fewest_records, policy.largest_split);
  const int64_t split_bytes =
      std::max({records * (mean_record_bytes + kFramingBytes),
                ordering.draws_pieces ? smallest_piece : policy.smallest_refined_split,
                total / policy.most_refined_splits});
  std::vector<int64_t> parts(files_->files.size(), 1);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (may_be_plain[i]) parts[i] = PartsForBytes(files_->files[i].size, split_bytes);
  }
  // Where headers must be followed from a file's start, jumping about would read it twice.
  if (nested_ || std::reduce(parts.begin(), parts.end()) <= size()) return nullptr;
  auto finer = std::make_shared<const SplitPlan>(files_, parts, nested_, at_cells_);
  const std::lock_guard lock(mutex_);
  if (!refined_ || refined_->first_split_ != finer->first_split_) refined_ = std::move(finer);
  return refined_;
}

Result<bool> SplitPlan::IsPlain(size_t index, arrow::io::RandomAccessFile& file) const {
  if (content_[index] == Content::kUnknown) {
    std::array<uint8_t, kHeaderBytes> start{};
    ARROW_ASSIGN_OR_RAISE(const int64_t read, file.ReadAt(0, kHeaderBytes, true, start.data()));
    content_[index] =
        IsCompressed(Bytes(start).first(read)) ? Content::kCompressed : Content::kPlain;
  }
  return content_[index] == Content::kPlain;
}

Result<RecordPosition> SplitPlan::WalkTo(const Split& split, RecordChain& chain,
                                         bool counted) const {
  int64_t id = first_split_[split.file];
  RecordPosition position;
  {
    const std::lock_guard lock(mutex_);
    for (auto known = std::make_reverse_iterator(walked_.upper_bound(split.id));
         known != walked_.rend() && known->first > id; ++known) {
      if (counted && !known->second.counted) continue;
      std::tie(id, position) = *known;
      break;
    }
  }
  if (!counted && !nested_ && position.offset < split.begin - chain.reach()) {
    position = {.counted = false};
    ARROW_ASSIGN_OR_RAISE(position.offset, chain.Search(split.begin - chain.reach()));
    id = split.id - 1;
  }
  while (id < split.id) {
    ARROW_RETURN_NOT_OK(chain.Follow(position, at(++id).begin));
    const std::lock_guard lock(mutex_);
    walked_[id] = position;
  }
  return position;
}

void SplitPlan::NoteStart(int64_t id, int64_t offset) const {
  const std::scoped_lock lock(mutex_);
  walked_.try_emplace(id, RecordPosition{.offset = offset, .counted = false});
}

std::vector<int64_t> ChooseParts(const FileList& files, const std::vector<bool>& may_be_plain,
                                 int64_t mean_record_bytes, int64_t wanted,
                                 const OrderingPolicy::ByteRanges& policy) {
  std::vector<int64_t> parts(files.files.size(), 1);
  const int64_t total = PlainBytes(files, may_be_plain);
  const int64_t split_bytes = std::max(
      std::clamp(total / policy.enough_splits, policy.smallest_split, policy.largest_split),
      policy.fewest_records * mean_record_bytes);
  const int64_t extra = std::max<int64_t>(0, wanted - std::ssize(parts));
  int64_t before = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const int64_t size = files.files[i].size;
    if (!may_be_plain[i] || size < kFramingBytes) continue;
    if (wanted == 0) {
      parts[i] = PartsForBytes(size, split_bytes);
    } else {
      parts[i] += PortionOf(extra, before + size, total) - PortionOf(extra, before, total);
      parts[i] = std::min(parts[i], size / kFramingBytes);
    }
    before += size;
  }
  return parts;
}

}  // namespace feedrail::internal::tfrecord
