#include "feedrail/operators/sample.h"

#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/string.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/gather.h"
#include "feedrail/core/random.h"
#include "feedrail/operators/column_formula.h"

namespace feedrail::internal {
namespace {

constexpr double kHighestSampleRate = 1e9;
constexpr std::string_view kSampleRateRule =
    "a rate is how often a row is expected in an epoch, from 0 to a billion";

bool IsSampleRate(double rate) { return rate >= 0 && rate <= kHighestSampleRate; }

/// Copies a block's rows, each a number of times, into blocks of about the input's size.
class RowMultiplier {
 public:
  RowMultiplier(BatchPtr input, std::vector<uint32_t> copies, const OperatorContext& context)
      : input_(std::move(input)),
        copies_(std::move(copies)),
        context_(context),
        budget_(
            std::max(context.ordering->shuffle.smallest_block, BytesOfRows(0, copies_.size()))) {}

  /// Returns the last block, and emits the others.
  Result<BatchPtr> Multiply() {
    if (std::ranges::all_of(copies_, [](uint32_t count) { return count == 1; })) return input_;
    ARROW_RETURN_NOT_OK(AddRows(0, copies_.size()));
    return TakeBlock();
  }

 private:
  /// With their references, which are all that rows without columns take.
  int64_t BytesOfRows(size_t begin, size_t end) const {
    const auto rows = static_cast<int64_t>(end - begin);
    return BytesOf(*input_->Slice(static_cast<int64_t>(begin), rows)) +
           rows * int64_t{sizeof(RowRef)};
  }

  /// A large row may have a high rate, so no mean will do. A range is halved until its rows have
  /// similar counts, and then charged as if all had the highest.
  Status AddRows(size_t begin, size_t end) {
    const auto [fewest, most] = std::ranges::minmax(std::span(copies_).subspan(begin, end - begin));
    if (most == 0) return {};
    if (end - begin == 1) return AddCopies(static_cast<uint32_t>(begin));
    if (most <= 2 * fewest + 1) {
      const int64_t bytes = BytesOfRows(begin, end);
      if (bytes <= (budget_ - bytes_) / most) {
        for (auto row = static_cast<uint32_t>(begin); row < end; ++row) {
          rows_.insert(rows_.end(), copies_[row], {0, row});
        }
        bytes_ += bytes * most;
        return {};
      }
    }
    const size_t middle = begin + (end - begin) / 2;
    ARROW_RETURN_NOT_OK(AddRows(begin, middle));
    return AddRows(middle, end);
  }

  Status AddCopies(uint32_t row) {
    const int64_t bytes = BytesOfRows(row, size_t{row} + 1);
    for (int64_t left = copies_[row]; left > 0;) {
      if (!rows_.empty() && bytes_ + bytes > budget_) {
        ARROW_RETURN_NOT_OK(context_.cancellation->Check());
        ARROW_ASSIGN_OR_RAISE(BatchPtr block, TakeBlock());
        ARROW_RETURN_NOT_OK(context_.emit(std::move(block)));
      }
      const int64_t count = std::clamp<int64_t>((budget_ - bytes_) / bytes, 1, left);
      rows_.insert(rows_.end(), count, {0, row});
      bytes_ += count * bytes;
      left -= count;
    }
    return {};
  }

  Result<BatchPtr> TakeBlock() {
    ARROW_ASSIGN_OR_RAISE(BatchPtr block, Gather({input_}, rows_));
    CountNulls(*block);
    rows_.clear();
    bytes_ = 0;
    return block;
  }

  BatchPtr input_;
  std::vector<uint32_t> copies_;
  const OperatorContext& context_;
  int64_t budget_;
  std::vector<RowRef> rows_;
  int64_t bytes_ = 0;  ///< At least those of `rows_`.
};

class SampleOperator final : public Operator {
 public:
  explicit SampleOperator(const SampleOptions& options) : rate_(options.rate), seed_(options.seed) {
    if (options.expr) formula_.emplace(*options.expr);
  }

  std::optional<double> fixed_rate() const {
    return formula_ ? std::nullopt : std::optional(rate_);
  }

  OperatorInfo info() const override { return {.name = "sample"}; }

  std::string Describe() const override {
    return "sample(" + (formula_ ? formula_->text() : arrow::internal::ToChars(rate_)) +
           (seed_ ? ", seed=" + std::to_string(static_cast<int64_t>(*seed_)) : "") + ")";
  }

  CountEffect count_effect() const override { return CountEffect::kChanges; }

  Properties properties() const override {
    return {.count = count_effect(),
            .picks_by_position = false,
            .draws_order = formula_ || rate_ != std::floor(rate_),
            .repeats_rows = formula_ || rate_ > 1};
  }

  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override {
    if (input && formula_) {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr empty, EmptyBatch(input));
      ARROW_RETURN_NOT_OK(WithContext(RatesOf(*empty).status(), "sample"));
    }
    return input;
  }

  std::optional<Names> NeededColumns(const Names& wanted) const override {
    Names needed = wanted;
    if (formula_) needed.insert(formula_->columns().begin(), formula_->columns().end());
    return needed;
  }

  OperatorPtr Narrowed(const Names& /*wanted*/) const override { return nullptr; }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    return output;
  }

  Result<BatchPtr> Apply(BatchPtr input, const OperatorContext& context) const override {
    if (input->num_rows() == 0) return input;
    std::shared_ptr<arrow::DoubleArray> rates;
    if (formula_) ARROW_RETURN_NOT_OK(RatesOf(*input).Value(&rates));
    Random random(Hash(HashText("sample"), context.random_key, seed_.value_or(0)));
    std::vector<uint32_t> copies(input->num_rows());
    for (int64_t row = 0; row < input->num_rows(); ++row) {
      const double rate = rates ? rates->Value(row) : rate_;
      const auto whole = static_cast<uint32_t>(rate);
      copies[row] = whole + (ToUnit(random.Next()) < rate - whole ? 1 : 0);
    }
    return RowMultiplier(std::move(input), std::move(copies), context).Multiply();
  }

 private:
  /// Each is a valid rate.
  Result<std::shared_ptr<arrow::DoubleArray>> RatesOf(const arrow::RecordBatch& input) const {
    ARROW_ASSIGN_OR_RAISE(ArrayPtr values, formula_->Evaluate(input));
    const arrow::DataType* type = values->type().get();
    if (type->id() == arrow::Type::DICTIONARY) {
      type = static_cast<const arrow::DictionaryType*>(type)->value_type().get();
    }
    if (!arrow::is_numeric(type->id()) && !arrow::is_decimal(type->id()) &&
        type->id() != arrow::Type::BOOL && type->id() != arrow::Type::NA) {
      return SchemaError("the rate ", formula_->text(), " gives ", *type, ", not a number.");
    }
    arrow::compute::ExecContext context(BufferPool());
    ARROW_ASSIGN_OR_RAISE(values,
                          arrow::compute::Cast(*values, arrow::float64(),
                                               arrow::compute::CastOptions::Unsafe(), &context));
    auto rates = std::static_pointer_cast<arrow::DoubleArray>(values);
    if (rates->null_count() > 0) {
      return DataError("the rate ", formula_->text(),
                       " is null for a row. Give such rows a rate, with fill_null or pc.coalesce.");
    }
    for (const double rate : std::span(rates->raw_values(), rates->length())) {
      if (IsSampleRate(rate)) continue;
      return DataError("the rate ", formula_->text(), " is ", rate, " for a row, but ",
                       kSampleRateRule, ". Filter such rows out, or give them another rate.");
    }
    return rates;
  }

  double rate_;
  std::optional<ColumnFormula> formula_;
  std::optional<uint64_t> seed_;
};

}  // namespace

void Visit(Fields& field, SampleOptions& x) {
  field("rate", x.rate);
  field("expr", x.expr);
  field("seed", x.seed);
  if (x.expr) field.Require(ColumnFormula::Check(x.expr));
  if (!IsSampleRate(x.rate)) {
    field.Require(Status::Invalid("rate is ", x.rate, ", but ", kSampleRateRule, "."));
  }
}

std::optional<double> FixedRateOf(const Step& step) {
  const auto* sample = dynamic_cast<const SampleOperator*>(&step);
  return sample != nullptr ? sample->fixed_rate() : std::nullopt;
}

FEEDRAIL_REGISTER(StepType, kSampleStep, StepType::Of<SampleOperator, SampleOptions>("sample"));

}  // namespace feedrail::internal
