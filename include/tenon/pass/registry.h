#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "tenon/ir/annotation.h"
#include "tenon/ir/context.h"
#include "tenon/pass/pass.h"
#include "tenon/verify/checker.h"

namespace tenon {

class RuleSet;
namespace detail {
struct RegistryState;
}

/// A pipeline that can be named like a pass.
struct NamedPipeline {
  /// As written in a pipeline.
  std::string name;
  /// One line for `tenon passes`.
  std::string summary;
  /// What the name stands for, as ParsePipeline reads it.
  std::string text;
};

/// Everything that can be plugged in. Each Context has one. Registering a name twice throws
/// IrError.
class Registry {
 public:
  /// Defines an operator on first use, or returns nothing. Version 0 means the newest.
  using OpResolver = std::function<std::optional<OpDef>(const OpName& name, int64_t version)>;

  /// Says why a domain has no such operator at that version, and what may have been meant.
  using UnknownOpExplainer = std::function<std::string(const OpName& name, int64_t version)>;

  /// Empty. Use the one that a Context has.
  Registry();
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;
  ~Registry();

  /// `function` takes a `Graph&`, and then runs on the main graph and on each function, or a
  /// `Module&`. It may take a `PassContext&` too, and returns `absl::Status` or nothing.
  template <class Function>
  Pass& AddPass(std::string name, std::string summary, Function function,
                Caller at = Caller::current()) {
    Pass& pass = NewPass(std::move(name), std::move(summary), at);
    pass.run = [function = std::move(function)](Module& module, PassContext& context) {
      return detail::RunPassFunction(function, module, context);
    };
    return pass;
  }
  /// Its text is read when it is used, so it may name passes that are registered later.
  void AddPipeline(NamedPipeline pipeline, Caller at = Caller::current());
  /// Defines the operator from version `since` of its domain until a later definition.
  void AddOperator(const OpName& name, OpDef def, int64_t since = 0, Caller at = Caller::current());
  /// Asked, newest first, about operators that AddOperator did not define.
  void AddOperatorResolver(OpResolver resolver);
  /// Says that all operators of the domain are defined. A pass is then blamed if it makes another,
  /// unless the module had that one before.
  void CloseDomain(std::string_view domain, UnknownOpExplainer explain);
  /// The kConstant operator that Builder::Constant makes.
  void SetConstantOperator(const OpName& name);
  /// Passes can then name it. One that is `always` is checked from now on.
  void AddInvariant(Invariant invariant, Caller at = Caller::current());
  /// Says what rewrites do with the annotations of this key.
  void AddAnnotation(std::string_view key, AnnotationPolicy policy, Caller at = Caller::current());
  /// Lets the parser check, and types join, attributes of a CustomKind.
  void AddCustomKind(CustomKindDef kind, Caller at = Caller::current());
  /// A named group of rules, made on first use. The pass `peephole` applies the group "peephole",
  /// and `simplify` applies that and "simplify".
  RuleSet& rules(std::string_view group);
  /// A table of a dialect's own that others may add to, made as `T()` on first use.
  template <class T>
  T& shared() {
    std::shared_ptr<void>& slot = SharedSlot(typeid(T));
    if (slot == nullptr) slot = std::make_shared<T>();
    return *static_cast<T*>(slot.get());
  }

  /// Each is null if nothing has that name.
  const Pass* FindPass(std::string_view name) const;
  const NamedPipeline* FindPipeline(std::string_view name) const;
  const Invariant* FindInvariant(std::string_view name) const;
  const CustomKindDef* FindCustomKind(std::string_view name) const;
  /// Nothing if neither AddOperator nor a resolver defines it.
  std::optional<OpDef> FindOperator(const OpName& name, int64_t version) const;
  /// The defaults for a key that is not registered.
  AnnotationPolicy annotation_policy(std::string_view key) const;
  /// Empty until one is set.
  const OpName& constant_operator() const;

  /// Each is sorted by name.
  std::vector<const Pass*> passes() const;
  std::vector<const NamedPipeline*> pipelines() const;
  std::vector<const Invariant*> invariants() const;
  std::vector<std::string> rule_groups() const;

 private:
  friend struct detail::Access;
  Pass& NewPass(std::string name, std::string summary, Caller at);
  std::shared_ptr<void>& SharedSlot(const std::type_info& key);

  std::unique_ptr<detail::RegistryState> state_;
};

}  // namespace tenon
