#include "feedrail/formats/zarr/catalog.h"

#include <arrow/buffer.h>

#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "feedrail/core/capped_pool.h"
#include "feedrail/core/strings.h"
#include "feedrail/formats/zarr/json.h"
#include "feedrail/formats/zarr/metadata.h"
#include "feedrail/storage/tree.h"

namespace feedrail::internal::zarr {
namespace {

constexpr size_t kNamesShown = 20;
constexpr size_t kMostGroups = 1000;

/// The two documents that describe a node. `main` is null if there is no such node.
struct NodeDocuments {
  Json main;
  Json v2_attributes;

  bool is_array() const { return !main.is_null() && Member(main, "node_type") != "group"; }
};

using Arrays = std::map<std::string, Json>;

/// A store's metadata documents, each fetched once.
class MetadataCache {
 public:
  MetadataCache(Io& io, std::string store, const ZarrReadOptions& options, const Limits& limits)
      : io_(io), store_(std::move(store)), options_(options), limits_(limits) {}

  /// Requests all that Load is likely to need, so that any number of arrays take one round trip.
  void Prepare(const std::string& array) {
    if (options_.consolidated == true) {
      for (const char* name : {"zarr.json", ".zmetadata"}) Request(name);
    } else {
      for (const char* name : {"zarr.json", ".zarray", ".zattrs"}) Request(JoinPath(array, name));
    }
  }

  Result<ArrayMetadata> Load(const std::string& array) {
    refusal_ = Status();
    NodeDocuments node;
    if (options_.consolidated != true) {
      ARROW_ASSIGN_OR_RAISE(node, Own(array));
    }
    if (node.main.is_null() && options_.consolidated != false) {
      ARROW_ASSIGN_OR_RAISE(node, Consolidated(array));
    }
    if (!node.is_array()) return NoArray(array, !node.main.is_null());
    auto parsed =
        ParseArray(node.main, node.v2_attributes,
                   options_.other_codecs ? *options_.other_codecs : CodecProvider(), limits_);
    ARROW_RETURN_NOT_OK(WithContext(parsed.status(), Show(array)));
    parsed->document = readable_;
    return parsed;
  }

  Result<bool> Exists() {
    for (const char* name : {"zarr.json", ".zarray", ".zgroup", ".zmetadata"}) Request(name);
    ARROW_ASSIGN_OR_RAISE(const Json main, MainDocument(""));
    if (!main.is_null()) return true;
    ARROW_ASSIGN_OR_RAISE(const Arrays arrays, Summarised());
    return !arrays.empty();
  }

  Result<Arrays> Named(const std::vector<std::string>& paths) {
    for (const std::string& path : paths) Prepare(path);
    Arrays arrays;
    for (const std::string& path : paths) {
      ARROW_ASSIGN_OR_RAISE(arrays[path], MainDocument(path));
      if (!arrays[path].is_null()) continue;
      ARROW_ASSIGN_OR_RAISE(const NodeDocuments node, Consolidated(path));
      arrays[path] = node.main;
    }
    return arrays;
  }

  Result<Arrays> All() {
    ARROW_ASSIGN_OR_RAISE(const Json root, MainDocument(""));
    if (root.contains("shape")) return Arrays{{"", root}};
    ARROW_ASSIGN_OR_RAISE(Arrays arrays, Summarised());
    if (!arrays.empty()) return arrays;
    std::vector<std::string> groups = {""};
    for (size_t i = 0; i < groups.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(const auto children, Subfolders(groups[i], SIZE_MAX));
      for (const std::string& child : children) {
        ARROW_ASSIGN_OR_RAISE(Json main, MainDocument(child));
        if (main.contains("shape")) {
          arrays[child] = std::move(main);
        } else if (!main.is_null()) {
          groups.push_back(child);
        }
      }
      if (groups.size() > kMostGroups) {
        return DataError(Show(""), " has more than ", kMostGroups,
                         " groups. Name one of them, or an array.");
      }
    }
    return arrays;
  }

 private:
  struct Document {
    std::shared_ptr<Pending<Fetched>> content;
    std::optional<Json> parsed;
  };

  std::string Show(const std::string& key) const {
    return io_.storage().Show(JoinPath(store_, key));
  }

  Document& Request(const std::string& key) {
    Document& document = documents_[key];
    if (document.content == nullptr) {
      document.content = io_.Start(
          [path = JoinPath(store_, key), most = limits_.metadata_bytes](const Transfer& transfer) {
            const AllocationCap cap(most, "the document");
            return transfer.ReadAll(path);
          });
    }
    return document;
  }

  /// A null value if the document is absent. One that is forbidden may be absent too, since that
  /// is how a bucket that cannot be listed answers; `refusal_` remembers it.
  Result<const Json*> Get(const std::string& key) {
    Document& document = Request(key);
    const Result<Fetched> content = io_.Wait(document.content);
    if (IsForbidden(content.status())) refusal_ = content.status();
    if (IsForbidden(content.status()) || IsNotFound(content.status())) document.parsed = Json();
    if (!document.parsed) {
      // Only now is that a wrong path. While chunks are read it is a failure of the storage.
      if (FailureOf(content.status()) == StoreFailure::kNoBucket) {
        return NotFound(Show(""), ": no such bucket.");
      }
      ARROW_RETURN_NOT_OK(content.status());
      Result<Json> parsed = ParseDocument(std::string_view(*content->bytes), limits_);
      if (!parsed.ok()) return WithContext(parsed.status(), Show(key));
      document.parsed.emplace(*std::move(parsed));
      if (readable_.empty()) readable_ = JoinPath(store_, key);
    }
    return &*document.parsed;
  }

  Result<NodeDocuments> Own(const std::string& array) {
    ARROW_ASSIGN_OR_RAISE(const Json* main, Get(JoinPath(array, "zarr.json")));
    if (!main->is_null()) return NodeDocuments{*main, Json()};
    ARROW_ASSIGN_OR_RAISE(main, Get(JoinPath(array, ".zarray")));
    if (main->is_null()) return NodeDocuments();
    refusal_ = Status();
    ARROW_ASSIGN_OR_RAISE(const Json* attributes, Get(JoinPath(array, ".zattrs")));
    if (!refusal_.ok() && options_.decode_cf && !options_.forbidden_is_missing) {
      return refusal_.WithMessage(refusal_.message(),
                                  " decode_cf needs the array's attributes. If it has none, pass "
                                  "forbidden_is_missing=True.");
    }
    return NodeDocuments{*main, *attributes};
  }

  /// The root's map of documents, or a null value.
  Result<const Json*> Summary() {
    ARROW_ASSIGN_OR_RAISE(const Json* root, Get("zarr.json"));
    if (!root->is_null()) return &Member(Member(*root, "consolidated_metadata"), "metadata");
    ARROW_ASSIGN_OR_RAISE(root, Get(".zmetadata"));
    return &Member(*root, "metadata");
  }

  Result<NodeDocuments> Consolidated(const std::string& array) {
    ARROW_ASSIGN_OR_RAISE(const Json* summary, Summary());
    if (summary->is_null() && options_.consolidated == true) {
      ARROW_RETURN_NOT_OK(refusal_);
      return NotFound(Show(""),
                      ": no consolidated metadata is there. Leave out consolidated=True.");
    }
    if (const Json& main = Member(*summary, array); !main.is_null())
      return NodeDocuments{main, Json()};
    return NodeDocuments{Member(*summary, JoinPath(array, ".zarray")),
                         Member(*summary, JoinPath(array, ".zattrs"))};
  }

  /// Of an array or a group, or a null value.
  Result<Json> MainDocument(const std::string& path) {
    for (const char* name : {"zarr.json", ".zarray", ".zgroup"}) {
      ARROW_ASSIGN_OR_RAISE(const Json* main, Get(JoinPath(path, name)));
      if (!main->is_null()) return *main;
    }
    return Json();
  }

  /// The arrays in the consolidated metadata.
  Result<Arrays> Summarised() {
    ARROW_ASSIGN_OR_RAISE(const Json* summary, Summary());
    Arrays arrays;
    if (!summary->is_object()) return arrays;
    for (const auto& [key, value] : summary->items()) {
      if (Member(value, "node_type") == "array") arrays[key] = value;
      if (key.ends_with("/.zarray")) arrays[key.substr(0, key.rfind('/'))] = value;
    }
    return arrays;
  }

  /// The paths of up to `most` folders in a group. Their documents are requested.
  Result<std::vector<std::string>> Subfolders(const std::string& group, size_t most) {
    ARROW_ASSIGN_OR_RAISE(
        const Listing listing,
        io_.Wait(io_.Start([folder = JoinPath(store_, group)](const Transfer& to) {
          return to.List(folder, false);
        })));
    std::vector<std::string> paths;
    for (const ListedEntry& entry : listing.entries) {
      const std::string name(LastName(entry.path));
      if (!entry.info.is_folder || name.empty() || paths.size() == most) continue;
      paths.push_back(JoinPath(group, name));
      Prepare(paths.back());
    }
    return paths;
  }

  /// Some of the store's arrays, as far as they are cheap to find.
  std::set<std::string> Suggestions() {
    std::set<std::string> names;
    for (const auto& [path, document] : Summarised().ValueOr(Arrays())) names.insert(path);
    if (!names.empty()) return names;
    std::vector<std::string> groups = {""};
    for (size_t i = 0; i < groups.size() && i < kNamesShown; ++i) {
      const size_t room = kNamesShown - names.size();
      for (std::string& child : Subfolders(groups[i], room).ValueOr(std::vector<std::string>())) {
        if (Own(child).ValueOr(NodeDocuments()).is_array()) {
          names.insert(std::move(child));
        } else {
          groups.push_back(std::move(child));
        }
      }
    }
    return names;
  }

  Status NoArray(const std::string& array, bool is_group) {
    const Status refusal = refusal_;
    if (!is_group) {
      const auto marker = Get(JoinPath(array, ".zgroup"));
      is_group = marker.ok() && !(*marker)->is_null();
    }
    if (!is_group && !refusal.ok()) {
      return refusal.WithMessage(Show(array), ": access denied (HTTP 403), or no Zarr array is ",
                                 "there. Check the path and the credentials; a public bucket ",
                                 "needs storage_options={'anon': True}.");
    }
    const auto quote = [](const std::string& name) { return "'" + name + "'"; };
    std::string found = Listed(Suggestions(), quote, kNamesShown, "");
    if (!found.empty()) found = " The store's arrays include " + found + ".";
    if (!is_group) return NotFound(Show(array), ": no Zarr array is there.", found);
    return Status::Invalid(Show(array), " is a Zarr group. Name the arrays to read.", found);
  }

  Io& io_;
  std::string store_;
  const ZarrReadOptions& options_;
  const Limits& limits_;
  std::map<std::string, Document> documents_;
  Status refusal_;
  std::string readable_;
};

}  // namespace

std::string JoinPath(const std::string& folder, const std::string& key) {
  if (folder.empty() || key.empty()) return folder + key;
  const bool is_url = folder.find("://") != std::string::npos;
  const size_t query = is_url ? std::min(folder.find('?'), folder.size()) : folder.size();
  const std::string base = folder.substr(0, query);
  return base + (base.ends_with('/') ? "" : "/") + key + folder.substr(query);
}

Result<std::vector<ArrayMetadata>> LoadArrays(Io& io, const std::string& store,
                                              const ZarrReadOptions& options,
                                              const Limits& limits) {
  MetadataCache catalog(io, store, options, limits);
  for (const ZarrArray& array : options.arrays) catalog.Prepare(array.path);
  std::vector<ArrayMetadata> arrays;
  for (const ZarrArray& array : options.arrays) {
    ARROW_ASSIGN_OR_RAISE(ArrayMetadata metadata, catalog.Load(array.path));
    arrays.push_back(std::move(metadata));
  }
  return arrays;
}

Result<bool> IsStore(Io& io, const std::string& store, const Limits& limits) {
  const ZarrReadOptions options;
  return MetadataCache(io, store, options, limits).Exists();
}

Result<std::map<std::string, std::string>> DescribeArrays(Io& io, const std::string& store,
                                                          const std::vector<std::string>& paths,
                                                          const Limits& limits) {
  const ZarrReadOptions options;
  MetadataCache catalog(io, store, options, limits);
  ARROW_ASSIGN_OR_RAISE(const Arrays arrays, paths.empty() ? catalog.All() : catalog.Named(paths));
  std::map<std::string, std::string> texts;
  for (const auto& [path, document] : arrays) texts[path] = document.dump();
  return texts;
}

}  // namespace feedrail::internal::zarr
