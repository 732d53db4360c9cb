#pragma once

// Running some neighbouring nodes of a block as a model of their own.

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tenon/debug/executor.h"

namespace tenon::debug {

// What the attributes of a function stand for in one call.
using CallAttributes = std::vector<NamedAttribute>;

// The node's attributes, with each reference replaced.
std::vector<NamedAttribute> BoundAttributes(const Node& node, const CallAttributes& call);

// A module with the metadata and the opsets that nodes of `graph` need, and no node.
std::unique_ptr<Module> EmptyModuleFor(const Graph& graph);

struct Stretch {
  std::vector<const Node*> nodes;
  // What they read from elsewhere, but for constants.
  std::vector<const Value*> inputs;
  std::vector<const Value*> outputs;
};

// Keeps the programs of the stretches that ran last, so those must stay where they are.
class StretchRunner {
 public:
  explicit StretchRunner(Executor& executor) : executor_(executor) {}

  // Gives one value for each output. An absent input is a null attribute.
  absl::StatusOr<std::vector<Attribute>> Run(const Stretch& stretch, const CallAttributes& call,
                                             std::span<const Attribute> inputs);

 private:
  struct Loaded {
    std::unique_ptr<Program> program;
    int64_t last_use = 0;
  };

  Executor& executor_;
  // By the stretch and the types of its inputs.
  std::map<std::pair<const Stretch*, std::string>, Loaded> programs_;
  int64_t uses_ = 0;
};

}  // namespace tenon::debug
