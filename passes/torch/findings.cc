#include "passes/torch/findings.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "tenon/text/text.h"

namespace tenon::torch {

namespace {

// Inference calls an unknown size "$12_0", which means nothing to the user.
std::string WithoutGeneratedSymbols(std::string text) {
  for (size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at + 1)) {
    const size_t end = text.find_first_not_of("0123456789_", at + 1);
    if (end != at + 1) text.replace(at, end - at, "?");
  }
  return text;
}

}  // namespace

void Findings::Add(const Node& node, std::string_view code, const std::string& title,
                   std::string advice) {
  const std::string shown = WithoutGeneratedSymbols(title);
  const auto [found, is_new] = by_title_.try_emplace(shown, entries_.size());
  if (is_new) {
    Diagnostic diagnostic{.severity = severity_,
                          .title = shown,
                          .code = std::string(code),
                          .location = ToString(node.location())};
    if (severity_ == Severity::kError && node.num_blocks() == 0) {
      diagnostic.snippet = WithoutGeneratedSymbols(Print(node));
    }
    if (!advice.empty()) diagnostic.notes.push_back(std::move(advice));
    entries_.push_back({std::move(diagnostic)});
  }
  ++entries_[found->second].count;
}

void Findings::Add(const Node& node, std::string_view code, const std::string& title, Hint advice) {
  const size_t known = entries_.size();
  Add(node, code, title);
  if (entries_.size() > known) entries_.back().diagnostic.hints.push_back(std::move(advice));
}

void Findings::Report(PassContext& context) const {
  for (auto [diagnostic, count] : entries_) {
    absl::StrAppend(&diagnostic.title, " (", count, count == 1 ? " use)" : " uses)");
    context.Report(std::move(diagnostic));
  }
}

absl::Status Findings::Refuse(PassContext& context, std::string_view summary) const {
  if (empty()) return absl::OkStatus();
  Report(context);
  return context.Refuse(std::string(summary));
}

absl::Status RequireOneGraph(const Module& module, PassContext& context) {
  if (module.functions().empty()) return absl::OkStatus();
  return context.Refuse("TorchScript's passes take no functions; run inline-functions first");
}

absl::Status RequireOperands(const Graph& graph, PassContext& context) {
  Findings findings;
  for (const Node& node : graph.Walk()) {
    const size_t required =
        node.name().domain().empty() ? std::min<size_t>(node.num_inputs(), 1) : node.num_inputs();
    for (size_t i = 0; i < required; ++i) {
      if (node.input_slot(i) != nullptr) continue;
      findings.Add(node, "torch-unsupported",
                   absl::StrCat("input ", i, " of ", ToString(node.name()), " is absent"),
                   "TorchScript passes None instead");
    }
  }
  return findings.Refuse(context, "the graph is not TorchScript");
}

}  // namespace tenon::torch
