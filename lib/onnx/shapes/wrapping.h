#pragma once

// Integers wrap at run time, and expressions over sizes do not.

#include <initializer_list>

#include "tenon/ir/dim.h"
#include "tenon/ir/type.h"

namespace tenon::onnx::shapes {

// `value` as an element of `type`; unknown if it might wrap. `held` are known to be of that type.
Dim Fit(Dim value, ElementType type, std::initializer_list<Dim> held = {});

}  // namespace tenon::onnx::shapes
