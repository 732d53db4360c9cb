#pragma once

#include <memory>
#include <string>

#include "tenon/pass/pass_manager.h"

namespace tenon::detail {
struct ReportState;
}

namespace tenon::debug {

/// Watches a run of a pipeline, and writes it up as one HTML page that needs no network and has no
/// script.
///
///     Report report(module, "model.onnx");
///     report.Attach(options);
///     const RunResult result = RunPasses(module, pipeline, options);
///     WriteFile("report.html", report.ToHtml(result));
class Report {
 public:
  /// The module must outlive the report.
  Report(const Module& module, std::string title);
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;
  ~Report();

  /// Adds hooks to those that `options` has.
  void Attach(RunOptions& options);
  /// Forgets the passes seen so far; the module is back at its start.
  void Restart();
  /// Draws the nodes around `culprit`, which may be of another module. A graph that does not verify
  /// is drawn without this.
  void DrawFault(const Node& culprit);

  /// The page, for the run that gave `result`.
  std::string ToHtml(const RunResult& result) const;

 private:
  std::unique_ptr<detail::ReportState> state_;
};

/// The module in Graphviz's language, with blocks and functions as clusters.
std::string ToGraphviz(const Module& module);

}  // namespace tenon::debug
