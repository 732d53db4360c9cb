#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tenon/ir/journal.h"
#include "tenon/verify/checker.h"

namespace tenon {

// The model's inputs and outputs at one moment.
class Interface {
 public:
  explicit Interface(const Graph& main);

  // Names and order must be the same. A type may have become more or less precise, but not
  // different.
  std::vector<Violation> Compare(const Graph& main) const;
  // The inputs whose port has given up a size that the value, which no edit has retyped, still has.
  std::vector<Violation> FindStaleInputs(const Graph& main, std::span<const Edit> edits) const;

 private:
  struct Slot {
    std::string name;
    Type type;
    // Of the value in an output.
    std::optional<Type> proved;
  };
  // Whether an output has lost a shape that was only declared.
  static bool IsCorrection(const Slot& before, const Slot& after);
  static void CompareSide(const char* side, const std::vector<Slot>& before,
                          const std::vector<Slot>& after, Checker& checker);

  std::vector<Slot> inputs_;
  std::vector<Slot> outputs_;
};

// Checks the named invariants on the whole module. Throws IrError for a name that is not
// registered.
std::vector<Violation> CheckInvariants(const Module& module, const std::vector<std::string>& names,
                                       Caller at);

}  // namespace tenon
