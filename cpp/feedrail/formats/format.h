#pragma once

#include <memory>
#include <string_view>

#include "feedrail/core/fields.h"
#include "feedrail/core/registry.h"
#include "feedrail/formats/files/notes.h"
#include "feedrail/formats/sink.h"
#include "feedrail/formats/source.h"
#include "feedrail/options/readers.h"
#include "feedrail/storage/listing.h"

namespace feedrail::internal {

using FileListPtr = std::shared_ptr<const FileList>;

/// Lists the fields of the arguments "on_error" and "max_errors".
void VisitErrorPolicy(Fields& field, OnError& on_error, int64_t& max_errors);

void Visit(Fields& field, ReadOptions& x);

/// Lists the field "infer".
void VisitInference(Fields& field, Infer& infer);

/// A format's options, and the way to open files with them.
class FormatReader {
 public:
  virtual ~FormatReader() = default;
  virtual std::shared_ptr<FormatReader> Copy() const = 0;
  virtual void VisitOptions(Fields& field) = 0;
  virtual const ReadOptions& common() const = 0;
  virtual Result<SourcePtr> Open(FileListPtr files, const OpenContext& context) const = 0;
};

/// All that C++, Python and the command know of a file format. Each has one, made by
/// FEEDRAIL_REGISTER.
struct FileFormat {
  std::string_view name;  ///< For --format.
  /// The endings of its files, in lower case, without their dots and parted by spaces.
  std::string_view extensions;
  /// A regular expression, in Python's syntax, for the first bytes of a file once it is
  /// decompressed. The command tells formats by it. May be empty.
  std::string_view signature;

  std::string_view reader;  ///< The Python function, and the operator in statistics.
  std::shared_ptr<FormatReader> (*new_reader)() = nullptr;  ///< A NewReader.
  std::string_view writer;  ///< The Python method. Empty if it cannot be written.
  Result<SinkPtr> (*new_sink)(const Arguments&) = nullptr;  ///< A NewSink.

  Contents contents = Contents::kUnknown;  ///< Which files beside the data are notes.
  bool picks_by_extension = false;         ///< A folder's other files are passed over.
  ListOptions listing;
  bool takes_any_bytes = false;  ///< Nothing is ever skipped, so the count is known.
  bool is_store = false;         ///< The one path is not listed. The format finds its own files.
};

/// By its reader's or its writer's name.
Result<const FileFormat*> FindFormat(std::string_view function);

/// For `Options` with a member `ReadOptions read`, and a Visit function for the others. One that
/// only chooses columns or types, or that SourceInfo::fingerprint covers, should be kUnhashed.
template <typename Options,
          Result<SourcePtr> (*kOpen)(FileListPtr, const Options&, const OpenContext&)>
std::shared_ptr<FormatReader> NewReader() {
  struct Reader final : FormatReader {
    std::shared_ptr<FormatReader> Copy() const override { return std::make_shared<Reader>(*this); }
    void VisitOptions(Fields& field) override {
      Visit(field, options.read);
      Visit(field, options);
    }
    const ReadOptions& common() const override { return options.read; }
    Result<SourcePtr> Open(FileListPtr files, const OpenContext& context) const override {
      return kOpen(std::move(files), options, context);
    }
    Options options;
  };
  return std::make_shared<Reader>();
}

template <typename Options, Result<SinkPtr> (*kMake)(const Options&)>
Result<SinkPtr> NewSink(const Arguments& arguments) {
  ARROW_ASSIGN_OR_RAISE(const Options options, OptionsFrom<Options>(arguments));
  return kMake(options);
}

}  // namespace feedrail::internal
