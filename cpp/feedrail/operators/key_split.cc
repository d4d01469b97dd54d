#include "feedrail/operators/key_split.h"

#include <arrow/record_batch.h>
#include <arrow/util/string.h>

#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/operators/key_hash.h"

namespace feedrail::internal {
namespace {

class KeySplitFilter final : public NativeOperator {
 public:
  KeySplitFilter(const KeySplitOptions& options, int earlier_splits)
      : NativeOperator("train_test_split",
                       arrow::internal::ToChars(options.test_share) +
                           ", seed=" + std::to_string(static_cast<int64_t>(*options.seed)) +
                           ", by=[" + Join(options.by) + (options.is_test ? "], test" : "], train"),
                       CountEffect::kChanges),
        options_(options),
        key_(Hash(HashText("split by key"), *options.seed, earlier_splits)) {}

  std::optional<Names> NeededColumns(const Names& wanted) const override {
    Names needed = wanted;
    needed.insert(options_.by.begin(), options_.by.end());
    return needed;
  }

  OperatorPtr Narrowed(const Names& /*wanted*/) const override { return nullptr; }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output;
  }

 private:
  Result<BatchPtr> Transform(const BatchPtr& input) const override {
    std::vector<uint64_t> hashes(input->num_rows(), key_);
    for (const std::string& name : options_.by) {
      ARROW_ASSIGN_OR_RAISE(const int column, FindColumn(*input->schema(), name));
      ARROW_RETURN_NOT_OK(
          WithContext(HashKeyColumn(input->column(column), hashes), "column '" + name + "'"));
    }
    std::vector<RowRef> kept;
    for (uint32_t row = 0; row < hashes.size(); ++row) {
      if ((ToUnit(hashes[row]) < options_.test_share) == options_.is_test) kept.push_back({0, row});
    }
    if (kept.size() == hashes.size()) return input;
    return Gather({input}, kept);
  }

  KeySplitOptions options_;
  uint64_t key_;
};

}  // namespace

OperatorPtr MakeKeySplitFilter(const KeySplitOptions& options, int earlier_splits) {
  return std::make_shared<KeySplitFilter>(options, earlier_splits);
}

}  // namespace feedrail::internal
