#include "feedrail/jobs/staging.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "feedrail/exec/operators/block_requirements.h"

namespace feedrail::internal {
namespace {

using RowFilePtr = std::shared_ptr<const RowFile>;

/// An open entry, and what this process has to tell of it.
struct StagedEntry {
  RowFilePtr file;
  std::optional<Report> report;
  std::vector<std::string> warnings;
};

/// Null unless the entry is there, and is not the file `damaged`.
RowFilePtr OpenEntry(const StagingRequest& request, const RowFile* damaged) {
  if (!request.name || request.folder.empty()) return nullptr;
  auto file = std::make_unique<Descriptor>(EntryPath(request.folder, *request.name), O_RDONLY);
  if (!*file || (damaged != nullptr && damaged->IsSameFile(*file))) return nullptr;
  if (!request.is_users_folder) futimens(file->get(), nullptr);  // For RemoveUnusedEntries.
  return RowFile::Open(std::move(file), request.identity()).ValueOr(nullptr);
}

/// One attempt to write the input's rows into a draft.
class StagingRun {
 public:
  StagingRun(const StagingRequest& request, StagingInput input, const Cancellation& cancellation)
      : request_(request),
        input_(std::move(input)),
        run_(std::make_shared<Run>(input_.settings, input_.operators, Now())),
        // Subscribing changes nothing that the signal's owner can see.
        subscription_(const_cast<Cancellation&>(cancellation), [run = run_] { run->Stop(); }),
        observed_(request.observer ? request.observer(run_->stats) : nullptr) {}
  ~StagingRun() { run_->Close(); }
  StagingRun(const StagingRun&) = delete;
  StagingRun& operator=(const StagingRun&) = delete;

  /// Whether a failure was that of the disk, and not of the input.
  bool disk_failed() const { return disk_failed_; }

  Result<StagedEntry> Fill(EntryDraft& draft) {
    StreamContext context{.run = run_, .cancellation = run_->cancellation};
    context.epoch_key = input_.epoch_key;
    context.purpose = input_.purpose;
    context.plan_fingerprint = input_.plan_fingerprint;
    StreamContext counting = context;
    counting.may_scan = false;
    ARROW_ASSIGN_OR_RAISE(const int64_t count, input_.node->Count(nullptr, counting));
    if (count == kEndless) return Status::Invalid("the dataset repeats for ever. Add a limit().");
    const int64_t expected = count != kUnknownCount ? count : request_.estimated_rows;
    run_->stats->Update([&](Report& report) {
      report.iterator.is_job = true;
      report.iterator.expected_rows = expected;
    });

    RowFileWriter writer(draft.file(), request_.identity());
    SchemaPtr schema = request_.schema;
    ARROW_ASSIGN_OR_RAISE(const StreamPtr stream, input_.node->Open(nullptr, context));
    for (int64_t done = 0;;) {
      ARROW_ASSIGN_OR_RAISE(const std::optional<Block> block, stream->Next());
      if (!block) break;
      if (!schema && block->rows->num_columns() > 0) schema = block->rows->schema();
      if (block->num_rows() == 0) continue;
      const int64_t bytes = BytesOf(*block->rows);
      const int64_t needed = done == 0 ? FirstForecast(*block, expected) : 0;
      ARROW_RETURN_NOT_OK(OnDisk(draft.CheckRoom(std::max(bytes, needed))));
      ARROW_RETURN_NOT_OK(OnDisk(writer.Append(block->rows)));
      done += block->num_rows();
      run_->stats->Update([&](Report& report) { report.iterator.rows = done; });
    }
    ARROW_RETURN_NOT_OK(OnDisk(
        writer.Finish(schema ? schema : BareRows(0)->schema(), run_->stats->TakeWarnings())));
    auto published = draft.Publish();
    ARROW_RETURN_NOT_OK(OnDisk(published.status()));
    auto file = RowFile::Open(*std::move(published), request_.identity());
    disk_failed_ = !file.ok();
    ARROW_RETURN_NOT_OK(file);
    return StagedEntry{*std::move(file), run_->stats->Snapshot()};
  }

 private:
  /// The size of the whole file. The sources' estimate has columns that may not be wanted, and the
  /// first rows may be unlike the others, so only what both agree on is a reason to refuse.
  int64_t FirstForecast(const Block& block, int64_t rows) const {
    const int64_t row_bytes =
        std::min(BytesOf(*block.rows) / block.num_rows(), request_.estimated_row_bytes);
    return std::min(rows, kFarthest / std::max<int64_t>(1, row_bytes)) * row_bytes;
  }

  Status OnDisk(Status status) {
    disk_failed_ = status.IsIOError();
    return status;
  }

  const StagingRequest& request_;
  StagingInput input_;
  std::shared_ptr<Run> run_;
  Cancellation::Subscription subscription_;
  std::shared_ptr<void> observed_;
  bool disk_failed_ = false;
};

/// Without a file, and with the cause in `refusal`, if the folder cannot take it.
Result<StagedEntry> MakeEntryIn(const std::string& folder, std::optional<EntryName> name,
                                const StagingRequest& request, const RowFile* damaged,
                                const Cancellation& cancellation, std::string& refusal) {
  const auto refuse = [&](const Status& failure) {
    refusal = folder + " (" + failure.message() + ")";
    return StagedEntry();
  };
  auto draft = EntryDraft::Begin(folder, name, !name || !request.is_users_folder, cancellation);
  ARROW_RETURN_NOT_OK(cancellation.Check());
  if (!draft.ok()) return refuse(draft.status());
  if (name) {
    if (RowFilePtr theirs = OpenEntry(request, damaged)) return StagedEntry{std::move(theirs)};
    // What is there is damaged, and its room may be needed.
    unlink(EntryPath(folder, *name).c_str());
    if (!request.is_users_folder) RemoveUnusedEntries(folder, name->family);
  }
  ARROW_ASSIGN_OR_RAISE(StagingInput input, request.input(cancellation));
  StagingRun run(request, std::move(input), cancellation);
  Result<StagedEntry> entry = run.Fill(**draft);
  return run.disk_failed() ? refuse(entry.status()) : entry;
}

Result<StagedEntry> OpenOrMakeEntry(const StagingRequest& request, const RowFile* damaged,
                                    const Cancellation& cancellation) {
  StagedEntry entry{OpenEntry(request, damaged)};
  std::string first;
  if (!entry.file && !request.folder.empty()) {
    ARROW_ASSIGN_OR_RAISE(
        entry, MakeEntryIn(request.folder, request.name, request, damaged, cancellation, first));
  }
  if (entry.file) return entry;
  std::string second;
  ARROW_ASSIGN_OR_RAISE(entry,
                        MakeEntryIn(TemporaryFolder(), {}, request, damaged, cancellation, second));
  if (!entry.file) {
    return Status::IOError("cannot stage the rows in ", first.empty() ? "" : first + " or in ",
                           second, ". Point ",
                           request.is_users_folder ? "the cache's path" : "cache_dir",
                           " or TMPDIR at a disk with room.");
  }
  if (request.is_users_folder) {
    entry.warnings.push_back("cache() cannot write to " + first +
                             ", so its rows are kept in TMPDIR, for this process only.");
  }
  return entry;
}

}  // namespace

StagingRequest StagingRequestFor(const Bound& bound) {
  const bool may_drop_rows = bound.Any([](const Bound& each) {
    return !each.is_in_source && each.step().properties().count == CountEffect::kChanges;
  });
  const SizeEstimate size = EstimateSize(bound);
  return {.schema = bound.schema,
          .estimated_rows = may_drop_rows ? 0 : size.rows,
          .estimated_row_bytes = size.row_bytes};
}

Result<std::unique_lock<std::mutex>> LockPatiently(std::mutex& mutex,
                                                   const Cancellation& cancellation) {
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock()) ARROW_RETURN_NOT_OK(PauseUnlessCancelled(cancellation));
  return lock;
}

Result<std::shared_ptr<const StagedRows>> StagedRows::Get(StagingRequest request,
                                                          const Cancellation& cancellation) {
  ARROW_ASSIGN_OR_RAISE(StagedEntry entry, OpenOrMakeEntry(request, nullptr, cancellation));
  const SchemaPtr schema = request.schema ? request.schema : entry.file->schema();
  auto rows = std::make_shared<StagedRows>(std::move(request));
  rows->layout_ = {.schema = schema, .rows = entry.file->num_rows()};
  rows->layout_.warnings = entry.file->warnings();
  std::ranges::move(entry.warnings, std::back_inserter(rows->layout_.warnings));
  rows->file_ = std::move(entry.file);
  rows->report_ = std::move(entry.report);
  return rows;
}

bool StagedRows::Exists(const StagingRequest& request) {
  return OpenEntry(request, nullptr) != nullptr;
}

std::optional<Report> StagedRows::TakeReport() const {
  const std::scoped_lock lock(mutex_);
  return std::exchange(report_, std::nullopt);
}

Result<BatchPtr> StagedRows::Take(RowList rows, const std::vector<int>& columns,
                                  const ReadContext& context) const {
  arrow::FieldVector fields;
  for (const int column : columns) fields.push_back(layout_.schema->field(column));
  const SchemaPtr schema = arrow::schema(std::move(fields), layout_.schema->metadata());
  const RowFilePtr first = file();
  Result<BatchPtr> taken = first->Take(rows, schema, context);
  if (KindOf(taken.status()) != ErrorKind::kData) return taken;
  ARROW_ASSIGN_OR_RAISE(const RowFilePtr second, Repair(first, *context.cancellation));
  taken = second->Take(rows, schema, context);
  if (KindOf(taken.status()) != ErrorKind::kData) return taken;
  return Status::IOError("the rows staged in ", request_.folder,
                         " are damaged as soon as they are made: ", taken.status().message(),
                         " Check the disk, or choose another.");
}

int64_t StagedRows::Bytes(int64_t first, int64_t count) const {
  return file()->Bytes(first, count);
}

RowFilePtr StagedRows::file() const {
  const std::scoped_lock lock(mutex_);
  return file_;
}

Result<RowFilePtr> StagedRows::Repair(const RowFilePtr& damaged,
                                      const Cancellation& cancellation) const {
  ARROW_ASSIGN_OR_RAISE(const auto repairing, LockPatiently(repairing_, cancellation));
  if (file() != damaged) return file();
  ARROW_ASSIGN_OR_RAISE(StagedEntry entry, OpenOrMakeEntry(request_, damaged.get(), cancellation));
  if (entry.file->num_rows() != layout_.rows) {
    return Status::IOError("the ", layout_.rows, " rows staged in ", request_.folder,
                           " were damaged, and making them again gave ", entry.file->num_rows(),
                           ". The epoch cannot go on: build the dataset anew to read those.");
  }
  const std::scoped_lock lock(mutex_);
  return file_ = std::move(entry.file);
}

}  // namespace feedrail::internal
