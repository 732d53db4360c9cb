#include "tests/fuzz/checks.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <stdexcept>

#include "tenon/onnx/onnx.h"
#include "tenon/rewrite/rewriter.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::fuzz {
namespace {

void ExpectValid(const Module& module, std::string_view otherwise) {
  const std::vector<Violation> violations = Verify(module);
  if (!violations.empty()) Expect(false, otherwise, Format(Describe(violations[0])));
}

}  // namespace

void Expect(bool holds, std::string_view otherwise, std::string_view detail) {
  if (!holds) throw std::runtime_error(absl::StrCat(otherwise, ": ", detail));
}

void CheckRefusal(const absl::Status& status) {
  Expect(!absl::IsResourceExhausted(status), "a small input took all memory", status.message());
  Expect(!status.message().empty(), "a refusal does not say why");
}

void CheckPrinting(const Module& module) {
  const std::string text = Print(module);
  const auto again = Parse(module.context(), text);
  Expect(again.ok(), "the printed module does not parse", again.status().message());
  const std::string second = Print(**again);
  if (second == text) return;
  const size_t place = std::ranges::mismatch(text, second).in1 - text.begin();
  const size_t line = text.rfind('\n', place) + 1;
  Expect(false, "the printed module changes when parsed",
         absl::StrCat("\n", text.substr(line, place - line + 40), "\n",
                      second.substr(std::min(line, second.size()), place - line + 40)));
}

void CheckExport(const Module& module, FileFormat format) {
  absl::StatusOr<std::string> bytes = onnx::Serialize(module, format);
  if (!bytes.ok()) return CheckRefusal(bytes.status());
  const auto again = onnx::Load(
      module.context(),
      InputFile::FromBytes(*std::move(bytes),
                           format == FileFormat::kOnnx ? "export.onnx" : "export.onnxtxt"));
  Expect(again.ok(), "the export does not load", again.status().message());
  ExpectValid(**again, "the export is invalid");
}

bool CheckPipeline(Module& module, const Pipeline& pipeline, Order order, RunOptions options) {
  // With a small budget, a slow input shows a kernel that does not count its work.
  FoldBudget budget = {.bytes = 1 << 16, .work = 1 << 18};
  options.Lend(budget);
  const RunResult result = RunPasses(module, pipeline, options);
  const bool is_misordered =
      order == Order::kAny && absl::StrContains(result.status().message(), "needs what does not");
  Expect(result.outcome != RunOutcome::kPassFailed || is_misordered, "a pass failed",
         result.status().message());
  if (!result.ok()) return false;
  ExpectValid(module, "the passes left a fault that they did not report");
  CheckPrinting(module);
  CheckExport(module, FileFormat::kOnnx);
  return true;
}

}  // namespace tenon::fuzz
