#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/torch/export/json.h"

namespace tenon::torch::exported {

// How a program's flat inputs or outputs nest in tuples, dicts and classes.
struct Tree {
  // The arguments of `forward`, by their names.
  static Tree OfInputs(Field graph_module, std::span<const Field> guards);
  // Its root has the name "output", unless its parts have names of their own.
  static Tree OfOutputs(Field graph_module);

  // "x.0.mask", for each leaf in order.
  std::vector<std::string> LeafNames() const;
  // The leaf that the front of the path leads to, by keys or positions. Takes that front off.
  std::optional<size_t> FindLeaf(std::span<const std::string>& path) const;

  std::string key;
  // Its position among all leaves, if it is one.
  std::optional<size_t> leaf;
  bool has_names = false;
  std::vector<Tree> parts;
};

}  // namespace tenon::torch::exported
