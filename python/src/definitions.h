#pragma once

// Passes, rules, operators and invariants that are written in Python. Each comes as an object of
// tenon._definitions, whose functions take and give only what is expected here.

#include "python/src/handle.h"

namespace tenon::python {

template <class T>
T FieldOf(nb::handle definition, const char* name) {
  return nb::cast<T>(nb::getattr(definition, name));
}

// One call that defines something. The workspace keeps the functions that it is shown.
class Defining {
 public:
  explicit Defining(Workspace& workspace) : workspace_(workspace), turn_(workspace) {
    turn_.RequireOutermost();
  }

  Workspace& workspace() const { return workspace_; }
  Registry& registry() const { return workspace_.context->registry(); }
  Caller LineOf(nb::handle definition) const;
  // Valid once Commit is called, and until it is called again with the same key.
  nb::handle Keep(nb::handle function);
  void Commit(const std::string& key) { workspace_.callbacks[ToStr(key)] = kept_; }

 private:
  Workspace& workspace_;
  Turn turn_;
  nb::list kept_;
};

// The rules of a sequence, added to `rules`.
void AddRules(Defining& defining, nb::handle definitions, RuleSet& rules);

void DefineLowering(Workspace& workspace, nb::handle definition);

void BindDefinitions(nb::module_& module, nb::class_<Workspace>& workspace);

}  // namespace tenon::python
