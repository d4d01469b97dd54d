#include "feedrail/plan/read.h"

#include <arrow/type.h>
#include <arrow/util/string.h>

#include "feedrail/formats/files/names.h"
#include "feedrail/formats/memory/memory.h"
#include "feedrail/storage/session.h"

namespace feedrail::internal {
namespace {

Result<DataFiles> ListDataFiles(const FileReadOptions& read, const OpenContext& context) {
  const FileFormat& format = *read.format;
  if (format.is_store) return DataFiles{read.files->Unlisted()};
  ARROW_ASSIGN_OR_RAISE(FileListPtr list, read.files->List(*context.cancellation));
  if (read.reader->common().include_paths && !format.takes_any_bytes) {
    ARROW_RETURN_NOT_OK(CheckPathsAreText(*list, "leave out include_paths"));
  }
  ARROW_ASSIGN_OR_RAISE(DataFiles data, SetNotesAside(std::move(list), format.contents, context));
  if (!format.picks_by_extension) return data;
  FileFilter filter;
  for (const std::string_view ending : arrow::internal::SplitString(format.extensions, ' ')) {
    filter.endings.push_back("." + std::string(ending));
  }
  data.files = filter.Apply(std::move(data.files));
  return data;
}

Result<OpenedSource> WithRowIds(OpenedSource opened, bool are_wanted) {
  opened.adds_row_ids = are_wanted;
  if (!are_wanted || !opened.schema) return opened;
  ARROW_RETURN_NOT_OK(CheckLacksRowIds(*opened.schema));
  opened.schema = *opened.schema->AddField(opened.schema->num_fields(),
                                           arrow::field(kRowIdColumn, arrow::int64()));
  return opened;
}

Result<OpenedSource> OpenDataFiles(const FileReadOptions& read, const OpenContext& context) {
  ARROW_ASSIGN_OR_RAISE(DataFiles data, ListDataFiles(read, context));
  OpenedSource opened{.notes = std::move(data.notes), .files = data.files};
  ARROW_ASSIGN_OR_RAISE(opened.source, read.reader->Open(std::move(data.files), context));
  const SourceInfo& info = opened.source->info();
  opened.schema = info.schema;
  opened.adds_paths = read.reader->common().include_paths && !info.names_own_paths;
  if (!opened.adds_paths) return opened;
  if (!info.schema->GetAllFieldIndices(kPathColumn).empty()) {
    return SchemaError("include_paths adds a column 'path', but the data already has one.");
  }
  opened.schema =
      *info.schema->AddField(info.schema->num_fields(), arrow::field(kPathColumn, arrow::utf8()));
  return opened;
}

Result<StepPtr> MakeFileRead(FileReadOptions& read, PlanDraft& /*draft*/) {
  const ReadOptions& common = read.reader->common();
  const ErrorPolicy errors{common.on_error == OnError::kSkip && !read.format->takes_any_bytes,
                           common.max_errors};
  read.files->AddOptions(read.format->listing);
  return std::make_shared<ReadStep>(
      ReadStep::Facts{std::string(read.format->reader), read.files->Describe(), errors},
      [read, errors](OpenContext context) -> Result<OpenedSource> {
        context.skip_errors = errors.skip;
        context.num_splits = read.reader->common().override_num_blocks.value_or(0);
        ARROW_ASSIGN_OR_RAISE(OpenedSource opened, OpenDataFiles(read, context));
        return WithRowIds(std::move(opened), read.reader->common().include_row_ids);
      });
}

Result<StepPtr> MakeSourceRead(SourceOptions& read, PlanDraft& /*draft*/) {
  return std::make_shared<ReadStep>(
      ReadStep::Facts{.name = read.name,
                      .is_in_memory = read.is_in_memory,
                      .runs_user_code = read.runs_user_code},
      [read](OpenContext context) -> Result<OpenedSource> {
        context.num_splits = read.override_num_blocks.value_or(0);
        ARROW_ASSIGN_OR_RAISE(const SourcePtr source, (*read.open)(context));
        return WithRowIds({.source = source, .schema = source->info().schema},
                          read.include_row_ids);
      });
}

Result<StepPtr> MakeRangeRead(RangeOptions& range, PlanDraft& draft) {
  ARROW_ASSIGN_OR_RAISE(OpenSource open, range.shape ? MakeTensorRange(range.rows, *range.shape)
                                                     : MakeRange(range.rows));
  SourceOptions read{range.name, std::make_shared<OpenSource>(std::move(open)),
                     range.override_num_blocks};
  read.include_row_ids = range.include_row_ids;
  return MakeSourceRead(read, draft);
}

}  // namespace

Status CheckLacksRowIds(const arrow::Schema& schema) {
  if (schema.GetAllFieldIndices(kRowIdColumn).empty()) return {};
  return SchemaError("include_row_ids adds a column 'row_id', but the data already has one.");
}

void Visit(Fields& field, FileReadOptions& x) {
  std::string reader(x.format != nullptr ? x.format->reader : "");
  field("reader", reader);
  field("files", x.files, {.is_required = true});
  if (x.format == nullptr) {
    field.Require(FindFormat(reader).Value(&x.format));
    x.reader = x.format->new_reader();
  }
  // A visit writes to the options, and other threads may be reading these.
  x.reader = x.reader->Copy();
  x.reader->VisitOptions(field);
}

void Visit(Fields& field, SourceOptions& x) {
  field("name", x.name);
  field("source", x.open, {.is_hashed = false, .is_required = true});
  field("override_num_blocks", x.override_num_blocks, {.least = 1, .is_hashed = false});
  field("include_row_ids", x.include_row_ids, kUnhashed);
  field("is_in_memory", x.is_in_memory, kUnhashed);
  field("runs_user_code", x.runs_user_code, kUnhashed);
}

void Visit(Fields& field, RangeOptions& x) {
  field("name", x.name);
  field("n", x.rows, {.least = 0, .is_hashed = false});
  field("shape", x.shape, kUnhashed);
  field("override_num_blocks", x.override_num_blocks, {.least = 1, .is_hashed = false});
  field("include_row_ids", x.include_row_ids, kUnhashed);
}

FEEDRAIL_REGISTER(StepType, kFileReadStep, StepType::MadeBy<FileReadOptions, MakeFileRead>("read"));
FEEDRAIL_REGISTER(StepType, kSourceStep, StepType::MadeBy<SourceOptions, MakeSourceRead>("source"));
FEEDRAIL_REGISTER(StepType, kRangeStep, StepType::MadeBy<RangeOptions, MakeRangeRead>("range"));

Result<std::vector<int64_t>> BlockCounts::Get(
    int64_t cut, int64_t split, const std::function<Result<std::vector<int64_t>>()>& count) {
  std::unique_lock lock(mutex_);
  if (const auto found = counts_.find({cut, split}); found != counts_.end()) return found->second;
  lock.unlock();
  ARROW_ASSIGN_OR_RAISE(std::vector<int64_t> blocks, count());
  lock.lock();
  return counts_[{cut, split}] = std::move(blocks);
}

Result<OpenedSource> ReadStep::Get(const Settings& settings,
                                   const Cancellation& cancellation) const {
  const std::scoped_lock lock(mutex_);
  OpenedSource& kept = opened_[{settings.limits, settings.ordering->version}];
  if (!kept.source) {
    ARROW_ASSIGN_OR_RAISE(kept, OpenWith(settings, cancellation, nullptr));
  }
  return kept;
}

Result<OpenedSource> ReadStep::OpenWith(const Settings& settings, const Cancellation& cancellation,
                                        std::shared_ptr<IndexLog> index_log) const {
  const ScopedSession io(settings.cache, cancellation);
  const OpenContext context{.threads = settings.threads,
                            .cancellation = &cancellation,
                            .session = io.get(),
                            .limits = settings.limits,
                            .memory_limit = settings.memory_limit,
                            .ordering = settings.ordering,
                            .index_log = std::move(index_log)};
  ARROW_ASSIGN_OR_RAISE(OpenedSource opened, Guarded([&] { return open_(context); }));
  opened.ordering = settings.ordering;
  return opened;
}

}  // namespace feedrail::internal
