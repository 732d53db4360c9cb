#pragma once

// How the sizes of a model's inputs hang together. These are guesses for making up inputs: whether
// the model runs on them is for the executor to say, and no rewrite sees them.

#include <string>
#include <vector>

#include "tenon/ir/module.h"

namespace tenon::debug {

// Why two sizes should be equal.
enum class Tie : uint8_t {
  kForced,     // An operator fails otherwise.
  kBroadcast,  // An operator fails otherwise, unless one is 1.
  kLikely,     // An operator suggests it, as when a Range indexes an axis.
  kName,       // The model gives them one name.
  kPlace,      // They are the same axis of different inputs, as a batch is.
};

struct Relation {
  Tie tie = Tie::kForced;
  Dim left;
  Dim right;
  // Instead of equal.
  bool is_at_most = false;
  // The operator that says so.
  std::string node;
};

// A dynamic axis of an input.
struct InputAxis {
  size_t input = 0;
  size_t index = 0;
  // Its own symbol, unless the types promise more.
  Dim size;
  // Stands for what the model calls it. Unknown if it has no name.
  Dim name;
  // An image's height or width.
  bool is_spatial = false;
  // The last of a few axes of floats, as a sound's time is.
  bool may_be_signal = false;
  // The length of a decoder's cache.
  bool is_cache = false;
};

struct SizeRelations {
  // For each input, its type, and the shape of the tensors in it with 0 for a dynamic axis.
  std::vector<Type> types;
  std::vector<Shape> shapes;
  std::vector<InputAxis> axes;
  // In the graph's order.
  std::vector<Relation> relations;
};

// The inputs also fit `other`, if there is one, whose input types may be narrower.
SizeRelations FindSizeRelations(const Graph& graph, const Graph* other);

// The type inside any lists and optionals.
Type InnermostType(Type type);
// Whether an input's name has this word in it, in any letter case.
bool IsNamedLike(std::string_view name, std::string_view word);

}  // namespace tenon::debug
