#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "lib/onnx/io/name_table.h"
#include "tenon/ir/value.h"

namespace tenon::onnx {

// The names of one graph or function, which it borrows. Nested scopes share one table, so a lookup
// costs the same at any depth, and only the innermost may be used.
class Scope {
 public:
  explicit Scope(Scope* outer = nullptr);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  size_t depth() const { return depth_; }
  const NameTable& table() const { return all_->names; }
  void Reserve(size_t more);
  // For a large table: says that the name will be looked up after about kExpected others.
  void Expect(NameTable::Key name);
  static constexpr size_t kExpected = 16;

  // A null value is an absent one. Returns whether the name hides one of an outer scope.
  bool Define(std::string_view name, Value* value);

  // Whether this very scope has the name.
  bool HasOwn(std::string_view name) const { return OwnBinding(name) != nullptr; }
  // Null unless it does.
  Value* FindOwn(std::string_view name) const;
  // Looks outward too. Nothing if the name is undefined.
  std::optional<Value*> Find(std::string_view name) const {
    const std::optional<uint32_t> number = all_->names.Find(name);
    return number ? std::optional(all_->bindings[*number].value) : std::nullopt;
  }

 private:
  struct Binding {
    Value* value;
    size_t depth;
  };
  struct Visible {
    NameTable names;
    std::vector<Binding> bindings;
    // The hashes of the latest names that were expected.
    std::array<uint32_t, kExpected> expected = {};
    size_t num_expected = 0;
  };

  const Binding* OwnBinding(std::string_view name) const;

  // In use only in the outermost scope.
  Visible own_;
  Visible* all_;
  size_t depth_;
  size_t outer_names_;
  std::vector<std::pair<uint32_t, Binding>> hidden_;
};

}  // namespace tenon::onnx
