#pragma once

#include "python/src/interpreter.h"

namespace tenon::python {

// Binds Call, whose steps load, verify, optimize and write a model.
void BindCall(nb::module_& module);

}  // namespace tenon::python
