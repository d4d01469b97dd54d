#pragma once

#include "feedrail/operators/step.h"
#include "feedrail/options/sequences.h"

namespace feedrail::internal {

extern const StepType kPackStep;
extern const StepType kBucketStep;

}  // namespace feedrail::internal
