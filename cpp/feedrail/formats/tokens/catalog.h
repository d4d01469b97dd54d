#pragma once

#include <arrow/io/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feedrail/formats/source.h"
#include "feedrail/formats/tokens/megatron.h"
#include "feedrail/storage/storage.h"

namespace feedrail::internal::tok {

/// The rows of a flat file that nothing else cuts. The order of rows depends on it.
constexpr int64_t kStretchTokens = 4096;

/// Consecutive tokens of one file.
struct Stretch {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

using FilePtr = std::shared_ptr<arrow::io::RandomAccessFile>;

/// What the headers say of one file of tokens.
struct TokenFile {
  enum class Cut : uint8_t { kEvenly, kByIndex, kAtSeparators };

  size_t entry = 0;  ///< In the list of files.
  size_t index_entry = 0;
  Status damage;  ///< For its reader to report. It then has no tokens.
  Cut cut = Cut::kEvenly;
  Element type;
  int64_t data_offset = 0;  ///< A multiple of the type's width.
  int64_t tokens = 0;
  int64_t stretch = kStretchTokens;  ///< For kEvenly.
  MegatronIndex index;               ///< For kByIndex.

  int64_t OffsetOf(int64_t token) const { return data_offset + token * type.width; }

  /// The tokens that lie in a range of the file's bytes, which begins where one does.
  Stretch TokensIn(int64_t begin, int64_t end) const;

  /// Not for kAtSeparators.
  int64_t rows() const {
    return cut == Cut::kByIndex ? index.documents() : (tokens + stretch - 1) / stretch;
  }
};

/// All of a dataset's files. Errors name the file.
struct Catalog {
  /// `list` is from ListTokenFiles.
  static Result<Catalog> Read(std::shared_ptr<const FileList> list, const TokenOptions& options,
                              const OpenContext& context);

  std::shared_ptr<const FileList> list;
  std::vector<TokenFile> files;
  std::optional<TokenType> given_type;
  std::optional<int32_t> separator;
  Ceiling record_bytes;

  std::string Show(const TokenFile& file) const { return list->Show(file.entry); }

  Result<FilePtr> Open(size_t entry, const std::shared_ptr<IoMeter>& io) const {
    return list->storage->Open(list->files[entry], io);
  }

  /// As MegatronIndex::Bounds, unless the file is cut at separators. `index` is null until this
  /// has opened the .idx.
  Result<std::vector<int64_t>> Bounds(const TokenFile& file, int64_t first, int64_t count,
                                      const std::shared_ptr<IoMeter>& io, FilePtr& index) const;

  /// Fails for a document that is too long to be a row.
  Status CheckLength(const TokenFile& file, Stretch document) const;
};

using CatalogPtr = std::shared_ptr<const Catalog>;

}  // namespace feedrail::internal::tok
