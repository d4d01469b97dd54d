#include "feedrail/formats/tokens/catalog.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/util/ubsan.h>

#include <algorithm>
#include <unordered_map>

#include "feedrail/core/parallel.h"
#include "feedrail/formats/decompress.h"
#include "feedrail/formats/numpy/array_bytes.h"
#include "feedrail/formats/tokens/listing.h"

namespace feedrail::internal::tok {
namespace {

constexpr int kRemoteTokenFilesAtOnce = 32;

// llm.c's header is 256 of int32: a magic number, a version and the count of tokens.
constexpr int64_t kLlmcHeaderBytes = 1024;
constexpr int32_t kLlmcOfUInt16 = 20240520;
constexpr int32_t kLlmcOfUInt32 = 20240801;
constexpr int32_t kLlmcOfQuestions = 20240522;

std::string ShowIndexOf(const FileList& list, const TokenFile& file) {
  return list.Show(file.index_entry) + ", the index of " + list.files[file.entry].relative_path;
}

Status ReadNpyLayout(const FilePtr& stored, int64_t size, const OpenContext& context,
                     TokenFile& file) {
  npy::ArrayBytes bytes(stored, {.stored_size = size, .size = size}, *context.cancellation);
  ARROW_ASSIGN_OR_RAISE(const npy::Header header, bytes.ReadHeader(context.limits));
  const bool is_plain = header.fields.size() == 1 && header.fields[0].name.empty();
  const zarr::DataType type = is_plain ? header.fields[0].type : zarr::DataType();
  const bool is_signed = type.kind == zarr::ElementKind::kInt;
  if (!is_plain || (!is_signed && type.kind != zarr::ElementKind::kUInt) ||
      (type.big_endian && type.size > 1) || header.data_offset % type.size != 0) {
    return DataError(
        "the array is of ", is_plain ? type.ToString() : "records",
        ", and tokens are little-endian integers. Save it as such, or use read_numpy.");
  }
  if (header.shape.size() != 1 && (header.shape.size() != 2 || header.fortran_order)) {
    return DataError("tokens have one axis, or two in C order. Save them so, or use read_numpy.");
  }
  file.type = {is_signed ? Element::kSigned : Element::kUnsigned, type.size};
  file.data_offset = header.data_offset;
  file.tokens = header.data_bytes / type.size;
  if (header.shape.size() == 2) file.stretch = std::max<int64_t>(1, header.shape[1]);
  return {};
}

/// Forks keep the magic number and change the type, so `given` counts if the size bears it out.
Status ReadLlmcLayout(const uint8_t* header, int64_t size, std::optional<Element> given,
                      TokenFile& file) {
  const auto magic = arrow::util::SafeLoadAs<int32_t>(header);
  if (magic == kLlmcOfQuestions) {
    return DataError("it holds llm.c's questions for evaluation, and no run of tokens. Choose the ",
                     "other files with a glob.");
  }
  file.type = {Element::kUnsigned, magic == kLlmcOfUInt16 ? 2 : 4};
  file.data_offset = kLlmcHeaderBytes;
  file.tokens = arrow::util::SafeLoadAs<uint32_t>(header + 8);
  if (given && kLlmcHeaderBytes + file.tokens * given->width == size) file.type = *given;
  if (file.OffsetOf(file.tokens) == size) return {};
  return DataError("its llm.c header states ", file.tokens, " tokens of ", file.type.name(),
                   ", which take ", file.OffsetOf(file.tokens), " bytes, but it has ", size,
                   ". Copy it again, or pass dtype= if they are of another type.");
}

/// Any bytes would pass for tokens. Only what tokens are most unlikely to begin with is refused.
Status CheckIsBare(std::string_view start, std::string_view path) {
  if (start.starts_with("version https://git-lfs")) {
    return DataError("it is a Git LFS pointer, not the data. Run 'git lfs pull'.");
  }
  if (start.starts_with(kMegatronMagic)) {
    return DataError("it is a Megatron index. Name it as its .bin is named, but ending in .idx.");
  }
  if (start.starts_with("PAR1\x15")) return DataError("it is a Parquet file. Use read_parquet.");
  if (start.starts_with("ARROW1") || (path.ends_with(".arrow") && start.starts_with("\xFF\xFF"))) {
    return DataError("it is an Arrow file. Use read_arrow.");
  }
  const Result<Compression> packing = CompressionOf(start);
  const bool is_packed = !packing.ok() || *packing != Compression::kNone;
  const bool is_torch_archive = !packing.ok() && start.find("data.pkl") != start.npos;
  if (is_torch_archive || (is_packed && !path.ends_with(".bin"))) {
    return DataError("it is compressed or an archive, and tokens are read as they lie. Unpack it, ",
                     "or save the tokens with numpy's tofile.");
  }
  return {};
}

Status ReadFlatLayout(const FilePtr& stored, const FileEntry& entry, std::optional<Element> given,
                      const OpenContext& context, TokenFile& file) {
  constexpr int64_t kLookedAt = 128;
  ARROW_ASSIGN_OR_RAISE(const auto bytes, stored->ReadAt(0, std::min(entry.size, kLookedAt)));
  const std::string_view start(*bytes);
  if (start.starts_with(npy::kMagic)) return ReadNpyLayout(stored, entry.size, context, file);
  const int32_t magic = start.size() < 12 ? 0 : arrow::util::SafeLoadAs<int32_t>(bytes->data());
  if (magic == kLlmcOfUInt16 || magic == kLlmcOfUInt32 || magic == kLlmcOfQuestions) {
    return ReadLlmcLayout(bytes->data(), entry.size, given, file);
  }
  ARROW_RETURN_NOT_OK(CheckIsBare(start, entry.path));
  if (!given) {
    return Status::Invalid(
        "the file has no header and no .idx beside it, so nothing tells the type of its tokens. "
        "Pass the one that it was written with, such as dtype='uint16' or 'uint32'.");
  }
  if (entry.size % given->width != 0) {
    return DataError("its ", entry.size, " bytes are no multiple of the ", given->width, " of ",
                     given->name(), ". It is cut short, or dtype= is wrong.");
  }
  file.type = *given;
  file.tokens = entry.size / given->width;
  return {};
}

Status ReadTokenLayout(const Catalog& catalog, std::optional<Element> given,
                       const OpenContext& context, TokenFile& file) {
  const FileList& list = *catalog.list;
  const bool has_index = file.cut == TokenFile::Cut::kByIndex;
  const size_t header = has_index ? file.index_entry : file.entry;
  ARROW_ASSIGN_OR_RAISE(const FilePtr stored, catalog.Open(header, NewMeter(context.session)));
  ARROW_RETURN_NOT_OK(stored->WillNeed({}));  // Nothing is to be fetched ahead.
  const int64_t size = list.files[file.entry].size;
  const Status read =
      has_index ? MegatronIndex::Read(*stored, list.files[header].size, size).Value(&file.index)
                : ReadFlatLayout(stored, list.files[header], given, context, file);
  if (read.IsInvalid()) {
    return WithContext(read, has_index ? ShowIndexOf(list, file) : catalog.Show(file));
  }
  ARROW_RETURN_NOT_OK(read);
  if (has_index) {
    file.type = file.index.type();
    file.tokens = size / file.type.width;
  }
  if (given && *given != file.type) {
    return Status::Invalid(list.Show(header), " says that the tokens are ", file.type.name(),
                           ", not ", given->name(), ". Leave out dtype=.");
  }
  if (catalog.separator && !file.type.Holds(*catalog.separator)) {
    return Status::Invalid(catalog.Show(file), ": no token of ", file.type.name(), " can be ",
                           *catalog.separator, ". Check separator= and dtype=.");
  }
  if (catalog.separator && !has_index) file.cut = TokenFile::Cut::kAtSeparators;
  return {};
}

}  // namespace

Stretch TokenFile::TokensIn(int64_t begin, int64_t end) const {
  const auto at = [&](int64_t offset) {
    return std::clamp<int64_t>((offset - data_offset) / type.width, 0, tokens);
  };
  return {at(begin), at(end)};
}

Result<Catalog> Catalog::Read(std::shared_ptr<const FileList> list, const TokenOptions& options,
                              const OpenContext& context) {
  Catalog catalog{.list = std::move(list),
                  .given_type = options.dtype,
                  .record_bytes = context.limits.record_bytes};
  if (options.separator) catalog.separator = static_cast<int32_t>(*options.separator);
  const std::vector<FileEntry>& entries = catalog.list->files;
  std::unordered_map<std::string, size_t> indexes;  // By the path of the .bin.
  for (size_t entry = 0; entry < entries.size(); ++entry) {
    const std::string& path = entries[entry].path;
    if (path.ends_with(".idx")) {
      indexes[PartnerOf(path)] = entry;
    } else {
      catalog.files.push_back({.entry = entry});
    }
  }
  std::optional<Element> given;
  if (options.dtype) given = Element::Of(*options.dtype);
  const int threads = catalog.list->storage->remote() ? kRemoteTokenFilesAtOnce : context.threads;
  ARROW_RETURN_NOT_OK(ParallelFor(std::ssize(catalog.files), threads, [&](int64_t i) -> Status {
    ARROW_RETURN_NOT_OK(context.cancellation->Check());
    TokenFile& file = catalog.files[i];
    if (const auto index = indexes.find(entries[file.entry].path); index != indexes.end()) {
      file.cut = TokenFile::Cut::kByIndex;
      file.index_entry = index->second;
    }
    Status read = ReadTokenLayout(catalog, given, context, file);
    if (!IsDataError(read) || !context.skip_errors) return read;
    file = {.entry = file.entry, .damage = std::move(read)};
    return {};
  }));
  return catalog;
}

Result<std::vector<int64_t>> Catalog::Bounds(const TokenFile& file, int64_t first, int64_t count,
                                             const std::shared_ptr<IoMeter>& io,
                                             FilePtr& index) const {
  if (file.cut == TokenFile::Cut::kEvenly) {
    std::vector<int64_t> bounds(count + 1);
    for (int64_t& bound : bounds) bound = std::min(file.tokens, first++ * file.stretch);
    return bounds;
  }
  if (!index) {
    ARROW_ASSIGN_OR_RAISE(index, Open(file.index_entry, io));
    ARROW_RETURN_NOT_OK(index->WillNeed({}));
  }
  auto bounds = file.index.Bounds(*index, first, count);
  if (!IsDataError(bounds.status())) return bounds;
  return WithContext(bounds.status(), ShowIndexOf(*list, file));
}

Status Catalog::CheckLength(const TokenFile& file, Stretch document) const {
  const bool fits_list = document.size() <= INT32_MAX / 2;
  if (fits_list && document.size() * 4 <= record_bytes.most) return {};
  const std::string what = "the document at token " + std::to_string(document.begin);
  const Status failure =
      fits_list ? record_bytes.Exceeded(what) : DataError(what, " has over 2^30 tokens.");
  const bool is_separated = file.cut == TokenFile::Cut::kAtSeparators;
  return DataError(Show(file), ": ", failure.message(),
                   is_separated ? " Is separator= the token that ends the documents?" : "");
}

}  // namespace feedrail::internal::tok
