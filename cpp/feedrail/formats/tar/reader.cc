#include "feedrail/formats/tar/reader.h"

#include <arrow/array/data.h>
#include <arrow/buffer_builder.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/bitmap_generate.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>
#include <utility>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/core/strings.h"

namespace feedrail::internal::tar {
namespace {

/// With the rest of its block, it has to fit 32-bit offsets.
constexpr int64_t kLargestMember = INT32_MAX - 2 * kBlockBytes;

std::optional<int64_t> ParseClassLabel(std::string_view text) {
  text = Stripped(text);
  const char* last = text.data() + text.size();
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), last, number);
  return error == std::errc() && end == last ? std::optional(number) : std::nullopt;
}

/// One column of a block. A value is read into `bytes()`, and then kept or dropped with its row.
class MemberColumn {
 public:
  explicit MemberColumn(TypePtr type) : type_(std::move(type)), bytes_(BufferPool()) {}

  arrow::BufferBuilder& bytes() { return bytes_; }
  bool has_value() const { return has_value_; }

  /// Takes the bytes since the last row as this row's value. Returns what is wrong with it.
  std::string Accept() {
    has_value_ = true;
    const std::string_view value(bytes_.data_as<char>() + ends_.back(),
                                 bytes_.length() - ends_.back());
    if (type_->id() == arrow::Type::STRING && !IsUtf8(value)) return "is not UTF-8 text";
    if (type_->id() != arrow::Type::INT64) return "";
    const std::optional<int64_t> number = ParseClassLabel(value);
    if (!number) return "holds no integer";
    bytes_.Rewind(ends_.back());
    number_ = *number;
    return "";
  }

  Status EndRow() {
    if (type_->id() == arrow::Type::INT64) {
      const int64_t number = has_value_ ? number_ : 0;
      ARROW_RETURN_NOT_OK(bytes_.Append(&number, sizeof number));
    }
    ends_.push_back(static_cast<int32_t>(bytes_.length()));
    valid_.push_back(std::exchange(has_value_, false));
    return {};
  }

  Status SetText(std::string_view text) {
    has_value_ = true;
    return bytes_.Append(text);
  }

  void DropRow() {
    bytes_.Rewind(ends_.back());
    has_value_ = false;
  }

  Result<ArrayDataPtr> Finish() {
    const int64_t rows = std::ssize(valid_);
    const int64_t nulls = std::ranges::count(valid_, false);
    arrow::BufferVector buffers(1);
    if (nulls > 0) {
      ARROW_ASSIGN_OR_RAISE(buffers[0], arrow::AllocateEmptyBitmap(rows, BufferPool()));
      arrow::internal::GenerateBitsUnrolled(buffers[0]->mutable_data(), 0, rows,
                                            [row = valid_.cbegin()]() mutable { return *row++; });
    }
    if (type_->id() != arrow::Type::INT64) {
      ARROW_ASSIGN_OR_RAISE(buffers.emplace_back(), NewBuffer(4 * (rows + 1)));
      std::ranges::copy(ends_, buffers.back()->mutable_data_as<int32_t>());
    }
    ARROW_ASSIGN_OR_RAISE(buffers.emplace_back(), bytes_.Finish());
    return arrow::ArrayData::Make(type_, rows, std::move(buffers), nulls);
  }

 private:
  TypePtr type_;
  arrow::BufferBuilder bytes_;
  std::vector<int32_t> ends_ = {0};
  std::vector<bool> valid_;
  bool has_value_ = false;
  int64_t number_ = 0;
};

class SampleReader final : public SplitReader {
 public:
  SampleReader(std::shared_ptr<const FileList> files, const std::optional<Split>& split,
               std::shared_ptr<const Columns> columns, int64_t first_row, ReadContext context)
      : files_(std::move(files)),
        split_(split.value_or(Split())),
        columns_(std::move(columns)),
        first_row_(first_row),
        context_(std::move(context)),
        key_column_(columns_->schema->GetFieldIndex(kKeyColumn)),
        url_column_(columns_->schema->GetFieldIndex(kUrlColumn)),
        url_(files_->Show(split_.file)),
        ended_(!split) {
    for (int i = 0; i < columns_->schema->num_fields(); ++i) {
      if (i != key_column_ && i != url_column_) by_suffix_[columns_->schema->field(i)->name()] = i;
    }
  }

  Result<std::optional<SourceBlock>> Next() override {
    while (true) {
      if (!failure_.ok()) ARROW_RETURN_NOT_OK(context_.tolerate(std::exchange(failure_, Status())));
      if (ended_) return std::nullopt;
      builders_.clear();
      rows_ = 0;
      if (const Status status = FillBlock(); !status.ok()) {
        if (!IsDataError(status)) return status;
        for (MemberColumn& builder : builders_) builder.DropRow();
        if (row_ >= first_row_) failure_ = status;
        ended_ = true;
      }
      if (rows_ == 0) continue;
      arrow::ArrayDataVector arrays;
      for (MemberColumn& builder : builders_) {
        ARROW_ASSIGN_OR_RAISE(arrays.emplace_back(), builder.Finish());
      }
      return SourceBlock{arrow::RecordBatch::Make(columns_->schema, rows_, std::move(arrays)),
                         block_start_};
    }
  }

  int64_t HeldBytes() const override { return samples_ ? samples_->HeldBytes() : 0; }

 private:
  /// Reads up to the end of a block or of the split, or up to a bad sample, which it leaves in
  /// `failure_` so that the rows before it are delivered. Fails if the archive cannot go on.
  Status FillBlock() {
    if (!samples_) {
      ARROW_ASSIGN_OR_RAISE(samples_, Samples::Open(*files_, split_, columns_->sample_bytes,
                                                    context_.io, *context_.cancellation));
    }
    const Samples::Visit visit = [this](const Member& member, const std::string& suffix) {
      return row_ >= first_row_ && fault_.ok() ? Take(member, suffix) : Status();
    };
    while (true) {
      const bool wanted = row_ >= first_row_;
      if (wanted && builders_.empty()) ARROW_RETURN_NOT_OK(StartBlock());
      sample_bytes_ = 0;
      ARROW_ASSIGN_OR_RAISE(const std::optional<Sample> sample, samples_->Next(visit));
      ended_ = !sample;
      if (ended_) return {};
      ++row_;
      const bool last = ClosesBlock(weight_, *sample, columns_->block_bytes);
      if (!wanted) continue;
      if (key_column_ >= 0 && fault_.ok() && !IsUtf8(sample->key)) {
        fault_ = DataError(Where(sample->offset), "the name '", sample->key, "' ", kNameIsNoText);
      }
      if (sample->is_stray && fault_.ok()) fault_ = samples_->StrayError(*sample);
      if (!fault_.ok()) {
        failure_ = std::exchange(fault_, Status());
        for (MemberColumn& builder : builders_) builder.DropRow();
        return {};
      }
      if (key_column_ >= 0) ARROW_RETURN_NOT_OK(builders_[key_column_].SetText(sample->key));
      if (url_column_ >= 0) ARROW_RETURN_NOT_OK(builders_[url_column_].SetText(url_));
      for (MemberColumn& builder : builders_) ARROW_RETURN_NOT_OK(builder.EndRow());
      if (rows_++ == 0) block_start_ = row_ - 1;
      if (last) return {};
    }
  }

  Status StartBlock() {
    const Archive& archive = samples_->archive();
    // The last sample may begin just before the split's end.
    const int64_t size = archive.EstimatedSize();
    const int64_t left =
        (split_.end < size ? split_.end + columns_->sample_weight : size) - archive.offset();
    const int64_t weight =
        std::clamp<int64_t>(left, 0,
                            columns_->block_bytes - weight_ +
                                std::min(2 * columns_->sample_weight, columns_->block_bytes));
    for (size_t i = 0; i < columns_->shares.size(); ++i) {
      MemberColumn& builder = builders_.emplace_back(columns_->schema->field(i)->type());
      const double share = std::min(1.0, 1.125 * columns_->shares[i]);
      ARROW_RETURN_NOT_OK(
          builder.bytes().Reserve(64 + static_cast<int64_t>(share * static_cast<double>(weight))));
    }
    return {};
  }

  std::string Where(int64_t offset) const {
    return samples_->path() + ", offset " + std::to_string(offset) + ": ";
  }

  /// Reads a member into its column, or notes in `fault_` why its sample is bad.
  Status Take(const Member& member, const std::string& suffix) {
    const auto refuse = [&](const auto&... cause) {
      fault_ = DataError(Where(member.offset), "'", member.name, "' ", cause...);
      return Status();
    };
    const auto found = by_suffix_.find(suffix);
    if (found == by_suffix_.end()) {
      if (!columns_->complete) return {};
      std::vector<std::string> all = columns_->schema->field_names();
      std::erase_if(all, [&](const std::string& name) { return !by_suffix_.contains(name); });
      all.push_back(suffix);
      fault_ = SchemaError(Where(member.offset), "'", member.name,
                           "' has a suffix that the first samples lack. Name the members to read: "
                           "suffixes=[",
                           Quoted(all), "].");
      return {};
    }
    MemberColumn& builder = builders_[found->second];
    if (member.is_link) {
      return refuse("is a link. Make the archive with `tar --dereference --hard-dereference`.");
    }
    if (builder.has_value()) return refuse("is in its sample twice.");
    if (member.size > kLargestMember) {
      return refuse("has ", member.size, " bytes, and a member must be under 2 GiB.");
    }
    sample_bytes_ += member.size;
    if (const Ceiling& ceiling = columns_->sample_bytes; sample_bytes_ > ceiling.most) {
      return refuse("is too large: ", ceiling.Exceeded("its sample", sample_bytes_).message());
    }
    ARROW_RETURN_NOT_OK(samples_->archive().ReadContent(builder.bytes()));
    const std::string flaw = builder.Accept();
    return flaw.empty() ? Status() : refuse(flaw, ". decode=False gives its bytes.");
  }

  std::shared_ptr<const FileList> files_;
  Split split_;
  std::shared_ptr<const Columns> columns_;
  int64_t first_row_;
  ReadContext context_;
  int key_column_;
  int url_column_;
  std::string url_;
  std::unordered_map<std::string, int> by_suffix_;

  std::optional<Samples> samples_;
  int64_t sample_bytes_ = 0;
  int64_t row_ = 0;
  int64_t weight_ = 0;
  bool ended_;
  Status fault_;    ///< Of the sample being read.
  Status failure_;  ///< To report before reading on.

  std::vector<MemberColumn> builders_;
  int64_t block_start_ = 0;
  int64_t rows_ = 0;
};

}  // namespace

std::unique_ptr<SplitReader> ReadSamples(std::shared_ptr<const FileList> files,
                                         const std::optional<Split>& split,
                                         std::shared_ptr<const Columns> columns, int64_t first_row,
                                         const ReadContext& context) {
  return std::make_unique<SampleReader>(std::move(files), split, std::move(columns), first_row,
                                        context);
}

}  // namespace feedrail::internal::tar
