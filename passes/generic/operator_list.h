#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "tenon/core.h"

namespace tenon {

// A set of operators that a pass takes as one of two options: those in it, or those not in it.
class OperatorList {
 public:
  // Warns of each name that is neither an operator nor in the model.
  static absl::StatusOr<OperatorList> FromOptions(PassContext& context, std::string_view only,
                                                  std::string_view all_but);

  // The list that Record left in the module, if any.
  static std::optional<OperatorList> Recorded(const Module& module);
  static void RegisterRecord(Registry& registry);
  // Keeps the list in the module's metadata, as the target of later runs.
  void Record(Module& module) const;

  bool Contains(const Node& node) const;
  // Constants are legal for any list.
  std::function<bool(const Node&)> AsTarget() const;
  bool is_exclusion() const { return is_exclusion_; }
  void Exclude(const OpName& name);

 private:
  struct Hash {
    size_t operator()(const OpName& name) const { return name.hash(); }
  };
  // They borrow their text from the context.
  absl::flat_hash_set<OpName, Hash> names_;
  bool is_exclusion_ = false;
  // The names as they were given, with commas.
  std::string text_;
};

}  // namespace tenon
