#include "feedrail/formats/parquet/layout.h"

#include <arrow/type.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "feedrail/core/portions.h"
#include "feedrail/formats/parquet/int96.h"

namespace feedrail::internal::pq {
namespace {

constexpr int64_t kFooterShareOfMemory = 4;
constexpr int64_t kTableShareOfMemory = 32;

/// About `wanted` splits in all, and at least one for each group.
std::vector<RowGroup> CutFiner(const std::vector<RowGroup>& groups, int64_t rows, int64_t wanted) {
  std::vector<RowGroup> splits;
  const double per_row = static_cast<double>(wanted) / static_cast<double>(rows);
  int64_t passed = 0;
  for (const RowGroup& group : groups) {
    passed += group.rows;
    const int64_t due = std::llround(per_row * static_cast<double>(passed)) - std::ssize(splits);
    const int64_t parts = std::max<int64_t>(1, std::min(due, group.rows));
    for (int64_t part = 0, row = 0; part < parts; ++part) {
      RowGroup& split = splits.emplace_back(group);
      split.begin = row;
      split.end = row += group.rows / parts + (part < group.rows % parts ? 1 : 0);
    }
  }
  return splits;
}

/// Keeps one copy of each schema. Thread-safe.
class SchemaSet {
 public:
  void Add(const Footer& footer, size_t file) {
    const std::string text = footer.schema->ToString(/*show_metadata=*/true);
    const std::scoped_lock lock(mutex_);
    std::vector<StoredSchema>& alike = by_text_[text];
    const auto same = std::ranges::find_if(alike, [&](const StoredSchema& each) {
      return each.schema->Equals(*footer.schema, /*check_metadata=*/true) &&
             each.classes == footer.classes;
    });
    if (same == alike.end()) {
      alike.push_back({footer.schema, file, footer.stored->num_fields(), footer.classes});
    } else {
      same->file = std::min(same->file, file);
      same->stored_fields = std::max(same->stored_fields, footer.stored->num_fields());
    }
  }

  std::vector<StoredSchema> Sorted() const {
    std::vector<StoredSchema> all;
    for (const auto& [text, alike] : by_text_) all.insert(all.end(), alike.begin(), alike.end());
    std::ranges::sort(all, {}, &StoredSchema::file);
    return all;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::vector<StoredSchema>> by_text_;
};

double StoredBytes(const FileList& list, const std::vector<size_t>& files) {
  double bytes = 0;
  for (const size_t file : files) bytes += static_cast<double>(list.files[file].size);
  return bytes;
}

}  // namespace

Result<std::shared_ptr<const Layout>> ReadLayout(FileListPtr files, const ParquetOptions& options,
                                                 const OpenContext& context) {
  auto layout = std::make_shared<Layout>();
  ARROW_ASSIGN_OR_RAISE(layout->partitions, ReadPartitions(*files, options.schema));
  layout->files = std::move(files);
  std::vector<size_t> all(layout->files->files.size());
  std::iota(all.begin(), all.end(), 0);
  const OrderingPolicy::Parquet& policy = context.ordering->parquet;
  layout->is_sampled = options.infer != Infer::kAll &&
                       std::ssize(all) > std::max(policy.most_footers, context.num_splits - 1);
  const bool enters_pages = context.ordering->enters_files;
  layout->footers =
      std::make_unique<Footers>(layout->files, context.memory_limit / kFooterShareOfMemory,
                                enters_pages && !layout->is_sampled, context);
  if (enters_pages) {
    layout->page_tables = std::make_unique<PageTables>(
        layout->files, context.memory_limit / kTableShareOfMemory, context);
  }
  std::vector<size_t> chosen = all;
  if (layout->is_sampled) {
    chosen.resize(policy.sampled_footers);
    for (size_t& file : chosen) file = SpreadPlace(file, std::ssize(chosen), std::ssize(all) - 1);
  }

  SchemaSet schemas;
  std::vector<std::vector<RowGroup>> groups(chosen.size());
  std::vector<double> decoded_bytes(chosen.size());
  ARROW_RETURN_NOT_OK(
      layout->footers->ForEach(chosen, context, [&](size_t i, const Result<FooterPtr>& footer) {
        if (!footer.ok()) {
          groups[i] = {{.file = chosen[i]}};
          return context.skip_errors && IsDataError(footer.status()) ? Status() : footer.status();
        }
        schemas.Add(**footer, chosen[i]);
        groups[i] = (*footer)->groups;
        decoded_bytes[i] = (*footer)->decoded_bytes;
        return Status();
      }));
  layout->schemas = schemas.Sorted();
  for (const auto& of_file : groups) {
    layout->groups.insert(layout->groups.end(), of_file.begin(), of_file.end());
  }
  if (!options.schema) {
    ARROW_ASSIGN_OR_RAISE(layout->far_times, FindFarTimes(*layout->files, *layout->footers,
                                                          layout->groups, options, context));
  }
  for (const RowGroup& group : layout->groups) layout->rows += group.rows;
  const auto rows = static_cast<double>(layout->rows);
  layout->row_bytes = static_cast<int64_t>(
      std::accumulate(decoded_bytes.begin(), decoded_bytes.end(), 0.0) / std::max(1.0, rows));
  if (layout->is_sampled) {
    const double scale =
        StoredBytes(*layout->files, all) / std::max(1.0, StoredBytes(*layout->files, chosen));
    layout->rows = static_cast<int64_t>(std::min(rows * scale, 0x1p60));
    layout->rows_in_byte = rows / std::max(1.0, StoredBytes(*layout->files, chosen));
    layout->groups.clear();
  } else if (layout->rows > 0 && context.num_splits > std::ssize(layout->groups)) {
    layout->groups =
        CutFiner(layout->groups, layout->rows, std::min(context.num_splits, layout->rows));
  }
  return layout;
}

Result<std::vector<RowGroup>> GroupsOf(const Layout& layout, int64_t split, const Footer& footer) {
  if (layout.is_sampled) return footer.groups;
  const RowGroup& group = layout.groups[split];
  const auto found = std::ranges::lower_bound(footer.groups, group.index, {}, &RowGroup::index);
  if (found != footer.groups.end() && found->index == group.index && found->rows == group.rows) {
    return std::vector{group};
  }
  return Status::IOError(layout.files->Show(group.file),
                         ": the file changed after the dataset was opened. Make the dataset anew.");
}

}  // namespace feedrail::internal::pq
