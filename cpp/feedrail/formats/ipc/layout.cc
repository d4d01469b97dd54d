#include "feedrail/formats/ipc/layout.h"

#include <arrow/io/interfaces.h>
#include <arrow/util/ubsan.h>

#include <algorithm>
#include <optional>

#include "feedrail/formats/index/numbers.h"

namespace feedrail::internal::ipc {
namespace {

constexpr std::string_view kIpcFileMagic = "ARROW1";
constexpr int64_t kIpcTrailerBytes = 10;  ///< The footer's length, and the magic again.
constexpr int64_t kMostIpcRows = int64_t{1} << 40;
constexpr const char* kIpcIndexKind = "arrow messages 1";
/// Fewer are as quick to read as an entry of the index is.
constexpr size_t kFewestIndexedBatches = 4;

int32_t Int32At(std::string_view bytes, size_t at) {
  return arrow::util::SafeLoadAs<int32_t>(reinterpret_cast<const uint8_t*>(bytes.data()) + at);
}

void AppendMessagePlace(std::string& bytes, const MessagePlace& place) {
  for (const int64_t number : {place.metadata.offset, place.metadata.length, place.body_bytes}) {
    AppendIndexNumber(bytes, number);
  }
}

/// The number of dictionaries; then each of them, and each batch.
std::string EncodeIpcLayout(const Layout& layout) {
  std::string bytes;
  AppendIndexNumber(bytes, std::ssize(layout.dictionaries));
  for (const Layout::Dictionary& each : layout.dictionaries) {
    AppendMessagePlace(bytes, each.place);
    AppendIndexNumber(bytes, static_cast<uint32_t>(each.id));
    AppendIndexNumber(bytes, static_cast<uint32_t>(each.id >> 32));
    AppendIndexNumber(bytes, each.is_delta ? 1 : 0);
  }
  for (const Layout::Batch& each : layout.batches) {
    AppendMessagePlace(bytes, each.place);
    AppendIndexNumber(bytes, each.rows - 1);
    AppendIndexNumber(bytes, each.dictionaries);
    AppendIndexNumber(bytes, each.is_compressed ? 1 : 0);
  }
  return bytes;
}

std::optional<Layout> DecodeIpcLayout(std::string_view bytes, int64_t size, int64_t most_metadata) {
  bool is_sound = true;
  const auto number = [&](int64_t most) {
    const std::optional<int64_t> found = TakeIndexNumber(bytes, most);
    is_sound = is_sound && found;
    return found.value_or(0);
  };
  const auto place = [&] {
    MessagePlace found{{number(size)}};
    found.metadata.length = number(std::min(most_metadata, size - found.metadata.offset));
    found.body_bytes = number(size - found.metadata.end());
    return found;
  };
  Layout layout;
  for (int64_t left = number(size); left > 0 && is_sound; --left) {
    layout.dictionaries.push_back({place(), number(UINT32_MAX), false});
    layout.dictionaries.back().id |= number(UINT32_MAX) << 32;
    layout.dictionaries.back().is_delta = number(1) == 1;
  }
  while (!bytes.empty() && is_sound) {
    layout.batches.push_back({place(), layout.rows(), 1 + number(kMostIpcRows - layout.rows() - 1),
                              number(std::ssize(layout.dictionaries)), number(1) == 1});
  }
  return is_sound ? std::optional(std::move(layout)) : std::nullopt;
}

class MessageWalker {
 public:
  MessageWalker(FilePtr file, int64_t size, const OpenContext& context)
      : file_(std::move(file)), size_(size), context_(context) {}

  Status ReadSchema(std::string& schema) {
    ARROW_RETURN_NOT_OK(file_->WillNeed({}));  // The bodies are not to be fetched ahead.
    ARROW_ASSIGN_OR_RAISE(const std::string_view start, Bytes({0, std::min<int64_t>(size_, 16)}));
    if (start.starts_with(kIpcFileMagic)) {
      ARROW_ASSIGN_OR_RAISE(footer_, ReadFooter());
      schema = std::move(footer_->schema);
      return {};
    }
    if (start.starts_with("FEA1")) {
      return DataError(
          "it is a file of Feather 1. Read it with pyarrow.feather and write it anew.");
    }
    const bool is_marked = start.starts_with("\xFF\xFF\xFF\xFF");
    if (const auto packing = CompressionOf(start);
        !packing.ok() || *packing != Compression::kNone) {
      return DataError("it is compressed as a whole, or an archive. Unpack it.");
    }
    const Result<bool> found = Visit(0);
    if (!found.ok() && (is_marked || !IsDataError(found.status()))) return found.status();
    if (!found.ok() || !*found || header_.kind != MessageHeader::kSchema) {
      return DataError("it is no Arrow IPC file or stream. Check the path and the format.");
    }
    ARROW_ASSIGN_OR_RAISE(schema, Bytes(place_.metadata));
    return {};
  }

  /// Call it after ReadSchema.
  Result<Layout> Walk() {
    if (!footer_) {
      while (true) {
        ARROW_ASSIGN_OR_RAISE(const bool found, Visit(place_.body().end()));
        if (!found) break;
        ARROW_RETURN_NOT_OK(Note());
      }
      if (place_.metadata.offset == size_) return std::move(layout_);
      return DataError("more follows the end of the stream, at byte ", place_.metadata.offset,
                       ". Keep each stream in a file of its own.");
    }
    std::vector<int64_t> offsets = footer_->dictionaries;
    offsets.insert(offsets.end(), footer_->batches.begin(), footer_->batches.end());
    for (size_t i = 0; i < offsets.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(const bool found, Visit(offsets[i]));
      const bool is_batch = i >= footer_->dictionaries.size();
      if (!found || is_batch != (header_.kind == MessageHeader::kBatch)) {
        return DataError("its footer names a message at byte ", offsets[i],
                         ", which is not there.");
      }
      ARROW_RETURN_NOT_OK(Note());
    }
    return std::move(layout_);
  }

 private:
  /// Valid until the next call. It reads on, so that a header takes one request, and more so while
  /// messages are short.
  Result<std::string_view> Bytes(Extent wanted) {
    constexpr int64_t kLeastBytes = int64_t{4} << 10;
    constexpr int64_t kMostBytes = int64_t{1} << 20;
    const int64_t held_end = held_at_ + std::ssize(held_);
    if (wanted.offset < held_at_ || wanted.end() > held_end) {
      const bool is_near = wanted.offset >= held_at_ && wanted.offset < held_end + 8 * kLeastBytes;
      const int64_t usual =
          std::max({kLeastBytes, place_.metadata.length + 8,
                    is_near ? std::min(2 * std::ssize(held_), kMostBytes) : int64_t{0}});
      held_at_ = wanted.offset;
      held_.resize(std::max(wanted.length, std::min(usual, size_ - held_at_)));
      ARROW_RETURN_NOT_OK(file_->ReadAt(held_at_, std::ssize(held_), false, held_.data()));
    }
    return std::string_view(held_).substr(wanted.offset - held_at_, wanted.length);
  }

  Result<Footer> ReadFooter() {
    const auto cut = [] {
      return DataError("it has no footer: it is cut short, or being written.");
    };
    if (size_ < 8 + kIpcTrailerBytes) return cut();
    ARROW_ASSIGN_OR_RAISE(const auto trailer, Bytes({size_ - kIpcTrailerBytes, kIpcTrailerBytes}));
    const int64_t length = Int32At(trailer, 0);
    const Extent footer{size_ - kIpcTrailerBytes - length, length};
    if (!trailer.ends_with(kIpcFileMagic) || !footer.FitsIn(size_)) return cut();
    ARROW_RETURN_NOT_OK(context_.limits.metadata_bytes.Check(length, "the footer"));
    ARROW_ASSIGN_OR_RAISE(const std::string_view bytes, Bytes(footer));
    return ParseFooter(bytes);
  }

  /// Sets `place_` and `header_`. False at the end of a stream, which `place_` then follows.
  Result<bool> Visit(int64_t offset) {
    ARROW_RETURN_NOT_OK(context_.cancellation->Check());
    const auto where = [&] { return "the message at byte " + std::to_string(offset); };
    const auto cut = [&] { return DataError(where(), " reaches past the end: it is cut short."); };
    Extent metadata{offset, -1};
    // The length follows a mark of -1, since Arrow 0.15.
    for (int word = 0; word < 2 && metadata.length == -1 && offset != size_; ++word) {
      if (!Extent{metadata.offset, 4}.FitsIn(size_)) return cut();
      ARROW_ASSIGN_OR_RAISE(const std::string_view bytes, Bytes({metadata.offset, 4}));
      metadata = {metadata.offset + 4, Int32At(bytes, 0)};
    }
    place_ = {metadata};
    if (offset == size_ || metadata.length == 0) return false;
    if (!metadata.FitsIn(size_)) return cut();
    ARROW_RETURN_NOT_OK(context_.limits.metadata_bytes.Check(metadata.length, where()));
    ARROW_ASSIGN_OR_RAISE(const std::string_view bytes, Bytes(metadata));
    ARROW_RETURN_NOT_OK(WithContext(ParseMessage(bytes).Value(&header_), where()));
    place_.body_bytes = header_.body_bytes;
    if (!place_.body().FitsIn(size_)) return cut();
    return true;
  }

  Status Note() {
    if (header_.kind == MessageHeader::kSchema) {
      return DataError("a second schema begins at byte ", place_.metadata.offset,
                       ". Keep each stream in a file of its own.");
    }
    if (header_.kind == MessageHeader::kDictionary) {
      layout_.dictionaries.push_back({place_, header_.dictionary_id, header_.is_delta});
    } else if (header_.rows > kMostIpcRows - layout_.rows()) {
      return DataError("its record batches claim over 2^40 rows.");
    } else if (header_.rows > 0) {
      layout_.batches.push_back({place_, layout_.rows(), header_.rows,
                                 std::ssize(layout_.dictionaries),
                                 header_.compression != Compression::kNone});
    }
    return {};
  }

  FilePtr file_;
  int64_t size_;
  const OpenContext& context_;
  std::string held_;
  int64_t held_at_ = 0;
  std::optional<Footer> footer_;  ///< Nothing in a stream.
  MessagePlace place_;
  MessageHeader header_;
  Layout layout_;
};

}  // namespace

const Layout::Batch& Layout::BatchWith(int64_t row) const {
  return *std::ranges::upper_bound(batches, row, {}, &Batch::end_row);
}

Result<Layout> ReadLayout(const FileList& list, size_t file, const IndexStore& index,
                          const OpenContext& context, std::string& schema) {
  const auto io = NewMeter(context.session);
  const int64_t size = list.files[file].size;
  ARROW_ASSIGN_OR_RAISE(FilePtr handle, list.storage->Open(list.files[file], io));
  MessageWalker walker(std::move(handle), size, context);
  ARROW_RETURN_NOT_OK(walker.ReadSchema(schema));
  if (const std::optional<std::string> bytes = index.Get(file, kIpcIndexKind, io)) {
    auto known = DecodeIpcLayout(*bytes, size, context.limits.metadata_bytes.most);
    if (known) return *std::move(known);
  }
  ARROW_ASSIGN_OR_RAISE(Layout layout, walker.Walk());
  if (layout.batches.size() >= kFewestIndexedBatches) {
    index.Put(file, kIpcIndexKind, EncodeIpcLayout(layout));
  }
  return layout;
}

}  // namespace feedrail::internal::ipc
