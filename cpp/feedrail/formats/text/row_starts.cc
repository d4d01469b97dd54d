// How TextFiles finds the row at which the reader of a split begins.

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include <algorithm>

#include "feedrail/formats/text/files.h"

namespace feedrail::internal::text {
namespace {

constexpr int64_t kReachForLines = int64_t{8} << 10;
constexpr int64_t kQuoteTileBytes = int64_t{256} << 10;  // Still in cache when it is searched.
constexpr int64_t kQuoteTileMargin = 64;
constexpr int64_t kMostQuoteTilesAhead = 64;

}  // namespace

void TextFiles::SetReach(int64_t reach) {
  reach_ = std::min(reach, ordering_->text.longest_reach);
  row_starts_.clear();
}

int64_t TextFiles::FullLookBack() const {
  const int64_t longest = ordering_->text.longest_reach;
  return list_->storage->remote() ? longest : std::max(line_bytes_.most, longest);
}

Status TextFiles::LineTooLong(size_t file, int64_t offset) const {
  return WithContext(line_bytes_.Exceeded("the line at byte " + std::to_string(offset)),
                     list_->Show(file));
}

Result<int64_t> TextFiles::RowStartBefore(size_t file, const FileForm& form, int64_t offset,
                                          int64_t look_back, const ReadContext& context) const {
  offset = std::min(offset, list_->files[file].size - form.encoding.mark_bytes);
  if (offset <= form.layout->preamble) return form.layout->preamble;
  if (reach_ > ordering_->text.usual_reach) look_back = std::max(look_back, reach_);
  if (const std::scoped_lock lock(mutex_); row_starts_[look_back].contains({file, offset})) {
    return row_starts_[look_back][{file, offset}];
  }
  ARROW_ASSIGN_OR_RAISE(const int64_t start, FindRowStart(file, form, offset, look_back, context));
  const std::scoped_lock lock(mutex_);
  return row_starts_[look_back][{file, offset}] = start;
}

Result<int64_t> TextFiles::FindRowStart(size_t file, const FileForm& form, int64_t offset,
                                        int64_t look_back, const ReadContext& context) const {
  const Layout& layout = *form.layout;
  ARROW_ASSIGN_OR_RAISE(const auto opened, list_->storage->Open(list_->files[file], context.io));
  // A lower limit must not move the cuts.
  const int64_t farthest = std::max(line_bytes_.most, ordering_->text.longest_reach);
  for (int64_t reach = layout.rows_span_lines ? ordering_->text.usual_reach : kReachForLines;;
       reach = std::min(8 * reach, farthest)) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    const int64_t from = std::max(layout.preamble, offset - reach);
    ARROW_ASSIGN_OR_RAISE(const auto stretch,
                          opened->ReadAt(form.encoding.mark_bytes + from, offset - from, true));
    if (const std::optional<RowStart> found = layout.LastRowStart(
            std::string_view(*stretch), from == layout.preamble, form.line_ends)) {
      const int64_t start = from + static_cast<int64_t>(found->at);
      if (!found->presumed_from || look_back == 0) return start;
      const int64_t line = from + static_cast<int64_t>(*found->presumed_from);
      ARROW_ASSIGN_OR_RAISE(const std::optional<int64_t> quote,
                            LastQuoteBefore(file, form, line, look_back, context));
      if (!quote) return start;
      // Either the row with that quote ends soon after it, or no later row has begun. A quote that
      // is nearer is left to a longer stretch.
      if (const int64_t after = *quote + ordering_->text.usual_reach / 2; after < from) {
        ARROW_ASSIGN_OR_RAISE(const int64_t earlier,
                              RowStartBefore(file, form, after, look_back, context));
        return earlier > *quote ? start : earlier;
      }
    }
    if (layout.rows_span_lines && reach >= ordering_->text.longest_reach) {
      return FollowRows(file, form, offset, look_back, context);
    }
    if (reach == farthest) return LineTooLong(file, offset);
  }
}

Result<int64_t> TextFiles::FollowRows(size_t file, const FileForm& form, int64_t offset,
                                      int64_t look_back, const ReadContext& context) const {
  int64_t from = form.layout->preamble;
  {
    const std::scoped_lock lock(mutex_);
    const auto& known = row_starts_[look_back];
    const auto after = known.upper_bound({file, offset});
    if (after != known.begin() && std::prev(after)->first.first == file) {
      from = std::prev(after)->second;
    }
  }
  ARROW_ASSIGN_OR_RAISE(const auto content, Open(file, form, context));
  ARROW_RETURN_NOT_OK(content->Seek(from, offset));
  while (true) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    ARROW_RETURN_NOT_OK(content->More());
    const std::string_view text = content->text().substr(0, offset - content->offset());
    const bool is_last = content->ended() || content->offset() + std::ssize(text) == offset;
    content->Advance(form.layout->LastRowStart(text, true, form.line_ends)->at);
    if (is_last) return content->offset();
    if (std::ssize(content->text()) > std::max(line_bytes_.most, ordering_->text.longest_reach)) {
      return LineTooLong(file, offset);
    }
  }
}

Result<std::optional<int64_t>> TextFiles::LastQuoteBefore(size_t file, const FileForm& form,
                                                          int64_t offset, int64_t look_back,
                                                          const ReadContext& context) const {
  const FileEntry& entry = list_->files[file];
  const int64_t floor = std::max(form.layout->preamble, offset - look_back);
  const int64_t mark = form.encoding.mark_bytes;
  const auto is_quoteless = [&](int64_t tile) -> bool {
    const std::scoped_lock lock(mutex_);
    return quoteless_.try_emplace(file, entry.size / kQuoteTileBytes + 1).first->second[tile];
  };
  ARROW_ASSIGN_OR_RAISE(const auto opened, list_->storage->Open(entry, context.io));
  std::string bytes(kQuoteTileBytes + 2 * kQuoteTileMargin, '\0');
  const int64_t first = floor / kQuoteTileBytes;
  int64_t announced = INT64_MAX;
  for (int64_t tile = (offset - 1) / kQuoteTileBytes, ahead = 1; tile >= first; --tile) {
    if (is_quoteless(tile)) continue;
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    if (tile < announced) {
      const int64_t farthest = std::max(first, tile + 1 - ahead);
      for (announced = tile; announced > farthest && !is_quoteless(announced - 1);) --announced;
      ARROW_RETURN_NOT_OK(opened->WillNeed(
          {{mark + announced * kQuoteTileBytes, (tile + 1 - announced) * kQuoteTileBytes}}));
      ahead = std::min(4 * ahead, kMostQuoteTilesAhead);
    }
    const int64_t begin = tile * kQuoteTileBytes;
    const int64_t from = std::max<int64_t>(0, begin - kQuoteTileMargin);
    const int64_t end = begin + kQuoteTileBytes;
    ARROW_ASSIGN_OR_RAISE(
        const int64_t read,
        opened->ReadAt(mark + from, end + kQuoteTileMargin - from, true, bytes.data()));
    const auto last_before = [&](int64_t limit) {
      return form.layout->LastQuote({bytes.data(), static_cast<size_t>(read)}, begin - from,
                                    limit - from);
    };
    std::optional<size_t> last = last_before(end);
    if (!last) {
      const std::scoped_lock lock(mutex_);
      quoteless_[file][tile] = true;
    } else if (end > offset) {
      last = last_before(offset);
    }
    if (!last) continue;
    const int64_t quote = from + static_cast<int64_t>(*last);
    return quote >= floor ? std::optional(quote) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace feedrail::internal::text
