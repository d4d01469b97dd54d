#include "feedrail/jobs/identity.h"

#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "feedrail/core/crc32c.h"
#include "feedrail/core/packing.h"
#include "feedrail/core/random.h"
#include "feedrail/exec/scan/scan.h"
#include "feedrail/jobs/cache.h"
#include "feedrail/operators/function.h"
#include "feedrail/plan/fingerprint.h"
#include "feedrail/storage/content_stamp.h"

namespace feedrail::internal {
namespace {

class RowsIdentifier {
 public:
  explicit RowsIdentifier(const Cancellation& cancellation) : cancellation_(cancellation) {}

  RowsIdentity found() const { return found_; }

  /// A plan's fingerprint leaves out what a loader state can bear to change, such as on_error.
  Status Add(const Bound& bound) {
    for (const Bound& input : bound.inputs) ARROW_RETURN_NOT_OK(Add(input));
    if (const FunctionOptions* function = FunctionOptionsOf(*bound.node->step)) {
      found_.plan = Hash(found_.plan, function->errors.skip, function->errors.max_errors);
    } else {
      ARROW_ASSIGN_OR_RAISE(const Arguments arguments,
                            Fields::Write([&](Fields& field) { bound.node->VisitOptions(field); }));
      found_.plan = HashText(arguments.json->dump(), found_.plan);
    }
    if (bound.schema) found_.plan = HashText(Join(bound.schema->field_names()), found_.plan);
    AddSchema(bound.schema);
    return bound.read != nullptr ? AddSource(bound) : Status();
  }

 private:
  void AddSchema(const SchemaPtr& schema) {
    if (!schema) return;
    found_.content = HashText(schema->ToString() + schema->metadata_fingerprint(), found_.content);
  }

  Status AddSource(const Bound& read) {
    const SourceInfo& info = read.opened.source->info();
    found_.plan = HashText(read.read->facts().location, found_.plan);
    found_.content = Hash(found_.content, info.fingerprint);
    AddSchema(read.opened.schema);
    // A train_test_split that follows the step is made here too.
    for (const ScanPlan::RowChoice& choice : read.scan_plan.row_choices) {
      if (const auto* sampled = std::get_if<ScanPlan::SampledRows>(&choice)) {
        found_.plan =
            Hash(found_.plan, sampled->side.key, sampled->position_key,
                 std::bit_cast<uint64_t>(sampled->side.test_share), sampled->side.is_test);
      }
    }
    if (const auto* files = read.as<FileReadOptions>()) return AddFiles(*files->files, info);
    const auto* other = read.as<SourceOptions>();
    if (other == nullptr || other->runs_user_code) return {};
    if (const std::optional<uint64_t> entry = EntryOfCache(*other)) {
      found_.content = Hash(found_.content, *entry);
      return {};
    }
    return AddRowsInMemory(*read.opened.source);
  }

  /// A store, such as Zarr's, is listed for this alone, and may not allow it.
  Status AddFiles(const FileSet& files, const SourceInfo& info) {
    const Result<FileListPtr> list = files.List(cancellation_);
    ARROW_RETURN_NOT_OK(cancellation_.Check());
    bool has_versions = list.ok() && (*list)->storage->checks_versions();
    for (size_t i = 0; list.ok() && i < (*list)->files.size(); ++i) {
      const FileEntry& file = (*list)->files[i];
      const std::string name = (*list)->storage->Identify(file.path);
      if (i == 0) found_.plan = HashText(name, found_.plan);
      has_versions = has_versions && !file.version.empty();
      found_.content = HashText(has_versions ? file.version : "",
                                HashText(name, Hash(found_.content, file.size)));
    }
    if (has_versions) return {};
    found_.is_exact = false;
    if (info.content)
      found_.content = Hash(found_.content, info.content->Stamp(cancellation_).sample);
    return {};
  }

  /// A source's own fingerprint has only a few of them.
  Status AddRowsInMemory(const Source& source) {
    const ReadContext context = CountingContext(cancellation_, {}, nullptr);
    for (int64_t split = 0; split < source.info().num_splits; ++split) {
      ARROW_ASSIGN_OR_RAISE(const auto reader, source.Open(split, 0, context));
      while (true) {
        ARROW_RETURN_NOT_OK(cancellation_.Check());
        ARROW_ASSIGN_OR_RAISE(const std::optional<SourceBlock> block, reader->Next());
        if (!block) break;
        ARROW_ASSIGN_OR_RAISE(const BufferPtr bytes, Pack(*block->rows));
        found_.content = Hash(found_.content, bytes->size(), Crc32c(bytes->data(), bytes->size()));
      }
    }
    return {};
  }

  const Cancellation& cancellation_;
  RowsIdentity found_;
};

}  // namespace

Result<RowsIdentity> IdentifyRows(const Bound& bound, const Settings& settings,
                                  const Cancellation& cancellation) {
  RowsIdentifier identifier(cancellation);
  ARROW_RETURN_NOT_OK(identifier.Add(bound));
  ARROW_ASSIGN_OR_RAISE(const uint64_t steps,
                        FingerprintOf(bound, {}, VariesByEpoch(bound) ? settings.seed : 0));
  RowsIdentity identity = identifier.found();
  identity.plan = Hash(identity.plan, steps, settings.ordering->version);
  identity.content = Hash(identity.content, identity.plan);
  return identity;
}

}  // namespace feedrail::internal
