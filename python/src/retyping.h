#pragma once

// Keeps types true after edits for which Python's users would not think of asking.

#include "tenon/ir/journal.h"

namespace tenon::python {

// Types the outputs that the edits left untyped, behind which no error would show, and those that
// waited for them. It leaves an invalid module as it is.
void InferUntyped(const Savepoint& edits);

// SetInputPort. A model's input also takes the new type, and what followed from the old one goes.
void RedeclareInput(Graph& graph, Index index, Port port);

}  // namespace tenon::python
