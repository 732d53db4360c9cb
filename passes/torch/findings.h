#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <string_view>
#include <vector>

#include "tenon/pass/pass.h"

namespace tenon::torch {

// Collects what a pass has to tell the user, so that all is said at once and each thing once.
class Findings {
 public:
  explicit Findings(Severity severity = Severity::kError) : severity_(severity) {}

  // A repeated title only adds to its count.
  void Add(const Node& node, std::string_view code, const std::string& title,
           std::string advice = "");
  void Add(const Node& node, std::string_view code, const std::string& title, Hint advice);
  bool empty() const { return entries_.empty(); }

  // Reports each with its count and its first place.
  void Report(PassContext& context) const;
  // OK if there are none. Otherwise reports them, and refuses the model with `summary`.
  absl::Status Refuse(PassContext& context, std::string_view summary) const;

 private:
  struct Entry {
    Diagnostic diagnostic;
    size_t count = 0;
  };

  Severity severity_;
  std::vector<Entry> entries_;
  absl::flat_hash_map<std::string, size_t> by_title_;
};

// The conversion works on the main graph alone, so a module that has functions is refused.
absl::Status RequireOneGraph(const Module& module, PassContext& context);

// TorchScript leaves no operand out, and the verifier sees to that only for operators that it
// knows. An ONNX node among them may leave out any but its first.
absl::Status RequireOperands(const Graph& graph, PassContext& context);

}  // namespace tenon::torch
