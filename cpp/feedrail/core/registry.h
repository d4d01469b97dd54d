#pragma once

#include <vector>

namespace feedrail::internal {

/// All the steps, or all the formats, that the program was linked with. Each adds itself as the
/// program starts. The C++ API refers to them directly, so only a lookup by name needs this.
template <typename Entry>
class Registry {
 public:
  explicit Registry(const Entry& entry) noexcept { Entries().push_back(&entry); }

  static const std::vector<const Entry*>& All() { return Entries(); }

 private:
  static std::vector<const Entry*>& Entries() {
    static std::vector<const Entry*> entries;
    return entries;
  }
};

/// Defines the constant `variable` and registers it.
#define FEEDRAIL_REGISTER(Entry, variable, ...) \
  extern const Entry variable;                  \
  constinit const Entry variable = __VA_ARGS__; \
  const Registry<Entry> variable##Registration(variable)

}  // namespace feedrail::internal
