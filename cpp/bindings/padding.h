#pragma once

// Between python/feedrail/_conversion/padding.py and the engine's padding. All of it needs the GIL.

#include <memory>
#include <vector>

#include "bindings/to_numpy.h"
#include "feedrail/loader/padder.h"

namespace feedrail::internal {

/// From a `Paddings`; null for None.
std::shared_ptr<Padder> MakePadder(nb::handle paddings);

/// The rows as a dict, with `arrays` from the outline's Apply. Outputs that the padder left, masks
/// too, hold their column as Arrow data.
nb::object FormatPadded(NumpyFormatter& numpy, const BatchRows& rows,
                        const Padder::Outline& outline, const std::vector<PaddedColumn>& arrays);

void BindPadding(nb::module_& m);

}  // namespace feedrail::internal
