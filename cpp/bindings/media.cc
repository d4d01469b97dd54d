// Whole files, WebDataset shards, NumPy files and the decoding of images.

#include <arrow/c/abi.h>
#include <arrow/compute/expression.h>
#include <nanobind/stl/pair.h>

#include <map>

#include "bindings/bytes.h"
#include "bindings/module.h"
#include "feedrail/formats/files/files.h"
#include "feedrail/formats/files/names.h"
#include "feedrail/formats/files/notes.h"
#include "feedrail/formats/numpy/numpy.h"
#include "feedrail/formats/tar/webdataset.h"
#include "feedrail/operators/decode_images.h"
#include "feedrail/plan/reading.h"

namespace feedrail::internal {
namespace {

using Strings = std::vector<std::string>;
using Files = std::shared_ptr<FileSet>;

/// The bytes of an image that Pillow has exported as an Arrow array of four for each pixel.
const uint8_t* PaddedPixels(nb::handle capsule, ImageSize size) {
  const auto* array = static_cast<ArrowArray*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array"));
  if (array == nullptr) throw nb::python_error();
  const ArrowArray* bytes = array->n_children == 1 ? array->children[0] : nullptr;
  if (bytes == nullptr || bytes->n_buffers != 2 || array->offset != 0 || bytes->offset != 0 ||
      bytes->length != 4 * size.height * size.width) {
    return nullptr;
  }
  return static_cast<const uint8_t*>(bytes->buffers[1]);
}

/// Calls a `_pillow.Decoder`.
class PillowCodec final : public ImageCodec {
 public:
  explicit PillowCodec(nb::handle decoder) : decoder_(decoder) {}

  Result<Picture> Decode(std::string_view encoded, Ceiling most_pixels) const override {
    return InPython([&]() -> Result<Picture> {
      ARROW_ASSIGN_OR_RAISE(nb::object result, decoder_({nb::bytes(encoded.data(), encoded.size()),
                                                         nb::int_(most_pixels.most)}));
      if (nb::isinstance<nb::int_>(result)) {
        return most_pixels.Exceeded("the image", nb::cast<int64_t>(result));
      }
      if (nb::len(result) == 2) {
        const auto message = nb::cast<std::string>(result[1]);
        return nb::cast<bool>(result[0]) ? DataError(message) : SchemaError(message);
      }
      const nb::object pixels = result[0];
      Picture picture{.format = {nb::cast<TypePtr>(result[1]), nb::cast<int64_t>(result[2]),
                                 nb::cast<std::string>(result[3])},
                      .size = {nb::cast<int64_t>(result[4]), nb::cast<int64_t>(result[5])},
                      .is_padded_rgb = nb::cast<bool>(result[6]),
                      .owner = Keep(pixels)};
      const int64_t pixel_bytes =
          picture.is_padded_rgb
              ? 4
              : std::max<int64_t>(1, picture.format.channels) * picture.format.type->byte_width();
      if (!nb::isinstance<nb::bytes>(pixels)) {
        picture.pixels = PaddedPixels(pixels, picture.size);
      } else if (PyBytes_Size(pixels.ptr()) ==
                 picture.size.height * picture.size.width * pixel_bytes) {
        picture.pixels = reinterpret_cast<const uint8_t*>(PyBytes_AsString(pixels.ptr()));
      }
      if (picture.pixels == nullptr) {
        return Status::UnknownError("Pillow gave pixels in a layout that is not known.");
      }
      return picture;
    });
  }

 private:
  WeakCallable decoder_;
};

/// A reader whose folders may hold other files too.
Plan ReadFiltered(std::string name, const Files& files, const ReadOptions& read,
                  const FileFilter& filter, const OpenFiles& open) {
  return ReadFiles(
      std::move(name), files, read,
      [=](auto list, const OpenContext& context) {
        return open(filter.Apply(std::move(list)), context);
      },
      filter.endings.empty() ? Contents::kAnything : Contents::kUnknown);
}

void BindReaders(nb::module_& m) {
  nb::class_<FileFilter>(m, "FileFilter").def(nb::init<Strings>(), "endings"_a);
  m.def(
      "is_note",
      [](const nb::bytes& path, const std::string& format) {
        const std::map<std::string, Contents> formats = {{"parquet", Contents::kParquet},
                                                         {"tfrecord", Contents::kTFRecord},
                                                         {"csv", Contents::kCsv},
                                                         {"json", Contents::kJson},
                                                         {"binary", Contents::kAnything}};
        const auto found = formats.find(format);
        return IsNote(FromBytes(path), found != formats.end() ? found->second : Contents::kUnknown);
      },
      "path"_a, "format"_a, "Whether the name is that of a note beside data of this format.");
  m.def(
      "read_whole_files",
      [](const Files& files, ReadOptions read, const FileFilter& filter, bool as_images,
         std::optional<Strings> labels) {
        WholeFileOptions options{as_images ? "image" : "bytes", std::move(labels)};
        options.include_paths = std::exchange(read.include_paths, false);
        if (as_images) options.origin_column = kImageFileColumn;
        read.errors = {};  // Any bytes will do, so nothing is skipped and the count is known.
        return ReadFiltered(as_images ? "read_images" : "read_binary_files", files, read, filter,
                            [options](auto list, const OpenContext& context) {
                              return OpenWholeFiles(std::move(list), options, context);
                            });
      },
      "files"_a, "options"_a, "filter"_a, "as_images"_a, "labels"_a.none());
  m.def(
      "read_webdataset",
      [](const Files& files, const ReadOptions& read, const FileFilter& filter,
         std::optional<Strings> suffixes, bool decode) {
        const WebDatasetOptions options{std::move(suffixes), decode};
        return ReadFiltered("read_webdataset", files, read, filter,
                            [options](auto list, const OpenContext& context) {
                              return OpenWebDataset(std::move(list), options, context);
                            });
      },
      "files"_a, "options"_a, "filter"_a, "suffixes"_a.none(), "decode"_a);
  m.def(
      "read_numpy",
      [](const Files& files, const ReadOptions& read, const FileFilter& filter,
         std::optional<Strings> arrays) {
        const NumPyOptions options{std::move(arrays)};
        return ReadFiltered("read_numpy", files, read, filter,
                            [options](auto list, const OpenContext& context) {
                              return OpenNumPy(std::move(list), options, context);
                            });
      },
      "files"_a, "options"_a, "filter"_a, "arrays"_a.none());
}

}  // namespace

void BindMedia(nb::module_& m) {
  BindReaders(m);
  m.def(
      "decode_images",
      [](const Plan& plan, nb::handle decoder, std::string column, int concurrency, bool skip,
         int64_t max_errors) {
        using Pair = std::pair<int64_t, int64_t>;
        ImageOptions options{
            .column = std::move(column), .concurrency = concurrency, .errors = {skip, max_errors}};
        if (const auto size = nb::cast<std::optional<Pair>>(decoder.attr("size"))) {
          options.size = {size->first, size->second};
        }
        if (const nb::object mode = decoder.attr("mode"); !mode.is_none()) {
          const nb::object format = decoder.attr("format");
          options.mode = nb::cast<std::string>(mode);
          options.format = {nb::cast<TypePtr>(format[0]), nb::cast<int64_t>(format[1]),
                            nb::cast<std::string>(format[2])};
        }
        return plan.Apply(Unwrap(DecodeImages(std::make_shared<PillowCodec>(decoder), options)));
      },
      "plan"_a, "decoder"_a, "column"_a, "concurrency"_a, "skip"_a, "max_errors"_a,
      "The plan refers to `decoder` weakly.");
  m.def(
      "may_refer_to",
      [](const std::shared_ptr<arrow::Buffer>& expression, const std::string& column) {
        const auto fields =
            arrow::compute::FieldsInExpression(Unwrap(arrow::compute::Deserialize(expression)));
        return std::ranges::any_of(fields, [&](const arrow::FieldRef& field) {
          return !field.IsName() || *field.name() == column;
        });
      },
      "expression"_a, "column"_a);
}

}  // namespace feedrail::internal
