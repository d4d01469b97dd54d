#include <arrow/array/builder_binary.h>
#include <arrow/type.h>

#include "feedrail/core/buffer_pool.h"
#include "feedrail/formats/text/characters.h"
#include "feedrail/formats/text/format.h"
#include "feedrail/formats/text/source.h"
#include "feedrail/formats/text/text.h"

namespace feedrail::internal {
namespace text {
namespace {

class LineFramer final : public Framer {
 public:
  explicit LineFramer(bool drop_blank) : drop_blank_(drop_blank) {}

  Frame Next(std::string_view text, bool ended) override {
    const std::optional<LineEnd> line = FindLineEnd(text, 0, line_ends, ended);
    if (!line) return {};
    Frame frame = Frame::Row(text, *line);
    if (drop_blank_ && Trimmed(frame.text).empty()) frame.kind = Frame::kGap;
    return frame;
  }

 private:
  bool drop_blank_;
};

class LineLayout final : public Layout {
 public:
  explicit LineLayout(bool drop_blank) : drop_blank_(drop_blank) {}
  std::unique_ptr<Framer> NewFramer() const override { return NewLineFramer(drop_blank_); }

 private:
  bool drop_blank_;
};

class LineInference final : public TypeInference {
 public:
  Status Observe(const Layout& /*layout*/, Chunk& /*chunk*/) override { return {}; }
  void Merge(const TypeInference& /*later*/) override {}

  Result<std::vector<Column>> Infer(bool /*complete*/) const override {
    return std::vector<Column>{{arrow::field("text", arrow::utf8())}};
  }

  Result<Column> Bind(FieldPtr /*field*/, const Column* /*inferred*/) const override {
    return Status::Invalid("read_text gives the one column 'text', so it takes no types.");
  }
};

class LineFormat final : public Format {
 public:
  explicit LineFormat(bool drop_blank)
      : drop_blank_(drop_blank), layout_(std::make_shared<LineLayout>(drop_blank)) {}

  std::string Framing() const override { return drop_blank_ ? "filled lines" : "all lines"; }

  Result<std::shared_ptr<const Layout>> Inspect(std::string_view /*head*/, bool /*ended*/,
                                                bool /*must*/,
                                                const Encoding& /*encoding*/) const override {
    return layout_;
  }

  std::unique_ptr<TypeInference> NewInference() const override {
    return std::make_unique<LineInference>();
  }

  Result<std::vector<ArrayPtr>> Decode(const Layout& /*layout*/, const Projection& projection,
                                       Chunk& chunk) const override {
    if (projection.columns.empty()) return std::vector<ArrayPtr>();
    arrow::StringBuilder lines(BufferPool());
    ARROW_RETURN_NOT_OK(lines.Reserve(chunk.size()));
    ARROW_RETURN_NOT_OK(lines.ReserveData(std::ssize(chunk.text)));
    for (int64_t row = 0; row < chunk.size(); ++row) lines.UnsafeAppend(chunk.at(row));
    ARROW_ASSIGN_OR_RAISE(ArrayPtr column, lines.Finish());
    return std::vector{std::move(column)};
  }

 private:
  bool drop_blank_;
  std::shared_ptr<const Layout> layout_;
};

}  // namespace

std::unique_ptr<Framer> NewLineFramer(bool drop_blank) {
  return std::make_unique<LineFramer>(drop_blank);
}

std::optional<RowStart> Layout::LastRowStart(std::string_view stretch, bool from_row,
                                             LineEnds ends) const {
  if (stretch.ends_with('\r')) stretch.remove_suffix(1);  // An LF may follow.
  const size_t last = stretch.find_last_of(ends == LineEnds::kAny ? "\r\n" : "\n");
  if (last != std::string_view::npos) return RowStart{last + 1};
  return from_row ? std::optional(RowStart{}) : std::nullopt;
}

}  // namespace text

Result<SourcePtr> OpenLines(FileListPtr files, const TextOptions& options,
                            const OpenContext& context) {
  return text::OpenText(std::move(files),
                        std::make_shared<text::LineFormat>(options.drop_empty_lines),
                        {.encoding = options.encoding, .splittable = options.splittable}, context);
}

void Visit(Fields& field, TextOptions& x) {
  field("encoding", x.encoding);
  field("splittable", x.splittable, kUnhashed);
  field("drop_empty_lines", x.drop_empty_lines);
  field.Require(CheckEncoding(x.encoding));
}

FEEDRAIL_REGISTER(FileFormat, kTextFormat,
                  {.name = "text",
                   .extensions = "txt text log md",
                   .reader = "read_text",
                   .new_reader = NewReader<TextOptions, OpenLines>,
                   .contents = Contents::kLines});

}  // namespace feedrail::internal
