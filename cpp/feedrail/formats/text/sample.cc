#include "feedrail/formats/text/sample.h"

#include <arrow/type.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "feedrail/core/parallel.h"
#include "feedrail/core/portions.h"
#include "feedrail/formats/text/row_reader.h"

namespace feedrail::internal::text {
namespace {

constexpr int kRemoteTextProbes = 16;

struct Probe {
  Range range;
  int64_t budget = INT64_MAX;  ///< Of text, for a file that cannot be cut.
  bool whole = true;           ///< With its file's other probes, it leaves nothing out.
};

struct ProbeResult {
  std::unique_ptr<TypeInference> inference;
  bool complete = true;
  bool whole = false;  ///< With the other probes of its file, it left none of its rows out.
  bool may_be_cut = true;
  bool rows_span_lines = false;
  bool is_in_mid_file = false;  ///< Of a file whose rows may span lines.
  int64_t rows = 0;
  int64_t good_rows = 0;
  int64_t text_bytes = 0;
  double file_bytes = 0;
  int64_t longest_spanning_row = 0;
  Status first_fault;
  std::string warning;
};

/// Notices a file with no column of those before it, such as a README beside the data.
class Strangers {
 public:
  explicit Strangers(const FileList& list) : list_(list) {}

  void Meet(size_t file, const TypeInference& inference) {
    if (list_.files.size() == 1 || !warning_.empty()) return;
    const std::vector<Column> columns = inference.Infer(false).ValueOr(std::vector<Column>());
    if (columns.empty()) return;
    if (names_.empty()) first_ = file;
    bool fits = names_.empty() || file == last_;
    for (const Column& column : columns) fits |= !names_.insert(column.field->name()).second;
    last_ = file;
    if (fits) return;
    warning_ = list_.Show(first_) + " and " + list_.Show(file) +
               " have no column in common, so each one's rows are null in the other's columns. If "
               "one of them is not data, choose the files with a glob.";
  }

  const std::string& warning() const { return warning_; }

 private:
  const FileList& list_;
  std::unordered_set<std::string> names_;
  size_t first_ = 0;
  size_t last_ = 0;
  std::string warning_;
};

std::vector<Probe> PlanProbes(const FileList& list, int64_t total, bool all,
                              const OrderingPolicy::Text& policy) {
  std::vector<Probe> probes;
  std::vector<size_t> filled;
  for (size_t i = 0; i < list.files.size(); ++i) {
    if (list.files[i].size > 0) filled.push_back(i);
  }
  const int64_t count = std::ssize(filled);
  if (all || (total <= policy.small_dataset_bytes && count <= policy.small_dataset_files)) {
    const int64_t step =
        std::clamp(total / policy.probes, policy.smallest_part, policy.largest_part);
    for (const size_t i : filled) {
      const int64_t size = list.files[i].size;
      const int64_t budget =
          all ? INT64_MAX : policy.probe_bytes + policy.small_dataset_bytes * size / total;
      for (int64_t at = 0; at < size; at += step) probes.push_back({{i, at, at + step}, budget});
    }
    return probes;
  }
  const int64_t chosen = std::min(policy.probes, count);
  for (int64_t n = 0; n < chosen; ++n) {
    const size_t i = filled[SpreadPlace(n, chosen, count - 1)];
    const int64_t size = list.files[i].size;
    const int64_t per_file =
        std::clamp<int64_t>(size / policy.probe_bytes, 1, policy.probes / chosen);
    for (int64_t k = 0; k < per_file; ++k) {
      const int64_t at = SpreadPlace(k, per_file, size - policy.probe_bytes);
      probes.push_back({{i, at, at + policy.probe_bytes}, per_file * policy.probe_bytes, false});
    }
  }
  return probes;
}

Status Examine(const TextFiles& files, const Probe& probe, const OpenContext& open,
               ProbeResult& found) {
  const ReadContext context{.cancellation = open.cancellation, .io = NewMeter(open.session)};
  found.inference = files.format().NewInference();
  ARROW_ASSIGN_OR_RAISE(const auto reader, RowReader::Open(files, probe.range, false, context));
  const FileForm& form = reader->form();
  found.may_be_cut = form.can_be_cut();
  found.rows_span_lines = form.layout->rows_span_lines;
  found.is_in_mid_file = form.layout->rows_span_lines && reader->start() > form.layout->preamble;
  const OrderingPolicy::Text& policy = open.ordering->text;
  const RowReader::BlockRule rule{2 * policy.probe_bytes, policy.least_row_bytes};
  do {  // Also without rows, since a header tells the columns.
    Chunk chunk;
    ARROW_ASSIGN_OR_RAISE(const int64_t rows, reader->Read(rule, 0, chunk));
    found.rows += rows;
    found.text_bytes += std::ssize(chunk.text) + std::ssize(chunk.faults);
    ARROW_RETURN_NOT_OK(MakeUtf8(chunk, form.encoding));
    ARROW_RETURN_NOT_OK(found.inference->Observe(*form.layout, chunk));
    found.good_rows += std::max<int64_t>(0, rows - std::ssize(chunk.faults));
    if (probe.range.begin == 0 && found.first_fault.ok() && !chunk.faults.empty()) {
      found.first_fault = reader->Locate(chunk.faults.begin()->second, true);
    }
  } while (!reader->done() && (form.can_be_cut() || found.text_bytes < probe.budget));
  found.complete = probe.whole && reader->done();
  const bool covers_file =
      probe.range.begin == 0 &&
      (!form.can_be_cut() || probe.range.end >= files.list().files[probe.range.file].size);
  found.whole = reader->done() && (probe.whole || covers_file);
  found.file_bytes = std::max(0.0, reader->file_bytes());
  found.longest_spanning_row = reader->longest_spanning_row();
  return {};
}

/// Whether `later` would change a type that `sum` has come to.
bool ChangesTypes(const Format& format, const TypeInference& sum, const TypeInference& later) {
  const std::unique_ptr<TypeInference> both = format.NewInference();
  both->Merge(sum);
  both->Merge(later);
  const std::vector<Column> before = sum.Infer(false).ValueOr(std::vector<Column>());
  const std::vector<Column> after = both->Infer(false).ValueOr(std::vector<Column>());
  const auto differ = std::ranges::mismatch(before, after, [](const Column& a, const Column& b) {
    return a.field->type()->Equals(*b.field->type());
  });
  return differ.in1 != before.end();
}

Result<ProbeResult> ExamineAll(const TextFiles& files, const std::vector<Probe>& probes,
                               const OpenContext& context, std::vector<bool>& may_be_cut) {
  const int threads =
      std::max(context.threads, files.list().storage->remote() ? kRemoteTextProbes : 1);
  ProbeResult sum{.inference = files.format().NewInference()};
  Strangers strangers(files.list());
  const auto examine = [&](const Probe& probe, ProbeResult& found) {
    Status status = Examine(files, probe, context, found);
    if (!context.skip_errors || !IsDataError(status)) return status;
    found.whole = true;  // None of its rows will be read.
    return Status();
  };
  int64_t unsampled = std::ranges::count_if(files.list().files, &FileEntry::size);
  bool whole = true;
  const auto merge = [&](int64_t i, ProbeResult& found) -> Status {
    Probe probe = probes[i];
    const size_t file = probe.range.file;
    // Its rows may be the lines of one long value. Making sure takes too long to do it always.
    if (!probe.whole && found.is_in_mid_file &&
        ChangesTypes(files.format(), *sum.inference, *found.inference)) {
      probe.range.look_back = files.FullLookBack();
      ARROW_RETURN_NOT_OK(examine(probe, found = {}));
    }
    may_be_cut[file] = found.may_be_cut;
    strangers.Meet(file, *found.inference);
    sum.inference->Merge(*found.inference);
    whole &= found.whole;
    if (i + 1 == std::ssize(probes) || probes[i + 1].range.file != file) {
      sum.inference->EndFile(std::exchange(whole, true));
      --unsampled;
    }
    sum.complete &= found.complete;
    sum.rows_span_lines |= found.rows_span_lines;
    sum.rows += found.rows;
    sum.good_rows += found.good_rows;
    sum.text_bytes += found.text_bytes;
    sum.file_bytes += found.file_bytes;
    sum.longest_spanning_row = std::max(sum.longest_spanning_row, found.longest_spanning_row);
    sum.first_fault &= found.first_fault;
    return {};
  };
  ARROW_RETURN_NOT_OK(ParallelMerge<ProbeResult>(
      std::ssize(probes), threads,
      [&](int64_t i, ProbeResult& found) { return examine(probes[i], found); }, merge));
  if (unsampled > 0) sum.inference->EndFile(false);
  sum.warning = strangers.warning();
  return sum;
}

}  // namespace

Result<Sample> TakeSample(TextFiles& files, bool all, const OpenContext& context) {
  int64_t total = 0;
  for (const FileEntry& file : files.list().files) total += file.size;
  const std::vector<Probe> probes = PlanProbes(files.list(), total, all, context.ordering->text);
  Sample sample{.may_be_cut = std::vector(files.list().files.size(), true)};
  ARROW_ASSIGN_OR_RAISE(ProbeResult found, ExamineAll(files, probes, context, sample.may_be_cut));
  const bool may_be_misled = 2 * found.longest_spanning_row > files.reach();
  files.SetReach(std::max(files.reach(), 8 * found.longest_spanning_row));
  if (may_be_misled) {
    ARROW_ASSIGN_OR_RAISE(found, ExamineAll(files, probes, context, sample.may_be_cut));
  }
  const auto may_be_cut = [&](const Probe& probe) -> bool {
    return sample.may_be_cut[probe.range.file];
  };
  if (context.ordering->draws_pieces && std::ranges::none_of(probes, may_be_cut)) {
    // The other files are likely compressed too, so that all ranges but the first would be empty.
    sample.may_be_cut.assign(sample.may_be_cut.size(), false);
  }
  if (found.good_rows == 0 && !context.skip_errors) ARROW_RETURN_NOT_OK(found.first_fault);

  sample.inference = std::move(found.inference);
  sample.complete = found.complete;
  sample.rows_span_lines = found.rows_span_lines;
  sample.warning = std::move(found.warning);
  sample.mean_row_bytes = found.text_bytes / std::max<int64_t>(1, found.rows);
  const double scale =
      found.complete ? 1 : static_cast<double>(total) / std::max(1.0, found.file_bytes);
  sample.estimated_rows = static_cast<int64_t>(static_cast<double>(found.rows) * scale);
  return sample;
}

}  // namespace feedrail::internal::text
