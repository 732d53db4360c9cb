#pragma once

#include <absl/status/status.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "tenon/ir/module.h"
#include "tenon/support/diagnostic.h"

namespace tenon {

namespace detail {
struct PassRun;
}

/// What a running pass can ask of the pass manager.
class PassContext {
 public:
  explicit PassContext(detail::PassRun& run) : run_(&run) {}

  Module& module() const;
  Context& context() const { return module().context(); }

  /// The value of a declared option, of the kind of its default: `option("size").AsInt()`.
  const Attribute& option(std::string_view name, Caller at = Caller::current()) const;

  /// Messages for the user about a node. `code` is a stable name for this kind of message. The same
  /// message is reported once in a pipeline.
  void Warn(const Node& node, std::string_view code, std::string message);
  void Remark(const Node& node, std::string_view code, std::string message);
  /// Any other message.
  void Report(Diagnostic diagnostic);
  /// `return context.Refuse(...)` blames the model instead of the pass: it asks for something that
  /// the pass does not support. Report the details first.
  absl::Status Refuse(std::string message);

  /// Adds to a counter that the statistics show.
  void Count(std::string_view counter, int64_t amount = 1);

  /// An object that the host lent to the pass manager, or null.
  template <class T>
  T* host() const {
    return static_cast<T*>(FindHost(typeid(T)));
  }
  /// An object that all passes of this run of the pipeline share, made as `T()` on first use.
  template <class T>
  T& shared() const {
    std::shared_ptr<void>& slot = SharedSlot(typeid(T));
    if (slot == nullptr) slot = std::make_shared<T>();
    return *static_cast<T*>(slot.get());
  }

  /// Whether the rule may fire now: the user has not skipped it, and no rewrite limit is reached.
  /// The rewriter asks this itself; a hand-written pass may too.
  bool MayRewrite(std::string_view rule) const;
  /// Counts one rewrite by the rule.
  void DidRewrite(std::string_view rule);

  detail::PassRun& run() const { return *run_; }

 private:
  void* FindHost(const std::type_info& key) const;
  std::shared_ptr<void>& SharedSlot(const std::type_info& key) const;

  detail::PassRun* run_;
};

/// An option of a pass. Its default fixes its type: bool, int, float, string, or a list of ints or
/// strings.
struct PassOption {
  std::string name;
  Attribute default_value;
  std::string help;
};

/// A registered pass. The setters chain on what Registry::AddPass returns.
struct Pass {
  std::string name;
  std::string summary;
  std::function<absl::Status(Module&, PassContext&)> run;
  /// The line that registered it.
  Caller where;
  std::vector<PassOption> options;
  std::vector<std::string> needs;
  std::vector<std::string> promises;
  std::vector<std::string> repairs;
  bool changes_interface = false;

  Pass& Option(std::string option, Attribute default_value, std::string help) {
    options.push_back({std::move(option), std::move(default_value), std::move(help)});
    return *this;
  }
  /// The invariant is checked on the whole module before the pass.
  Pass& Needs(std::string invariant) {
    needs.push_back(std::move(invariant));
    return *this;
  }
  /// The invariant is checked on the whole module after the pass.
  Pass& Promises(std::string invariant) {
    promises.push_back(std::move(invariant));
    return *this;
  }
  /// At the head of a pipeline, the pass accepts an input that breaks the invariant.
  Pass& Repairs(std::string invariant) {
    repairs.push_back(std::move(invariant));
    return *this;
  }
  /// The pass may add, remove, rename or retype the model's inputs and outputs.
  Pass& ChangesInterface() {
    changes_interface = true;
    return *this;
  }
};

namespace detail {

template <class Function, class Unit>
absl::Status CallPass(const Function& function, Unit& unit, PassContext& context) {
  const auto call = [&] {
    if constexpr (std::invocable<const Function&, Unit&, PassContext&>) {
      return function(unit, context);
    } else {
      return function(unit);
    }
  };
  if constexpr (std::is_void_v<decltype(call())>) {
    call();
    return absl::OkStatus();
  } else {
    return call();
  }
}

template <class Function>
absl::Status RunPassFunction(const Function& function, Module& module, PassContext& context) {
  if constexpr (std::invocable<const Function&, Module&> ||
                std::invocable<const Function&, Module&, PassContext&>) {
    return CallPass(function, module, context);
  } else {
    for (Graph* graph : module.graphs()) {
      if (graph->is_erased()) continue;
      if (absl::Status status = CallPass(function, *graph, context); !status.ok()) return status;
    }
    return absl::OkStatus();
  }
}

}  // namespace detail
}  // namespace tenon
