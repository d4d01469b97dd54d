#include "feedrail/formats/tar/inference.h"

#include <algorithm>
#include <cmath>

#include "feedrail/core/parallel.h"
#include "feedrail/core/portions.h"
#include "feedrail/core/strings.h"

namespace feedrail::internal::tar {
namespace {

constexpr size_t kMostSuffixes = 1024;
constexpr int kRemoteShardsAtOnce = 16;

int ThreadsFor(const FileList& files, const OpenContext& context) {
  return files.storage->remote() ? kRemoteShardsAtOnce : context.threads;
}

Status InspectShard(const FileList& files, size_t file, int64_t budget, const OpenContext& context,
                    ShardSummary& summary) {
  ARROW_ASSIGN_OR_RAISE(Samples samples,
                        Samples::Open(files, {file}, context.limits.record_bytes,
                                      NewMeter(context.session), *context.cancellation));
  summary.is_compressed = samples.archive().is_compressed();
  const Samples::Visit note = [&](const Member& member, const std::string& suffix) -> Status {
    if (summary.bytes_by_suffix.size() <= kMostSuffixes) {
      summary.bytes_by_suffix[suffix] += std::min(member.size, context.ordering->block_bytes);
    }
    ARROW_ASSIGN_OR_RAISE(const bool is_archive, samples.archive().HoldsArchive());
    summary.holds_archives = summary.holds_archives || is_archive;
    return {};
  };
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const std::optional<Sample> sample, samples.Next(note));
    if (!sample) return {};
    summary.estimated_samples = ++summary.samples;
    summary.weight += sample->weight;
    if (summary.weight < budget) continue;
    const Archive& archive = samples.archive();
    const double share = static_cast<double>(archive.offset()) /
                         static_cast<double>(std::max(archive.offset(), archive.EstimatedSize()));
    summary.estimated_samples = std::llround(static_cast<double>(summary.samples) / share);
    return {};
  }
}

Status CutShard(const FileList& files, int64_t parts, const OpenContext& context,
                std::vector<Split>& splits) {
  const size_t file = splits[0].file;
  ARROW_ASSIGN_OR_RAISE(Samples samples,
                        Samples::Open(files, {file}, context.limits.record_bytes,
                                      NewMeter(context.session), *context.cancellation));
  if (samples.archive().is_compressed()) return {};
  for (bool first = true;; first = false) {
    ARROW_ASSIGN_OR_RAISE(const std::optional<Sample> sample, samples.Pass());
    if (!sample) break;
    if (sample->is_stray) {  // Only a reader that meets both halves can tell.
      splits = {{file}};
      break;
    }
    if (first || std::ssize(splits) == parts ||
        sample->offset < files.files[file].size / parts * std::ssize(splits)) {
      continue;
    }
    splits.back().end = sample->offset;
    splits.push_back({file, sample->offset});
  }
  return {};
}

}  // namespace

Result<ShardSummary> InspectShards(const FileList& files, const OpenContext& context) {
  const int64_t total = std::ssize(files.files);
  const int64_t count = std::min(total, context.ordering->tar.sampled_shards);
  const int64_t budget = context.ordering->tar.sampled_bytes / std::max<int64_t>(1, count);
  const auto file_at = [&](int64_t i) { return SpreadPlace(i, count, total - 1); };
  std::vector<ShardSummary> parts(count);
  ARROW_RETURN_NOT_OK(ParallelFor(count, ThreadsFor(files, context), [&](int64_t i) {
    const Status status = InspectShard(files, file_at(i), budget, context, parts[i]);
    // The reader reports damage when it gets there, but a file of another kind is told now.
    const bool waits = IsDataError(status) && (context.skip_errors || parts[i].samples > 0);
    return waits ? Status() : status;
  }));

  ShardSummary summary{.is_compressed = true};
  double seen_bytes = 0;
  for (int64_t i = 0; i < count; ++i) {
    for (const auto& [suffix, bytes] : parts[i].bytes_by_suffix) {
      summary.bytes_by_suffix[suffix] += bytes;
    }
    summary.holds_archives = summary.holds_archives || parts[i].holds_archives;
    summary.is_compressed = summary.is_compressed && parts[i].is_compressed;
    summary.samples += parts[i].samples;
    summary.weight += parts[i].weight;
    summary.estimated_samples += parts[i].estimated_samples;
    seen_bytes += static_cast<double>(files.files[file_at(i)].size);
    if (summary.bytes_by_suffix.size() > kMostSuffixes) {
      return SchemaError(files.Show(file_at(i)), ": the members have more than ", kMostSuffixes,
                         " suffixes. A suffix is all that follows the first dot of a base name, "
                         "so keys must hold no dots.");
    }
    ARROW_RETURN_NOT_OK(WithContext(
        context.limits.columns.Check(std::ssize(summary.bytes_by_suffix), "the dataset"),
        files.Show(file_at(i))));
  }
  double all_bytes = 0;
  for (const FileEntry& file : files.files) all_bytes += static_cast<double>(file.size);
  summary.estimated_samples =
      std::llround(std::min(0x1p56, static_cast<double>(summary.estimated_samples) * all_bytes /
                                        std::max(1.0, seen_bytes)));
  return summary;
}

std::vector<bool> GuessPlainShards(const FileList& files, const ShardSummary& summary) {
  std::vector<bool> plain(files.files.size(), !summary.is_compressed);
  for (size_t i = 0; i < plain.size(); ++i) {
    const std::string name = Lowered(files.files[i].relative_path);
    for (const char* ending : {"gz", "bz", "bz2", "zst", "zstd", "lz4"}) {
      if (name.ends_with(ending)) plain[i] = false;
    }
  }
  return plain;
}

Result<std::vector<Split>> CutShards(const FileList& files, const OpenContext& context) {
  const int64_t count = std::ssize(files.files);
  double all_bytes = 1;
  for (const FileEntry& file : files.files) all_bytes += static_cast<double>(file.size);
  std::vector<std::vector<Split>> cuts(count);
  const bool cutting = context.num_splits > count;
  ARROW_RETURN_NOT_OK(ParallelFor(count, cutting ? ThreadsFor(files, context) : 1, [&](int64_t i) {
    cuts[i] = {{static_cast<size_t>(i)}};
    const int64_t parts = std::llround(std::min(0x1p40, static_cast<double>(context.num_splits)) *
                                       static_cast<double>(files.files[i].size) / all_bytes);
    const Status status =
        cutting && parts > 1 ? CutShard(files, parts, context, cuts[i]) : Status();
    return IsDataError(status) ? Status() : status;  // It lies in the last split.
  }));
  std::vector<Split> splits;
  for (const std::vector<Split>& cut : cuts) splits.insert(splits.end(), cut.begin(), cut.end());
  return splits;
}

}  // namespace feedrail::internal::tar
