#pragma once

// Feedrail's C++ API. Include this header and no other: what it does not include is internal, as is
// everything in the namespace feedrail::internal.
//
// Names and meanings are those of the Python API, and the same plan gives the same rows in the same
// order. Option structs gain members at their end, so set members by name: {.batch_size = 64}.

#include "feedrail/api/dataset.h"        // IWYU pragma: export
#include "feedrail/api/errors.h"         // IWYU pragma: export
#include "feedrail/api/loader.h"         // IWYU pragma: export
#include "feedrail/api/readers.h"        // IWYU pragma: export
#include "feedrail/api/stats.h"          // IWYU pragma: export
#include "feedrail/options/readers.h"    // IWYU pragma: export
#include "feedrail/options/sequences.h"  // IWYU pragma: export
#include "feedrail/options/steps.h"      // IWYU pragma: export
#include "feedrail/options/writers.h"    // IWYU pragma: export
