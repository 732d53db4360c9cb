#pragma once

// In the IR a name is a label. In ONNX it is an edge, so export makes names unique.

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "lib/onnx/io/name_table.h"
#include "tenon/ir/module.h"

namespace tenon::onnx {

// A set of names that can make up new ones. It borrows those that it is given.
class NameSet {
 public:
  NameTable& table() { return taken_; }
  bool Contains(std::string_view name) const { return taken_.Find(name).has_value(); }
  // False if the name is empty or taken.
  bool Claim(std::string_view name) { return !name.empty() && taken_.Insert(name).second; }
  // Claims "base_1", or the next such name that is free.
  std::string_view Fresh(std::string_view base);

 private:
  NameTable taken_;
  absl::flat_hash_map<std::string_view, size_t> last_suffix_;
  std::deque<std::string> made_;
};

// Names values, block by block. No name shadows one of an enclosing block; siblings may share one.
class ValueNames {
 public:
  explicit ValueNames(const Module& module) : names_(module.value_id_limit()) {}

  // Names the block's own values, and returns a name for each result. Where that differs from the
  // name of the value, ONNX needs an Identity. Throws a Refusal if ports clash. It shows each
  // node to `visit`, which saves the caller a walk.
  std::vector<std::string_view> Enter(const Block& block,
                                      absl::FunctionRef<void(const Node&)> visit);
  // Frees the names of the block entered last.
  void Leave();
  // Names a value of a nested block as if the block entered last defined it.
  void Hoist(const Value& value);
  bool IsHoisted(const Value& value) const { return hoisted_.contains(&value); }

  // Empty for an absent value.
  std::string_view Of(const Value* value) const;
  // For prefetching. Empty until the value is named.
  const std::string_view& EntryOf(const Value& value) const { return names_[value.id()]; }
  std::string_view Fresh(std::string_view base) { return set_.Fresh(base); }
  bool Contains(std::string_view name) const { return set_.Contains(name); }

 private:
  std::vector<std::string_view> NamePorts(const Graph& graph);
  void NameValues(const Block& block, absl::FunctionRef<void(const Node&)> visit);

  NameSet set_;
  std::vector<std::string_view> names_;
  std::vector<size_t> scope_starts_;
  absl::flat_hash_set<const Value*> hoisted_;
};

// Names the sizes that are expressions by their text. Runtimes take equal names for equal sizes,
// so none may pass for a symbol that the model has.
class SizeNames {
 public:
  explicit SizeNames(const Module& module) : module_(module) {}
  std::string_view Of(Dim expression);

 private:
  void ReserveSymbols(Type type);

  const Module& module_;
  NameSet set_;
  absl::flat_hash_map<std::string, std::string_view> names_;
  std::deque<std::string> texts_;
};

}  // namespace tenon::onnx
