#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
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

/// How far a pass may move each output of the model. Every bound that is given must hold.
struct AccuracyLoss {
  /// The least ratio of the output's energy to that of its error, in decibels.
  std::optional<double> min_snr_db;
  /// The most that the cosine between the old and the new output may fall short of 1.
  std::optional<double> max_cosine_distance;
};

/// What a running pass can ask of the pass manager.
class PassContext {
 public:
  /// The module that the pipeline runs on, and its context.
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

  /// As Pass::Loses, for this run of the pass: for a bound that depends on an option.
  void DeclareLoss(AccuracyLoss bound);

  /// Adds to a counter that the statistics show.
  void Count(std::string_view counter, int64_t amount = 1);
  /// Whether this step of a `repeat` changed nothing when it last ran, and nothing has changed
  /// since. A pass that looks only at the module can then return at once.
  bool is_idle() const;
  /// How many threads the pass may use for work that does not touch the IR; at least 1.
  int threads() const;

  /// Throws Cancelled if the host has cancelled the run. Edits and walks do so too: call it in long
  /// work that has neither.
  void CheckCancelled() const;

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

 private:
  friend struct detail::Access;
  explicit PassContext(detail::PassRun& run) : run_(&run) {}
  void* FindHost(const std::type_info& key) const;
  std::shared_ptr<void>& SharedSlot(const std::type_info& key) const;

  detail::PassRun* run_;
};

/// An option of a pass. Its default fixes its type: bool, int, float, string, or a list of ints or
/// strings.
struct PassOption {
  /// As written in a pipeline: `tile{size=64}`.
  std::string name;
  /// Its value where the pipeline gives none.
  Attribute default_value;
  /// One line for `tenon passes`.
  std::string help;
};

/// A registered pass. The setters chain on what Registry::AddPass returns.
struct Pass {
  /// As written in a pipeline.
  std::string name;
  /// One line for `tenon passes`.
  std::string summary;
  /// The function that AddPass was given, adapted to this signature.
  std::function<absl::Status(Module&, PassContext&)> run;
  /// The line that registered it.
  Caller where;
  /// What the setters below declared.
  std::vector<PassOption> options;
  std::vector<std::string> needs;
  std::vector<std::string> promises;
  std::vector<std::string> repairs;
  bool changes_interface = false;
  std::optional<AccuracyLoss> loss;

  /// Declares an option, which the pass reads with PassContext::option.
  Pass& Option(std::string option, Attribute default_value, std::string help);
  /// The invariant is checked on the whole module before the pass.
  Pass& Needs(std::string invariant);
  /// The invariant is checked on the whole module after the pass.
  Pass& Promises(std::string invariant);
  /// At the head of a pipeline, the pass accepts an input that breaks the invariant.
  Pass& Repairs(std::string invariant);
  /// The pass may add, remove, rename or retype the model's inputs and outputs.
  Pass& ChangesInterface();
  /// The pass loses accuracy. The numeric check holds it to this bound, in the place of its
  /// tolerance, and compares across element types.
  Pass& Loses(AccuracyLoss bound);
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

// Stops at the first graph for which `function` fails.
absl::Status ForEachGraph(Module& module, absl::FunctionRef<absl::Status(Graph&)> function);

template <class Function>
absl::Status RunPassFunction(const Function& function, Module& module, PassContext& context) {
  if constexpr (std::invocable<const Function&, Module&> ||
                std::invocable<const Function&, Module&, PassContext&>) {
    return CallPass(function, module, context);
  } else {
    return ForEachGraph(module, [&](Graph& graph) { return CallPass(function, graph, context); });
  }
}

}  // namespace detail
}  // namespace tenon
