#include "feedrail/formats/text/row_reader.h"

#include <algorithm>

namespace feedrail::internal::text {

Result<std::unique_ptr<RowReader>> RowReader::Open(const TextFiles& files, Range range,
                                                   bool checks_cut, const ReadContext& context) {
  auto reader = std::make_unique<RowReader>(files, range, context);
  ARROW_ASSIGN_OR_RAISE(reader->form_, files.FormOf(range.file, context));
  const FileForm& form = *reader->form_;
  if (!form.can_be_cut() && range.begin > 0) return reader;
  const bool to_end = !form.can_be_cut() || range.end >= files.list().files[range.file].size;
  if (to_end) reader->range_.end = INT64_MAX;
  reader->checks_cut_ = checks_cut && !to_end;
  reader->framer_ = form.layout->NewFramer();
  reader->framer_->line_ends = form.line_ends;
  ARROW_ASSIGN_OR_RAISE(
      reader->start_,
      range.first ? *range.first
                  : files.RowStartBefore(range.file, form, range.begin, range.look_back, context));
  ARROW_ASSIGN_OR_RAISE(reader->content_, files.Open(range.file, form, context, range.step));
  ARROW_RETURN_NOT_OK(reader->content_->Seek(reader->start_, range.end));
  return reader;
}

Result<Frame> RowReader::NextFrame() {
  const Ceiling& longest = files_.line_bytes();
  while (content_->offset() < range_.end) {
    const std::string_view text = content_->text();
    if (!text.empty()) {
      const Frame frame = framer_->Next(text, content_->ended());
      if (frame.kind != Frame::kGap && static_cast<int64_t>(frame.size) > longest.most) {
        return longest.Exceeded("the row");
      }
      if (frame.kind != Frame::kIncomplete) return frame;
    }
    if (content_->ended()) {
      ARROW_RETURN_NOT_OK(framer_->End());
      break;
    }
    if (std::ssize(text) > longest.most) return longest.Exceeded("the row");
    ARROW_RETURN_NOT_OK(context_.cancellation->Check());
    const Status more = content_->More();
    if (IsDataError(more)) return DataError(more.message(), ". The rest of the file is lost.");
    ARROW_RETURN_NOT_OK(more);
  }
  return Frame{};
}

Status RowReader::CheckCut(const Frame& frame) {
  const auto size = static_cast<int64_t>(frame.size);
  longest_spanning_row_ = std::max(longest_spanning_row_, size);
  if (!checks_cut_) return {};
  if (!next_start_) {
    ARROW_ASSIGN_OR_RAISE(next_start_, files_.RowStartBefore(range_.file, *form_, range_.end,
                                                             range_.look_back, context_));
  }
  if (*next_start_ <= content_->offset() || *next_start_ >= content_->offset() + size) return {};
  // No DataError: skipping this row would leave its lines as false rows in the next split.
  return Locate({line_, Status::Invalid("a quoted value with line breaks is too long for the file "
                                        "to be cut into splits safely (",
                                        size,
                                        " bytes). Pass infer=\"all\", or "
                                        "override_num_blocks=1 to read each file in one piece.")},
                false);
}

Result<int64_t> RowReader::Read(const BlockRule& rule, int64_t first_row, Chunk& chunk) {
  if (done()) return 0;
  const int64_t first = row_;
  bool ended = false;
  int64_t weightless = 0;
  for (int64_t weight = 0; weight < rule.bytes;) {
    const Result<Frame> next = NextFrame();
    if (IsDataError(next.status())) {
      chunk.faults.try_emplace(row_, Chunk::Fault{line_, next.status()});
    } else {
      ARROW_RETURN_NOT_OK(next.status());
    }
    ended = !next.ok() || next->kind == Frame::kIncomplete;
    if (ended) break;
    const Frame& frame = *next;
    weightless = static_cast<int64_t>(frame.weightless);
    if (frame.spans_lines) ARROW_RETURN_NOT_OK(CheckCut(frame));
    if (frame.kind != Frame::kGap && content_->offset() >= range_.begin) {
      if (row_ >= first_row && frame.kind == Frame::kRow) {
        if (chunk.rows.empty()) {
          const int64_t rest = std::min(range_.end, files_.list().files[range_.file].size);
          const double text_bytes = static_cast<double>(rest - range_.begin) * content_->ratio();
          const double bytes = std::min(static_cast<double>(rule.bytes), text_bytes);
          // The last row reaches past the block's bytes.
          chunk.text.reserve(static_cast<size_t>(bytes) + frame.size + (16 << 10));
        }
        chunk.Add(frame.text, row_, line_);
      } else if (row_ >= first_row) {
        chunk.faults.try_emplace(row_, Chunk::Fault{line_, DataError(frame.text)});
      }
      if (tally_ != nullptr) tally_->Add(content_->offset());
      ++row_;
      weight += std::max(static_cast<int64_t>(frame.size) - weightless, rule.least_row_bytes);
    }
    line_ += frame.line_ends;
    content_->Advance(frame.size);
  }
  // The last row's weightless bytes count as a gap after it would. Part of the ordering.
  if (ended && content_->offset() - weightless < range_.end) weightless = 0;
  file_bytes_ =
      static_cast<double>(content_->offset() - weightless - range_.begin) / content_->ratio();
  if (ended || (content_->ended() && content_->text().empty() && framer_->End().ok())) {
    content_.reset();
  }
  return row_ - first;
}

Status RowReader::Tally(RowTally& tally) {
  tally.is_whole = !form_->can_be_cut();
  tally_ = &tally;
  Chunk chunk;
  ARROW_RETURN_NOT_OK(Read({.bytes = INT64_MAX}, INT64_MAX, chunk));
  return chunk.faults.empty() ? Status() : chunk.faults.begin()->second.error;
}

Status RowReader::Locate(const Chunk::Fault& fault, bool hurried) const {
  constexpr int64_t kHurriedBytes = int64_t{64} << 20;
  ARROW_ASSIGN_OR_RAISE(const std::optional<int64_t> before,
                        files_.LinesBefore(range_.file, *form_, start_,
                                           hurried ? kHurriedBytes : INT64_MAX, context_));
  std::string where = files_.list().Show(range_.file) + ", line " +
                      std::to_string(before.value_or(0) + fault.line + 1);
  if (!before) where += " from byte " + std::to_string(start_ + form_->encoding.mark_bytes) + " on";
  return WithContext(fault.error, where);
}

}  // namespace feedrail::internal::text
