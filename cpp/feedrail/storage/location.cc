#include "feedrail/storage/location.h"

#include <arrow/filesystem/filesystem.h>
#include <arrow/util/uri.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <random>
#include <utility>

namespace feedrail::internal {
namespace {

/// The length of "s3://" or the like at the start of `path`, or 0.
size_t SchemeLength(const std::string& path) {
  const size_t slash = path.find('/');
  const bool has_scheme = slash != std::string::npos && slash > 1 &&
                          std::string_view(path).substr(slash - 1).starts_with("://");
  return has_scheme ? slash + 2 : 0;
}

Result<std::string> LocalPath(const std::string& path) {
  const std::string scheme = path.substr(0, SchemeLength(path));
  if (!scheme.empty() && scheme != "file://") {
    return Status::Invalid("a path in ", scheme, " needs the option `filesystem`. ",
                           "arrow::fs::FileSystemFromUri makes one.");
  }
  std::error_code error;
  std::string plain = path.substr(scheme.size());
  if (!scheme.empty()) {
    if (plain.starts_with("localhost/")) plain.erase(0, plain.find('/'));
    // A URI escapes characters, but many people do not.
    if (!std::filesystem::exists(plain, error)) plain = arrow::util::UriUnescape(plain);
  }
  std::string absolute = std::filesystem::absolute(plain, error).lexically_normal();
  if (error) return Status::IOError(path, ": ", error.message());
  if (absolute.size() > 1 && absolute.ends_with('/')) absolute.pop_back();
  return absolute;
}

/// Only S3 tells where it points. Any other filesystem shares cache entries with none.
std::string OriginOf(const arrow::fs::FileSystem& filesystem) {
  if (filesystem.type_name() == "s3") {
    const std::string uri = filesystem.MakeUri("/bucket").ValueOr("");
    const size_t query = uri.rfind('?');  // The credentials stand before it.
    if (uri.find("endpoint_override=", query) != std::string::npos) return uri.substr(query);
  }
  std::random_device random;
  return std::to_string(random()) + " " + std::to_string(random());
}

std::shared_ptr<Storage> StorageOfFileSystem(
    const std::shared_ptr<arrow::fs::FileSystem>& filesystem) {
  const std::map<std::string, std::string> object_stores = {
      {"s3", "s3://"}, {"gcs", "gs://"}, {"abfs", "abfs://"}};
  const std::string type = filesystem->type_name();
  const auto store = object_stores.find(type);
  return std::make_shared<Storage>(
      ArrowStore(filesystem),
      Storage::Options{.scheme = store != object_stores.end() ? store->second : "",
                       .origin = OriginOf(*filesystem),
                       .has_folders = store == object_stores.end()});
}

}  // namespace

Result<Location> Locate(std::vector<std::string> paths,
                        const std::shared_ptr<arrow::fs::FileSystem>& filesystem) {
  if (paths.empty() || std::ranges::any_of(paths, &std::string::empty)) {
    return Status::Invalid("no path was given.");
  }
  if (!filesystem || filesystem->type_name() == "local") {
    for (std::string& path : paths) {
      ARROW_ASSIGN_OR_RAISE(path, LocalPath(path));
    }
    return Location{Storage::Local(), std::move(paths)};
  }
  for (std::string& path : paths) {
    const size_t scheme = SchemeLength(path);
    if (scheme > 0 && path.find('@', scheme) < path.find('/', scheme)) {
      return Status::Invalid(
          "a path must look like s3://bucket/key. Credentials and accounts go in the filesystem.");
    }
    path.erase(0, scheme);
  }
  if (const auto* tree = dynamic_cast<const arrow::fs::SubTreeFileSystem*>(filesystem.get())) {
    for (std::string& path : paths) {
      path.replace(0, path.find_first_not_of('/'), tree->base_path());
    }
    return Locate(std::move(paths), tree->base_fs());
  }
  return Location{StorageOfFileSystem(filesystem), std::move(paths)};
}

}  // namespace feedrail::internal
