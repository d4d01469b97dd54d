#include "feedrail/formats/files/identity.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "feedrail/core/random.h"

namespace feedrail::internal {
namespace {

/// Puts one more folder in front of each name that stands for several paths. Leaves in `doubtful`
/// the files whose names have changed.
void LengthenSharedNames(const std::vector<std::string>& paths, std::vector<std::string>& names,
                         std::vector<size_t>& doubtful) {
  constexpr size_t kSeveral = SIZE_MAX;
  std::unordered_map<std::string, size_t> owners;
  for (const size_t file : doubtful) {
    size_t& owner = owners.try_emplace(names[file], file).first->second;
    if (owner != kSeveral && paths[owner] != paths[file]) owner = kSeveral;
  }
  std::erase_if(doubtful, [&](size_t file) {
    return owners[names[file]] != kSeveral || names[file].size() + 1 >= paths[file].size();
  });
  for (const size_t file : doubtful) {
    const std::string& path = paths[file];
    names[file] = path.substr(path.rfind('/', path.size() - names[file].size() - 2) + 1);
  }
}

}  // namespace

std::vector<uint64_t> FileIdentities(const FileList& list) {
  std::vector<std::string> names;
  names.reserve(list.files.size());
  for (const FileEntry& file : list.files) names.push_back(file.relative_path);
  if (list.is_selection) {
    std::vector<std::string> paths(names.size());
    for (size_t file = 0; file < paths.size(); ++file) paths[file] = list.Show(file);
    std::vector<size_t> doubtful(names.size());
    std::iota(doubtful.begin(), doubtful.end(), 0);
    while (!doubtful.empty()) LengthenSharedNames(paths, names, doubtful);
  }
  std::vector<uint64_t> identities(names.size());
  for (size_t file = 0; file < names.size(); ++file) {
    identities[file] = HashText(NameInPath(names[file], list.files[file].path));
  }
  return identities;
}

}  // namespace feedrail::internal
