#pragma once

// A dialect that shares no name with ONNX or TorchScript, to show that the generic passes need
// none.
//
//   const, literal {value}        two constant operators
//   add, sub, neg, mix {...}      `add` commutes; `sub` and `twice` have definitions
//   random, print                 effects
//   pack, unpack, get             tuples
//   if(c), pick(c)                two blocks; `pick` needs an output
//   loop(n, carried...)           makes at most 3 trips; its block takes the trip's number first
//   scope(passed...)              runs its block once
//   scan(carried..., x)           a loop over the list x, whose yielded outputs are fixed
//   list, append, view, store     memory that is written
//   cast {to}, dot                on tensors

#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/core.h"
#include "tenon/pass/pass_manager.h"

namespace tenon::toy {

// As Print gives it, with no locations.
std::string Text(const Module& module);

// A context with the dialect and the generic passes.
class Toy {
 public:
  Toy();

  Context& context() { return context_; }
  Registry& registry() { return context_.registry(); }

  // Parses, infers types and requires a valid module. Two spaces stand for a line's end.
  Module& Read(std::string_view text);
  // The text as Print gives it, with no locations.
  std::string Normalized(std::string_view text);

  // Requires that the pipeline makes `after` of `before`, and then has nothing more to do.
  void Expect(std::string_view pipeline, std::string_view before, std::string_view after);
  // Requires that it succeeds with no edit.
  void ExpectUnchanged(std::string_view pipeline, std::string_view text);
  // Requires that it refuses the model and leaves it as it was. Returns the diagnostics.
  std::string Refusal(std::string_view pipeline, std::string_view text);

 private:
  Context context_;
  std::vector<std::unique_ptr<Module>> modules_;
};

// Verifies in full, and requires success.
RunResult Run(Module& module, std::string_view pipeline);
std::string Messages(const RunResult& result);

Value& Named(const Graph& graph, std::string_view name);
std::vector<Node*> Producers(const Graph& graph, std::initializer_list<std::string_view> names);

// Fills the main graph with a random valid program on two ints: arithmetic, prints, tuples, and
// nested branches, loops and scopes.
void BuildRandomProgram(Module& module, std::mt19937& random);
// What such a program prints, and then the fields of what it returns.
std::vector<int64_t> Interpret(const Module& module, int64_t a, int64_t b);

}  // namespace tenon::toy
