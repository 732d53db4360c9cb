// Blocks against the signature of the node that owns them.

#include <absl/strings/str_cat.h>

#include "lib/core/analysis/node_checks.h"
#include "lib/core/support/strings.h"
#include "tenon/ir/control_flow.h"
#include "tenon/text/text.h"

namespace tenon {
namespace {

std::string NameBlock(const Node& node, size_t index) {
  const std::string_view label = node.child(index).label();
  if (node.num_blocks() == 1) return "its block";
  return label.empty() ? absl::StrCat("its block ", index)
                       : absl::StrCat("its block '", label, "'");
}

// `sink` receives what `source` holds.
void CheckFlow(const Node& node, const Value* source, const Value& sink, const char* how,
               Checker& checker) {
  if (source == nullptr || sink.is_absent() || Agree(source->type(), sink.type())) return;
  checker
      .Fail("block-type", absl::StrCat(Subject(node), " ", how, " ", ToString(*source), " of type ",
                                       ToString(source->type()), " as ", ToString(sink),
                                       " of type ", ToString(sink.type())))
      .About(*source)
      .About(sink);
}

void CheckSameElements(const Node& node, const Value* a, const Value& b, Checker& checker) {
  if (a == nullptr || a->type() == b.type() ||
      Agree(a->type().WithoutShape(), b.type().WithoutShape()))
    return;
  checker
      .Fail("block-type",
            absl::StrCat(Subject(node), " merges ", ToString(*a), " of type ", ToString(a->type()),
                         " with ", ToString(b), " of type ", ToString(b.type())))
      .About(*a)
      .About(b);
}

// A loop that makes no trip gives its input, so the output need only fit one of the two.
void CheckCarried(const Node& node, const Block& body, const Lane& lane, Checker& checker) {
  const Value* initial = node.input_slot(*lane.input);
  const Value& next = body.result(*lane.result);
  const Value& output = node.output(*lane.output);
  CheckFlow(node, initial, body.argument(*lane.argument), "passes", checker);
  CheckFlow(node, &next, body.argument(*lane.argument), "carries", checker);
  if (initial == nullptr || !Agree(initial->type(), output.type())) {
    CheckFlow(node, &next, output, "returns", checker);
  }
}

}  // namespace

void CheckBlockCounts(const Node& node, Checker& checker) {
  const std::optional<ControlFlow> flow = ControlFlow::Of(node);
  const BlockSignature signature = flow ? flow->signature() : BlockSignature{.blocks = 0};
  if (node.num_blocks() != signature.blocks) {
    checker.Fail("block-count",
                 absl::StrCat(Subject(node), " has ", Plural(node.num_blocks(), "block"),
                              ", but takes ", signature.blocks));
    return;
  }
  if (!flow) return;
  const size_t carried = flow->num_carried();
  if (const size_t wanted = signature.leading_inputs + carried + signature.passed;
      node.num_inputs() != wanted) {
    checker.Fail("block-argument-count",
                 absl::StrCat(Subject(node), " has ", Plural(node.num_inputs(), "input"),
                              ", but its blocks call for ", wanted));
    return;
  }
  if (node.num_outputs() < carried) {
    checker.Fail("block-result-count",
                 absl::StrCat(Subject(node), " carries ", Plural(carried, "value"), ", but has ",
                              Plural(node.num_outputs(), "output")));
    return;
  }
  for (size_t i = 0; i < node.num_blocks(); ++i) {
    const Block& block = node.child(i);
    if (const size_t wanted = signature.leading_arguments + carried + signature.passed;
        block.num_arguments() != wanted) {
      checker.Fail(
          "block-argument-count",
          absl::StrCat(Subject(node), " passes ", Plural(wanted, "value"), ", but ",
                       NameBlock(node, i), " takes ", Plural(block.num_arguments(), "argument")));
    }
    if (const size_t wanted = signature.leading_results + node.num_outputs();
        block.num_results() != wanted) {
      checker.Fail(
          "block-result-count",
          absl::StrCat(Subject(node), " has ", Plural(node.num_outputs(), "output"), ", but ",
                       NameBlock(node, i), " returns ", Plural(block.num_results(), "value"),
                       signature.leading_results == 0 ? "" : absl::StrCat(" instead of ", wanted)));
    }
  }
}

void CheckBlockTypes(const Node& node, Checker& checker) {
  const ControlFlow flow = *ControlFlow::Of(node);
  const bool same_elements = flow.signature().same_element_types;
  for (size_t i = 0; i < flow.num_lanes(); ++i) {
    const Lane lane = flow.lane(i);
    for (const Block& block : node.children()) {
      const size_t before = checker.violations().size();
      if (same_elements && lane.result) {
        CheckSameElements(
            node, lane.input ? node.input_slot(*lane.input) : &node.child(0).result(*lane.result),
            block.result(*lane.result), checker);
      }
      if (checker.violations().size() != before) continue;
      if (lane.kind == Lane::Kind::kCarried) {
        CheckCarried(node, block, lane, checker);
      } else if (flow.is_loop()) {
        continue;  // slices and stacks are the operator's to check
      } else if (lane.kind == Lane::Kind::kPassed) {
        CheckFlow(node, node.input_slot(*lane.input), block.argument(*lane.argument), "passes",
                  checker);
      } else if (node.num_blocks() == 1) {
        CheckFlow(node, &block.result(*lane.result), node.output(*lane.output), "returns", checker);
      } else if (const Value& result = block.result(*lane.result);
                 !Agree(result.type().WithoutShape(), node.output(*lane.output).type())) {
        // Shapes are compared after joining the branches: one of them may never be taken.
        CheckFlow(node, &result, node.output(*lane.output), "returns", checker);
      }
    }
  }
}

}  // namespace tenon
