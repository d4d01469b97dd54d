#include <arrow/record_batch.h>
#include <arrow/scalar.h>

#include <algorithm>
#include <bit>
#include <map>

#include "feedrail/exec/operators/concatenate.h"
#include "feedrail/exec/operators/windowed.h"
#include "feedrail/plan/sequences.h"

namespace feedrail::internal {
namespace {

/// The packed rows of a best-fit window, at four bytes a token. Its last row is half empty on
/// average, so long rows and the streams that divide one window still get the least each.
constexpr int64_t kBestFitRows = 1024;
constexpr int64_t kBestFitBytes = int64_t{64} << 20;
constexpr int64_t kLeastBestFitRows = 64;
constexpr int64_t kLeastBestFitDocuments = 256;
constexpr int64_t kMostBestFitDocuments = int64_t{1} << 20;

/// Best-fit decreasing: the longest fragment goes first, into the fullest row that has room.
PackLayout FitBest(const std::vector<Fragment>& fragments, int64_t length) {
  std::vector<size_t> order(fragments.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = i;
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return fragments[i].count; });
  // A row is named by the fragment that began it. So rows come in the input's order, not by length.
  std::vector<size_t> row_of(fragments.size());
  std::multimap<int64_t, size_t> rows_by_room;
  for (const size_t i : order) {
    const auto fullest = rows_by_room.lower_bound(fragments[i].count);
    const bool is_new = fullest == rows_by_room.end();
    const int64_t room = (is_new ? length : fullest->first) - fragments[i].count;
    row_of[i] = is_new ? i : fullest->second;
    if (!is_new) rows_by_room.erase(fullest);
    if (room > 0) rows_by_room.emplace(room, row_of[i]);
  }
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(row_of[i], i); });
  PackLayout layout;
  for (size_t n = 0; n < order.size(); ++n) {
    layout.fragments.push_back(fragments[order[n]]);
    if (n + 1 == order.size() || row_of[order[n + 1]] != row_of[order[n]]) layout.EndRow();
  }
  return layout;
}

std::string DescribePack(const PackOptions& options) {
  return "pack(" + Join(options.columns) + ", " + std::to_string(options.length) +
         (options.strategy == PackStrategy::kBestFit ? ", strategy='best_fit')" : ")");
}

/// Only "best_fit" has windows.
class PackOperator final : public WindowedOperator {
 public:
  explicit PackOperator(const PackOptions& options)
      : WindowedOperator("pack", DescribePack(options), 0),
        packer_(std::make_shared<const Packer>(options)) {}

  Properties properties() const override {
    return {.count = CountEffect::kChanges,
            .picks_by_position = true,
            .draws_order = false,
            .repeats_rows = false};
  }
  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override {
    if (!input || input->num_fields() == 0) return input;
    Result<SchemaPtr> schema = packer_->OutputSchema(*input);
    return schema.ok() ? schema : WithContext(schema.status(), "pack");
  }
  std::optional<Names> NeededColumns(const Names& /*wanted*/) const override {
    return Names(packer_->options().columns.begin(), packer_->options().columns.end());
  }
  std::optional<std::string> PredicateInput(const std::string& /*output*/) const override {
    return std::nullopt;
  }

  Result<Output> Flush(Output window, uint64_t /*random_key*/) const override {
    const int64_t length = packer_->options().length;
    std::vector<Fragment> fragments;
    for (uint32_t source = 0; source < window.blocks.size(); ++source) {
      ARROW_ASSIGN_OR_RAISE(const auto lengths, packer_->Measure(*window.blocks[source]));
      for (uint32_t row = 0; row < lengths.size(); ++row) {
        for (int64_t begin = 0; begin < lengths[row]; begin += length) {
          fragments.push_back({{source, row}, begin, std::min(length, lengths[row] - begin)});
        }
      }
    }
    PackLayout layout = FitBest(fragments, length);
    window.made = layout.rows();
    window.make = [packer = packer_, layout = std::move(layout)](const Output& self, int64_t first,
                                                                 int64_t rows) {
      return packer->Fill(self.blocks, layout, first, rows);
    };
    return window;
  }

  NodePtr Lower(const Lowering& lowering) const override {
    const PackOptions& options = packer_->options();
    const BlockRequirements& required = lowering.required;
    BlockRequirements of_documents = lowering.NoRequirements();
    of_documents.needs_counts = false;
    NodePtr input = lowering.input(0, of_documents);
    const int64_t row_bytes = 4 * options.length * std::ssize(options.columns);
    if (options.strategy == PackStrategy::kBestFit) {
      const int64_t of_all = std::min(kBestFitRows, kBestFitBytes / row_bytes);
      const int64_t rows = std::max(kLeastBestFitRows, of_all / required.sharers);
      return MakeNode(std::move(input), lowering,
                      {.rows = kMostBestFitDocuments,
                       .bytes = rows * row_bytes,
                       .least_of_pass = kLeastBestFitDocuments,
                       .has_argument = false},
                      lowering.Key());
    }
    // With a power of two, the usual batch lies within one block and needs no copy.
    const auto rows = static_cast<uint64_t>(required.FunctionBlockBytes() / row_bytes);
    return MakeConcatNode(std::move(input), lowering.bound.id, packer_,
                          required.Shape(0, false).Fit(static_cast<int64_t>(std::bit_floor(rows))));
  }

 private:
  std::shared_ptr<const Packer> packer_;
};

Result<StepPtr> MakePack(PackOptions& options, PlanDraft& /*draft*/) {
  const Names columns(options.columns.begin(), options.columns.end());
  if (columns.empty() || columns.size() != options.columns.size()) {
    return Status::Invalid("pack needs one column or more, each named once.");
  }
  if ((options.positions && columns.contains("position_ids")) ||
      (options.segments && columns.contains("segment_ids"))) {
    return Status::Invalid(
        "positions=True and segments=True add 'position_ids' and 'segment_ids', so those cannot "
        "be packed too. Rename the column first.");
  }
  for (const auto* values : {&options.separator, &options.pad_value}) {
    const char* name = values == &options.separator ? "separator" : "pad_value";
    for (const auto& [column, value] : *values) {
      if (!columns.contains(column)) {
        return Status::Invalid(name, " names '", column,
                               "', which is not among the columns to pack.");
      }
      const arrow::Type::type type = value->type->id();
      if (!value->is_valid || !(arrow::is_numeric(type) || type == arrow::Type::BOOL)) {
        return Status::TypeError(name, " must be a number, such as a token's id, not ",
                                 value->ToString(), ".");
      }
    }
  }
  if (!options.separator.empty() && options.separator.size() != columns.size()) {
    return Status::Invalid("a dict of separators needs one for each of the columns to pack.");
  }
  return std::make_shared<PackOperator>(options);
}

}  // namespace

void Visit(Fields& field, PackOptions& x) {
  field("columns", x.columns);
  field("length", x.length, {.least = 1, .most = int64_t{1} << 28});
  field("strategy", x.strategy, {.choices = {"concat", "best_fit"}});
  field("separator", x.separator, {.is_required = true});
  field("pad_value", x.pad_value, {.is_required = true});
  field("positions", x.positions);
  field("segments", x.segments);
}

FEEDRAIL_REGISTER(StepType, kPackStep, StepType::MadeBy<PackOptions, MakePack>("pack"));

}  // namespace feedrail::internal
