#pragma once

#include "tenon/ir/op_def.h"

namespace tenon {

// Gives the operator the hooks that follow from its traits, where it has none of its own.
void AddHooksOfTraits(OpDef& def);

}  // namespace tenon
