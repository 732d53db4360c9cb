#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/torch/export/formula.h"
#include "lib/torch/export/json.h"
#include "tenon/ir/context.h"

namespace tenon::torch::exported {

// The sizes that a program has names for, and how they follow from its inputs.
class Symbols {
 public:
  // Where a size is read at run time. An input that is a number has no axis.
  struct Source {
    size_t input;
    std::optional<int64_t> axis;
    // The input's name.
    std::string label;
  };
  struct Symbol {
    std::string name;
    // In terms of the free symbols.
    Dim size;
    // None for one that depends on data.
    std::optional<Source> source;
    // What is read there is `scale * symbol + offset`.
    int64_t scale = 1;
    int64_t offset = 0;

    bool is_free() const { return size.symbol() == name; }
    // "x.shape[0]"
    std::string Description() const;
  };

  explicit Symbols(Context& context) : context_(context) {}

  const std::vector<Symbol>& all() const { return symbols_; }
  std::optional<size_t> Find(std::string_view name) const;
  Dim ToDim(const Formula& formula) const;

  // The number or the symbol for a size of an input, from its SymInt.
  Formula AddInputSize(Field size, const Source& source);
  // Once all those are added. An axis whose size is `2*s0`, with `s0` on no other, gets a symbol of
  // its own, since nothing would keep a caller from passing an odd size.
  void FreeDerivedSizes();
  // Takes in that `difference` is 0, if that gives one symbol as a sum or a product of others.
  void Relate(Dim difference);

  // Of a SymInt, once all relations are known.
  Dim SizeOf(Field size);
  // The same for the example, if the program says.
  static std::optional<int64_t> ExampleOf(Field size);

 private:
  size_t Add(std::string name);
  std::optional<Formula> Parse(std::string_view text);
  void Define(size_t symbol, Dim size);

  Context& context_;
  std::vector<Symbol> symbols_;
  absl::flat_hash_map<std::string, size_t> by_name_;
  absl::flat_hash_map<std::string_view, Dim> sizes_by_text_;
};

}  // namespace tenon::torch::exported
