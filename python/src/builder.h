#pragma once

#include "python/src/handle.h"
#include "tenon/rewrite/rule.h"

namespace tenon::python {

// Where Python's Builder makes nodes.
struct Cursor : Handle<Builder> {
  Cursor(ModuleHandle& home, const Builder& place) : Handle(home, nullptr), own(place) {
    target = &*own;
  }
  // For a Loan.
  Cursor(ModuleHandle& home, Match* lent) : Handle(home, lent), match(lent) {}

  std::optional<Builder> own;
  const Match* match = nullptr;
};

void BindCursor(nb::module_& module);

}  // namespace tenon::python
