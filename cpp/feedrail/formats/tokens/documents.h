#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "feedrail/core/batches.h"
#include "feedrail/formats/tokens/catalog.h"

namespace feedrail::internal::tok {

/// The one column, "input_ids".
const SchemaPtr& TokenSchema();

/// A batch of documents, which are widened straight into their places, in any order.
class DocumentBatch {
 public:
  /// `catalog` must outlive it.
  static Result<DocumentBatch> Make(const Catalog& catalog, std::span<const Stretch> documents);

  /// False if a token does not fit. It allocates nothing.
  bool Fill(size_t row, const TokenFile& file, const uint8_t* stored);

  /// The first `rows`, which have been filled.
  BatchPtr Finish(int64_t rows);

 private:
  const Catalog* catalog_ = nullptr;
  BufferPtr offsets_;
  BufferPtr values_;
  /// Whether each row ends in a separator that is to go. Empty if there is no separator.
  std::vector<uint8_t> is_ended_;
};

/// The error about a document that Fill has refused.
Status MisfitError(const Catalog& catalog, const TokenFile& file, Stretch document,
                   const uint8_t* stored);

}  // namespace feedrail::internal::tok
