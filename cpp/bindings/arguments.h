#pragma once

#include "bindings/module.h"
#include "feedrail/core/fields.h"

namespace feedrail::internal {

using Keywords = nb::typed<nb::dict, nb::str, nb::any>;

/// Turns keyword arguments into JSON, with Arrow's objects and `Slot`s beside it. Whether they fit
/// is for the options struct to say.
Arguments ArgumentsOf(const nb::dict& given);

/// Takes one of Arrow's objects, or a `Slot`.
std::optional<Slot> SlotOf(nb::handle value);

/// The inverse of SlotOf.
nb::object ObjectOf(const Slot& slot);

}  // namespace feedrail::internal
