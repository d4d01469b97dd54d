#include "feedrail/operators/tokenize.h"

#include <arrow/array.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "feedrail/core/cast.h"
#include "feedrail/core/gather.h"
#include "feedrail/operators/function.h"
#include "feedrail/operators/projection.h"

namespace feedrail::internal {
namespace {

// A byte of text costs a hundred times as much to tokenise as to read. A stage works a few blocks
// ahead in every open stream, so these are far smaller than a function's usual ones. Where blocks
// end decides later draws, so stored states depend on both numbers.
constexpr int64_t kTokenBlocksInUsualBlock = 16;
constexpr int64_t kLargestTokenBlock = int64_t{128} << 10;

FieldPtr TokensField(const TokenizeOptions& options) {
  return arrow::field(options.name, arrow::list(arrow::int32()));
}

bool CanBeTokenized(const arrow::DataType& type) {
  if (type.id() == arrow::Type::DICTIONARY) {
    return CanBeTokenized(*static_cast<const arrow::DictionaryType&>(type).value_type());
  }
  return arrow::is_string(type.id()) || type.id() == arrow::Type::STRING_VIEW ||
         type.id() == arrow::Type::NA;
}

std::string_view WayToText(const arrow::DataType& type) {
  if (arrow::is_binary(type.id())) return " If it is UTF-8, cast it to string.";
  if (!arrow::is_nested(type.id())) return "";
  return " Make one text of it in map(), as apply_chat_template(tokenize=False) does of a chat.";
}

Result<int> FindTextColumn(const arrow::Schema& input, const TokenizeOptions& options) {
  ARROW_ASSIGN_OR_RAISE(const int index, FindColumn(input, options.column));
  if (const arrow::DataType& type = *input.field(index)->type(); !CanBeTokenized(type)) {
    return SchemaError("tokenize needs text, but column '", options.column, "' is ", type, ".",
                       WayToText(type));
  }
  if (options.name != options.column && !input.GetAllFieldIndices(options.name).empty()) {
    return SchemaError("there is a column '", options.name,
                       "' already. Drop it, or give tokenize another name=.");
  }
  return index;
}

Result<ArrayPtr> TokensOf(const arrow::LargeStringArray& texts, const TextEncoder& encoder) {
  std::vector<std::string_view> present;
  for (const std::optional<std::string_view> text : texts) {
    if (text) present.push_back(*text);
  }
  EncodedTexts encoded;
  if (!present.empty()) ARROW_RETURN_NOT_OK(encoder.Encode(present, encoded));
  if (encoded.ends.size() != present.size()) {
    return Status::UnknownError("the tokenizer did not give one result for each text.");
  }
  const int64_t count = encoded.ids.length();
  if (count > INT32_MAX) return Status::CapacityError("a text has over 2^31 tokens. Cut it first.");

  arrow::TypedBufferBuilder<int32_t> offsets(BufferPool());
  arrow::TypedBufferBuilder<bool> valid(BufferPool());
  ARROW_RETURN_NOT_OK(offsets.Reserve(texts.length() + 1));
  ARROW_RETURN_NOT_OK(valid.Reserve(texts.length()));
  offsets.UnsafeAppend(0);
  for (int64_t row = 0, next = 0, end = 0; row < texts.length(); ++row) {
    if (texts.IsValid(row)) end = encoded.ends[next++];
    offsets.UnsafeAppend(static_cast<int32_t>(end));
    valid.UnsafeAppend(texts.IsValid(row));
  }
  const int64_t nulls = valid.false_count();
  ARROW_ASSIGN_OR_RAISE(BufferPtr ids, encoded.ids.Finish());
  ARROW_ASSIGN_OR_RAISE(BufferPtr starts, offsets.Finish());
  ARROW_ASSIGN_OR_RAISE(const BufferPtr validity, valid.Finish());
  return std::make_shared<arrow::ListArray>(
      arrow::list(arrow::int32()), texts.length(), std::move(starts),
      std::make_shared<arrow::Int32Array>(count, std::move(ids)), nulls > 0 ? validity : nullptr,
      nulls);
}

class Tokenizing final : public Function {
 public:
  explicit Tokenizing(TokenizeOptions options) : options_(std::move(options)) {}

  Status Apply(const BatchPtr& input, const Call& call) const override {
    ARROW_ASSIGN_OR_RAISE(const int index, FindTextColumn(*input->schema(), options_));
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr column,
                          CastArray(input->column(index), arrow::large_utf8()));
    ARROW_ASSIGN_OR_RAISE(const BatchPtr rest, input->RemoveColumn(index));
    const int64_t* offsets = column->data()->GetValues<int64_t>(1);
    const int64_t rows = input->num_rows();
    for (int64_t row = 0, end = 0; row < rows; row = end) {
      ARROW_RETURN_NOT_OK(call.flush());
      ARROW_RETURN_NOT_OK(call.cancellation->Check());
      // Tokens take about as much room as their text, so twice a block's is sure to fill one.
      end =
          std::lower_bound(offsets + row + 1, offsets + rows, offsets[row] + 2 * call.block_bytes) -
          offsets;
      const arrow::LargeStringArray texts(column->data()->Slice(row, end - row));
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr tokens, TokensOf(texts, *options_.encoder));
      ARROW_ASSIGN_OR_RAISE(BatchPtr part, Copy(rest->Slice(row, end - row)));
      ARROW_ASSIGN_OR_RAISE(part, part->AddColumn(index, TokensField(options_), tokens));
      ARROW_RETURN_NOT_OK(call.yield(std::move(part)));
    }
    return {};
  }

 private:
  TokenizeOptions options_;
};

/// Unlike a user's function, it is known to leave the other columns alone.
class TokenizeOperator final : public FunctionOperator {
 public:
  explicit TokenizeOperator(const TokenizeOptions& tokens)
      : FunctionOperator({.function = std::make_shared<Tokenizing>(tokens),
                          .kind = FunctionOptions::Kind::kMap,
                          .name = "tokenize(" + tokens.column + ")"}),
        tokens_(tokens) {}

  OperatorInfo info() const override {
    OperatorInfo info = FunctionOperator::info();
    info.per_row = false;  // Advice to use map_batches would not help.
    return info;
  }

  std::string Describe() const override {
    return options().name + " name=" + tokens_.name +
           " tokenizer=" + tokens_.tokenizer.substr(0, 8);
  }

  Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override {
    if (!input) return nullptr;
    ARROW_ASSIGN_OR_RAISE(const int index, FindTextColumn(*input, tokens_));
    return input->SetField(index, TokensField(tokens_));
  }

  Result<BatchPtr> Apply(BatchPtr input, const OperatorContext& context) const override {
    OperatorContext small = context;
    small.block_bytes =
        std::min(context.block_bytes / kTokenBlocksInUsualBlock, kLargestTokenBlock);
    return FunctionOperator::Apply(std::move(input), small);
  }

  std::optional<Names> NeededColumns(const Names& wanted) const override {
    Names inputs = wanted;
    if (inputs.erase(tokens_.name) > 0) inputs.insert(tokens_.column);
    return inputs;
  }

  OperatorPtr Narrowed(const Names& wanted) const override {
    return wanted.contains(tokens_.name) ? nullptr : MakeIdentity();
  }

  std::optional<std::string> PredicateInput(const std::string& output) const override {
    if (output == tokens_.name || output == tokens_.column) return std::nullopt;
    return output;
  }

 private:
  TokenizeOptions tokens_;
};

}  // namespace

void Visit(Fields& field, TokenizeOptions& x) {
  field("encoder", x.encoder, {.is_hashed = false, .is_required = true});
  field("column", x.column);
  field("name", x.name);
  field("tokenizer", x.tokenizer);
}

FEEDRAIL_REGISTER(StepType, kTokenizeStep,
                  StepType::Of<TokenizeOperator, TokenizeOptions>("tokenize"));

}  // namespace feedrail::internal
