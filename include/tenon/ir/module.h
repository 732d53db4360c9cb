#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "tenon/ir/graph.h"

namespace tenon {

namespace detail {
struct ModuleState;
}

/// A whole model: the main graph, functions and metadata, with the arena that holds them and the
/// journal of their edits. Its context must outlive it.
class Module {
 public:
  /// With an empty main graph that imports no domain.
  explicit Module(Context& context);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  /// Where its names and types are interned.
  Context& context() const { return *context_; }
  /// The graph that runs when the model does.
  Graph& main() const { return *main_; }
  /// The functions, in the order they were added.
  std::vector<Graph*> functions() const;
  /// The main graph, then the functions.
  std::vector<Graph*> graphs() const;
  /// Null if there is none of that name.
  Graph* FindFunction(const OpName& name) const;
  /// Starts with the main graph's opsets. Throws IrError if the name is taken.
  Graph& AddFunction(const OpName& name, Caller at = Caller::current());
  /// Its calls must be gone by the end of the pass.
  void EraseFunction(Graph& function, Caller at = Caller::current());

  /// The model's metadata.
  Attributes annotations() const;
  /// A null attribute removes the entry.
  void Annotate(std::string_view key, Attribute value, Caller at = Caller::current());

  /// In O(1). False only if no node has ever had an operator of that name.
  bool MayHave(const OpName& op) const;
  /// All ids so far are below these.
  uint32_t node_id_limit() const;
  uint32_t value_id_limit() const;
  /// Grows with every edit and every rollback.
  uint64_t revision() const;

 private:
  friend struct detail::Editor;

  Context* context_;
  std::unique_ptr<detail::ModuleState> state_;
  Graph* main_ = nullptr;
};

}  // namespace tenon
