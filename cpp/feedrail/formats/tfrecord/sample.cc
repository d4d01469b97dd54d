#include "feedrail/formats/tfrecord/sample.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>

#include "feedrail/core/parallel.h"
#include "feedrail/core/portions.h"
#include "feedrail/formats/tfrecord/framing.h"
#include "feedrail/formats/tfrecord/record_reader.h"

namespace feedrail::internal::tfrecord {
namespace {

constexpr int kRemoteSampledRanges = 32;

/// Where to look, and for how many bytes of content.
struct SamplePlan {
  std::vector<int64_t> parts;  ///< Of each file; 0 leaves it unopened.
  int64_t plain_budget = INT64_MAX;
  std::vector<int64_t> compressed_budget;
};

struct SampledRange {
  Profile profile;
  int64_t records = 0;
  int64_t payload_bytes = 0;
  double file_bytes = 0;
  bool compressed = false;
};

/// Ends a sample that must be taken again, since it may have begun inside a payload.
Status Nesting() { return Status::Invalid("a payload holds record framing"); }

/// Whether a range has other features than the records before it, which all had the same.
bool StandsOut(const SampledRange& range, const Sample& before) {
  if (before.records == 0 || range.records == 0) return false;
  const auto& known = before.profile.features;
  const auto is_in_all = [&](const auto& feature) {
    int64_t cells = 0;
    for (const CellCounts& counts : feature.second.by_kind) cells += counts.cells;
    return cells >= before.records;
  };
  return !std::ranges::equal(std::views::keys(range.profile.features), std::views::keys(known)) &&
         std::ranges::all_of(known, is_in_all);
}

/// Fewer probes where records are large, since each reads at least one.
Result<int64_t> CountProbes(const std::shared_ptr<const FileList>& files,
                            const OpenContext& context) {
  const OrderingPolicy::TFRecord& policy = context.ordering->tfrecord;
  const SplitPlan first_file(files, {1}, false);
  ARROW_ASSIGN_OR_RAISE(const auto reader,
                        RecordReader::Open(first_file, 0, true, context.limits.record_bytes,
                                           NewMeter(context.session), *context.cancellation,
                                           policy.probe_bytes / 8, policy.probe_bytes / 8));
  Record record;
  if (!reader->Next(record, false).ValueOr(false)) return policy.probes;
  return std::clamp<int64_t>(policy.small_dataset_bytes / (record.length + 1), 2, policy.probes);
}

Result<SamplePlan> PlanSample(const std::shared_ptr<const FileList>& files, int64_t total_bytes,
                              const TFRecordOptions& options, const OpenContext& context) {
  const OrderingPolicy::TFRecord& policy = context.ordering->tfrecord;
  const int64_t count = std::ssize(files->files);
  SamplePlan plan{.parts = std::vector<int64_t>(count, 0),
                  .compressed_budget = std::vector<int64_t>(count, INT64_MAX)};
  if (options.infer == Infer::kAll ||
      (total_bytes <= policy.small_dataset_bytes && count <= policy.small_dataset_files)) {
    const bool infers = !options.raw && options.schema == nullptr;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t size = files->files[i].size;
      plan.parts[i] = size / policy.part_bytes + 1;
      if (options.infer == Infer::kAll) continue;
      plan.compressed_budget[i] =
          policy.probe_bytes + (infers ? policy.small_dataset_bytes * size / (total_bytes + 1) : 0);
    }
    return plan;
  }
  ARROW_ASSIGN_OR_RAISE(const int64_t probes, CountProbes(files, context));
  std::vector<int64_t> filled;
  for (int64_t i = 0; i < count; ++i) {
    if (files->files[i].size > 0) filled.push_back(i);
  }
  const int64_t chosen = std::min(probes, std::ssize(filled));
  plan.plain_budget = policy.probe_bytes;
  for (int64_t n = 0; n < chosen; ++n) {
    const int64_t i = filled[SpreadPlace(n, chosen, std::ssize(filled) - 1)];
    plan.parts[i] = std::min(probes / chosen, files->files[i].size / policy.probe_bytes + 1);
    plan.compressed_budget[i] = std::min(plan.parts[i] * policy.probe_bytes, policy.part_bytes);
  }
  return plan;
}

class Sampler {
 public:
  Sampler(const std::shared_ptr<const FileList>& files, const SamplePlan& plan, bool nested,
          const TFRecordOptions& options, const OpenContext& context)
      : splits_(files, plan.parts, nested), plan_(plan), options_(options), context_(context) {}

  Result<Sample> Run(int64_t total_bytes) {
    Sample sample{.nested = splits_.nested()};
    std::vector<std::pair<size_t, bool>> opened;
    double file_bytes = 0;
    const int threads =
        std::max(context_.threads, splits_.files().storage->remote() ? kRemoteSampledRanges : 1);
    const auto merge = [&](int64_t id, const SampledRange& range) -> Status {
      if (StandsOut(range, sample)) {
        ARROW_ASSIGN_OR_RAISE(const auto reader, Open(id));
        ARROW_RETURN_NOT_OK(CheckStart(*reader));
      }
      sample.profile.Merge(range.profile, context_.limits.columns);
      sample.records += range.records;
      sample.payload_bytes += range.payload_bytes;
      file_bytes += range.file_bytes;
      const Split split = splits_.at(id);
      if (options_.schema == nullptr) {
        ARROW_RETURN_NOT_OK(WithContext(CheckFeatureCount(sample.profile, context_.limits.columns),
                                        splits_.files().Show(split.file)));
      }
      if (split.begin == 0 && split.end > 0) opened.emplace_back(split.file, !range.compressed);
      return {};
    };
    ARROW_RETURN_NOT_OK(ParallelMerge<SampledRange>(splits_.size(), threads,
                                                    std::bind_front(&Sampler::Read, this), merge));
    const bool any_plain =
        std::ranges::any_of(opened, [](const auto& file) { return file.second; });
    sample.saw_every_record = plan_.plain_budget == INT64_MAX;
    sample.may_be_plain.assign(plan_.parts.size(), any_plain);
    for (const auto& [file, plain] : opened) sample.may_be_plain[file] = plain;
    if (sample.records > 0) {
      sample.estimated_rows = std::llround(static_cast<double>(sample.records) *
                                           static_cast<double>(total_bytes) / file_bytes);
    }
    return sample;
  }

 private:
  /// Searches, since following the headers to each probe would read all that lies between.
  Result<std::unique_ptr<RecordReader>> Open(int64_t split) const {
    const OrderingPolicy::TFRecord& policy = context_.ordering->tfrecord;
    const bool whole = plan_.plain_budget == INT64_MAX;
    return RecordReader::Open(splits_, split, true, context_.limits.record_bytes,
                              NewMeter(context_.session), *context_.cancellation,
                              whole ? policy.probe_bytes : policy.probe_bytes / 2,
                              whole ? INT64_MAX : policy.probe_bytes + policy.probe_bytes / 2);
  }

  static Status CheckStart(const RecordReader& reader) {
    ARROW_ASSIGN_OR_RAISE(const bool misled, reader.IsMisled());
    return misled ? Nesting() : Status();
  }

  Status Read(int64_t split, SampledRange& range) const {
    ARROW_ASSIGN_OR_RAISE(const auto reader, Open(split));
    range.compressed = reader->compressed();
    const int64_t budget =
        range.compressed ? plan_.compressed_budget[splits_.at(split).file] : plan_.plain_budget;
    // Without inference, nothing depends on a bad record, and the reader will report it.
    const bool lenient = context_.skip_errors || options_.raw || options_.schema != nullptr;
    Profiler profiler(context_.limits.columns);
    Record record;
    Record first;
    int64_t content_bytes = 0;
    bool all_parsed = true;
    while (content_bytes < budget) {
      ARROW_RETURN_NOT_OK(context_.cancellation->Check());
      const Result<bool> more = reader->Next(record, true);
      if (reader->found_nesting()) return Nesting();
      if (!more.ok()) {
        if (lenient && IsDataError(more.status())) continue;
        return more.status();
      }
      if (!*more) break;
      if (!splits_.nested() && !range.compressed && record.length > kProofBytes &&
          FindHeader(record.payload())) {
        return Nesting();
      }
      if (range.records++ == 0) first = record;
      range.payload_bytes += record.length;
      content_bytes += record.length + kFramingBytes;
      if (options_.raw) continue;
      Status status = RecordReader::Verify(record);
      if (status.ok()) status = profiler.Add(record.payload());
      if (!status.ok() && all_parsed) ARROW_RETURN_NOT_OK(CheckStart(*reader));
      if (!status.ok() && !lenient) return reader->Locate(status, record);
      all_parsed = all_parsed && status.ok();
    }
    range.file_bytes = static_cast<double>(content_bytes) / reader->compression_ratio();
    range.profile = profiler.Finish();
    // Protobuf would take any message whose fields are all unknown for an empty Example.
    if (range.profile.features.empty() && profiler.met_unknown_fields() && all_parsed) {
      ARROW_RETURN_NOT_OK(CheckStart(*reader));
      return reader->Locate(NotAnExample(), first);
    }
    return {};
  }

  SplitPlan splits_;
  const SamplePlan& plan_;
  const TFRecordOptions& options_;
  const OpenContext& context_;
};

}  // namespace

Result<Sample> TakeSample(const std::shared_ptr<const FileList>& files,
                          const TFRecordOptions& options, const OpenContext& context) {
  int64_t total_bytes = 0;
  for (const FileEntry& file : files->files) total_bytes += file.size;
  ARROW_ASSIGN_OR_RAISE(const SamplePlan plan, PlanSample(files, total_bytes, options, context));
  auto sample = Sampler(files, plan, false, options, context).Run(total_bytes);
  if (!sample.status().Equals(Nesting())) return sample;
  return Sampler(files, plan, true, options, context).Run(total_bytes);
}

}  // namespace feedrail::internal::tfrecord
