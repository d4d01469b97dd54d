#include "feedrail/formats/text/files.h"

#include <arrow/io/interfaces.h>

#include <utility>

#include "feedrail/formats/text/characters.h"

namespace feedrail::internal::text {
namespace {

constexpr int64_t kHeadBytes = int64_t{48} << 10;
constexpr size_t kLongestHead = size_t{16} << 20;
constexpr size_t kMostForms = 4096;  // Each holds its column names.

/// A file ends its lines in LF if it has any. Takes what it reads out of `content`.
Result<LineEnds> LineEndsOf(Content& content) {
  bool has_cr = false;
  while (content.text().find('\n') == std::string_view::npos) {
    has_cr |= content.text().find('\r') != std::string_view::npos;
    content.Advance(content.text().size());
    const bool enough = content.ended() || std::cmp_greater_equal(content.offset(), kLongestHead);
    const Status more = enough ? Status() : content.More();
    if (enough || IsDataError(more)) return has_cr ? LineEnds::kAny : LineEnds::kLf;
    ARROW_RETURN_NOT_OK(more);
  }
  return LineEnds::kLf;
}

}  // namespace

TextFiles::TextFiles(std::shared_ptr<const FileList> list, std::shared_ptr<const Format> format,
                     Encoding encoding, const OpenContext& context)
    : list_(std::move(list)),
      format_(std::move(format)),
      encoding_(std::move(encoding)),
      line_bytes_(context.limits.line_bytes),
      ordering_(context.ordering),
      reach_(ordering_->text.usual_reach),
      forms_(list_->files.size()) {}

Result<std::unique_ptr<Content>> TextFiles::Open(size_t file, const FileForm& form,
                                                 const ReadContext& context, int64_t step) const {
  const FileEntry& entry = list_->files[file];
  ARROW_ASSIGN_OR_RAISE(auto opened, list_->storage->Open(entry, context.io));
  return Content::Open(std::move(opened), entry.size, form.compression, form.encoding, step);
}

Result<FileForm> TextFiles::Inspect(size_t file, const ReadContext& context) const {
  FileForm form;
  std::unique_ptr<Content> content;
  const auto start = [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(content, Open(file, form, context));
    ARROW_RETURN_NOT_OK(content->Seek(0, kHeadBytes));
    return content->More();
  };
  ARROW_RETURN_NOT_OK(start());
  ARROW_ASSIGN_OR_RAISE(form.compression, CompressionOf(content->text()));
  if (form.compression != Compression::kNone) ARROW_RETURN_NOT_OK(start());
  ARROW_ASSIGN_OR_RAISE(form.encoding, EncodingOf(content->text(), encoding_));
  if (form.encoding.mark_bytes > 0 || form.encoding.converts_file()) ARROW_RETURN_NOT_OK(start());

  for (bool damaged = false;;) {
    const std::string_view head = content->text();
    const bool must = damaged || head.size() >= kLongestHead;
    ARROW_ASSIGN_OR_RAISE(form.layout,
                          format_->Inspect(head, content->ended(), must, form.encoding));
    if (form.layout != nullptr) break;
    const Status more = content->More();
    damaged = IsDataError(more);  // The reader reports it when it gets there.
    if (!damaged) ARROW_RETURN_NOT_OK(more);
  }
  const std::string preamble(content->text().substr(0, form.layout->preamble));
  if (form.layout->line_ends) {
    form.line_ends = *form.layout->line_ends;
  } else if (form.layout->can_be_cut) {
    ARROW_ASSIGN_OR_RAISE(form.line_ends, LineEndsOf(*content));
  }
  form.preamble_lines = CountLineEnds(preamble, form.line_ends);
  return form;
}

Result<std::shared_ptr<const FileForm>> TextFiles::FormOf(size_t file,
                                                          const ReadContext& context) const {
  if (const std::scoped_lock lock(mutex_); forms_[file]) return forms_[file];
  Result<FileForm> form = Inspect(file, context);
  if (IsDataError(form.status())) return WithContext(form.status(), list_->Show(file));
  ARROW_RETURN_NOT_OK(form.status());
  const std::scoped_lock lock(mutex_);
  inspected_.push_back(file);
  if (inspected_.size() > kMostForms) {
    forms_[inspected_.front()] = nullptr;
    inspected_.pop_front();
  }
  return forms_[file] = std::make_shared<const FileForm>(*std::move(form));
}

Result<std::optional<int64_t>> TextFiles::LinesBefore(size_t file, const FileForm& form,
                                                      int64_t offset, int64_t budget,
                                                      const ReadContext& context) const {
  int64_t from = form.layout->preamble;
  int64_t lines = form.preamble_lines;
  {
    const std::scoped_lock lock(mutex_);
    const auto after = lines_before_.upper_bound({file, offset});
    if (after != lines_before_.begin() && std::prev(after)->first.first == file) {
      from = std::prev(after)->first.second;
      lines = std::prev(after)->second;
    }
  }
  if (from == offset) return lines;
  if (offset - from > budget) return std::nullopt;
  ARROW_ASSIGN_OR_RAISE(const auto content, Open(file, form, context));
  ARROW_RETURN_NOT_OK(content->Seek(from, offset));
  while (content->offset() < offset && !content->ended()) {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    ARROW_RETURN_NOT_OK(content->More());
    std::string_view text = content->text().substr(0, offset - content->offset());
    const bool last = content->offset() + std::ssize(text) == offset;
    if (!last && text.ends_with('\r')) text.remove_suffix(1);
    lines += CountLineEnds(text, form.line_ends);
    content->Advance(text.size());
  }
  const std::scoped_lock lock(mutex_);
  return lines_before_[{file, offset}] = lines;
}

}  // namespace feedrail::internal::text
