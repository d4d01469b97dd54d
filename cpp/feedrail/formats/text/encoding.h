#pragma once

#include <iconv.h>

#include <memory>
#include <string>
#include <string_view>

#include "feedrail/formats/text/chunk.h"

namespace feedrail::internal::text {

struct Encoding {
  std::string name;        ///< For iconv. Empty for UTF-8.
  int64_t mark_bytes = 0;  ///< Of the byte-order mark.
  /// Rows are found in the bytes as they are, and converted afterwards.
  bool by_rows = false;

  bool converts_file() const { return !name.empty() && !by_rows; }
};

/// The encoding of a file that begins with `head`: what its byte-order mark says, else the `given`
/// one, else UTF-8. Fails with DataError if the head shows that this cannot be right.
Result<Encoding> EncodingOf(std::string_view head, const Encoding& given);

/// The user's choice. `by_rows` fails with Invalid unless each byte is a character, and ASCII is.
Result<Encoding> EncodingNamed(const std::string& name, bool by_rows);

/// Converts to UTF-8. What is invalid becomes the byte 0xFF, which marks its row as bad.
class Transcoder {
 public:
  static Result<std::unique_ptr<Transcoder>> Open(const std::string& name);
  Transcoder(iconv_t handle, size_t unit) : handle_(handle), unit_(unit) {}
  ~Transcoder() { iconv_close(handle_); }
  Transcoder(const Transcoder&) = delete;
  Transcoder& operator=(const Transcoder&) = delete;

  /// Appends to `out`. Unless the input has `ended`, a character that is cut off waits for the
  /// rest.
  void Convert(std::string_view input, bool ended, std::string& out);

 private:
  iconv_t handle_;
  size_t unit_;
  std::string pending_;
};

/// Leaves only UTF-8 in a chunk. A row with invalid bytes becomes a fault.
Status MakeUtf8(Chunk& chunk, const Encoding& encoding);

}  // namespace feedrail::internal::text
