#pragma once

#include "bindings/gil.h"

namespace feedrail::internal {

void BindTokenizer(nb::module_& m);

}  // namespace feedrail::internal
