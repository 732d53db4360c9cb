#include "tenon/ir/control_flow.h"

#include <absl/strings/str_cat.h>

#include "lib/core/support/strings.h"

namespace tenon {
namespace {

size_t Excess(size_t count, size_t taken) { return count > taken ? count - taken : 0; }

}  // namespace

ControlFlow::ControlFlow(const Node& node) : signature_(node.def().block_signature(node)) {
  if (signature_.is_loop) {
    num_carried_ = Excess(Excess(node.num_inputs(), signature_.leading_inputs), signature_.passed);
  }
  num_yielded_ = Excess(node.num_outputs(), num_carried_);
}

std::optional<ControlFlow> ControlFlow::Of(const Node& node) {
  if (!node.def().block_signature) return std::nullopt;
  return ControlFlow(node);
}

Lane ControlFlow::carried(Index index) const {
  const size_t i = index.Below(num_carried_, "carried value");
  return {.kind = Lane::Kind::kCarried,
          .input = signature_.leading_inputs + i,
          .argument = signature_.leading_arguments + i,
          .result = signature_.leading_results + i,
          .output = i};
}

Lane ControlFlow::passed(Index index) const {
  const size_t i = num_carried_ + index.Below(num_passed(), "passed value");
  return {.kind = Lane::Kind::kPassed,
          .input = signature_.leading_inputs + i,
          .argument = signature_.leading_arguments + i};
}

Lane ControlFlow::yielded(Index index) const {
  const size_t i = num_carried_ + index.Below(num_yielded_, "yielded value");
  return {.kind = Lane::Kind::kYielded, .result = signature_.leading_results + i, .output = i};
}

std::vector<Lane> ControlFlow::lanes() const {
  std::vector<Lane> all;
  all.reserve(num_lanes());
  for (size_t i = 0; i < num_lanes(); ++i) all.push_back(lane(i));
  return all;
}

Lane ControlFlow::lane(Index index) const {
  size_t i = index.Below(num_lanes(), "lane");
  if (i < num_carried()) return carried(i);
  i -= num_carried();
  return i < num_passed() ? passed(i) : yielded(i - num_passed());
}

void EraseLane(Node& node, const Lane& lane, Caller at) {
  for (Block& block : node.children()) {
    if (lane.result) block.EraseResult({*lane.result, at});
    if (lane.argument) block.EraseArgument({*lane.argument, at});
  }
  if (lane.input) node.EraseInput({*lane.input, at});
  if (lane.output) node.EraseOutput({*lane.output, at});
}

std::vector<Value*> SpliceBlock(Node& node, Index block, Operands arguments, Caller at) {
  const Block& body = node.child(block);
  if (arguments.size() != body.num_arguments()) {
    throw IrError(absl::StrCat("a block with ", Plural(body.num_arguments(), "argument"),
                               " was given ", Plural(arguments.size(), "value")),
                  at);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] != nullptr) body.argument(i).ReplaceAllUsesWith(*arguments[i], at);
  }
  while (Node* inner = body.first()) inner->MoveBefore(node, at);
  return body.results().ToVector();
}

}  // namespace tenon
