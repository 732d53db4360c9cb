#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "python/src/attributes.h"
#include "tenon/ir/control_flow.h"
#include "tenon/ir/traits.h"
#include "tenon/onnx/attribute_schema.h"
#include "tenon/onnx/ops.h"
#include "tenon/shape/inference.h"
#include "tenon/text/text.h"

namespace tenon::python {
namespace {

using namespace nb::literals;
using NodeClass = nb::class_<NodeHandle>;

// A property that gives a neighbour.
template <auto kGet>
nb::object Neighbour(const NodeHandle& self) {
  const Reading node(self);
  return Wrap(self.module, std::invoke(kGet, *node));
}

void BindNodeIdentity(NodeClass& bound) {
  bound
      .def_prop_rw(
          "op", [](const NodeHandle& self) { return ToStr(ToString(Reading(self)->name())); },
          [](const NodeHandle& self, const Text& op) {
            const Editing node(self);
            node->SetOperator(ToOpName(op), node.at);
          },
          "Its operator: \"Relu\", or \"aten::add\" in another domain. Setting it keeps all else.")
      .def_prop_ro(
          "op_type", [](const NodeHandle& self) { return ToStr(Reading(self)->name().name()); },
          "The operator without its domain.")
      .def_prop_ro(
          "domain", [](const NodeHandle& self) { return ToStr(Reading(self)->name().domain()); },
          "The operator's domain; empty for the default one.")
      .def_prop_rw(
          "name", [](const NodeHandle& self) { return ToStr(Reading(self)->location().name); },
          [](const NodeHandle& self, const Text& name) {
            const Editing node(self);
            Location location = node->location();
            location.name = name.bytes;
            node->SetLocation(location, node.at);
          },
          "Its name in the file: a label, which may be empty.")
      .def_prop_rw(
          "source",
          [](const NodeHandle& self) {
            const Reading node(self);
            return nb::make_tuple(ToStr(node->location().file), node->location().line);
          },
          [](const NodeHandle& self, const std::pair<Text, int>& source) {
            const Editing node(self);
            node->SetLocation({node->location().name, source.first.bytes, source.second}, node.at);
          },
          "The file and line that it came from, for diagnostics; (\"\", 0) if it has none.")
      .def_prop_ro(
          "id", [](const NodeHandle& self) { return Reading(self)->id(); },
          "A small number that no other node of the module ever has.")
      .def_prop_ro(
          "is_known", [](const NodeHandle& self) { return Reading(self)->op().is_known; },
          "Whether its operator has a definition at the graph's opset.")
      .def_prop_ro(
          "is_boundary", [](const NodeHandle& self) { return Reading(self)->is_boundary(); },
          "Whether it is the node that stands for its block's end, and uses the block's results.")
      .def_prop_ro(
          "has_effects",
          [](const NodeHandle& self) { return Reading(self)->effects() != Effects::kNone; },
          "Whether it is random, writes, may raise or is unknown; also in its blocks or callee.")
      .def(
          "has_trait",
          [](const NodeHandle& self, nb::handle trait) {
            const auto bits = nb::cast<uint32_t>(AskBridge("trait_bits", trait));
            return HasTrait(*Reading(self), static_cast<Trait>(bits));
          },
          "trait"_a, "Whether it is of a kind such as Trait.ELEMENTWISE, whatever its operator.")
      .def("__str__", [](const NodeHandle& self) { return ToStr(Print(*Reading(self))); })
      .def("__repr__", [](const NodeHandle& self) {
        return Represent("Node", [&] {
          const std::string text = Print(*Reading(self));
          return text.substr(0, text.find('\n'));
        });
      });
}

void BindNodePlace(NodeClass& bound) {
  const auto move = [](void (Node::*how)(Node&, Caller)) {
    return [how](const NodeHandle& self, const NodeHandle& anchor) {
      const Editing node(self);
      Node& place = TargetIn(self.module, anchor);
      RequireRoomIn(place.block(), LevelsIn(*node));
      std::invoke(how, *node, place, node.at);
    };
  };
  bound.def_prop_ro("block", Neighbour<&Node::block>, "The block that it is in.")
      .def_prop_ro("graph", Neighbour<&Node::graph>, "The outermost block around it.")
      .def_prop_ro("next", Neighbour<&Node::next>, "The node after it in its block, or None.")
      .def_prop_ro("previous", Neighbour<&Node::previous>, "The node before it, or None.")
      .def_prop_ro("callee", Neighbour<&Node::callee>, "The function that it calls, or None.")
      .def(
          "is_before",
          [](const NodeHandle& self, const NodeHandle& other) {
            const Reading node(self);
            return node->IsBefore(TargetIn(self.module, other));
          },
          "other"_a, "Whether it comes before another node of its block.")
      .def(
          "can_see",
          [](const NodeHandle& self, const ValueHandle& value) {
            const Reading node(self);
            return node->CanSee(TargetIn(self.module, value));
          },
          "value"_a, "Whether it may read the value: one that is in scope, and defined earlier.")
      .def("move_before", move(&Node::MoveBefore), "anchor"_a,
           "Moves it before a node of any block.")
      .def("move_after", move(&Node::MoveAfter), "anchor"_a, "Moves it after a node of any block.")
      .def(
          "erase",
          [](const NodeHandle& self) {
            const Editing node(self);
            node->Erase(node.at);
          },
          "Erases it with its blocks. Its outputs must be unused by the end of the pass.")
      .def(
          "replace_with",
          [](const NodeHandle& self, nb::handle values) {
            const bool is_one = values.is_none() || nb::isinstance<ValueHandle>(values);
            const nb::tuple all = is_one ? nb::make_tuple(values) : ItemsOf(values);
            const Editing node(self);
            node->ReplaceWith(OperandsIn(self.module, all), node.at);
          },
          "values"_a.none(),
          "Redirects the uses of each output to a value, and erases it. None is for an unused "
          "one.");
}

void BindNodeInputs(NodeClass& bound) {
  bound
      .def_prop_rw(
          "inputs",
          [](const NodeHandle& self) { return WrapAll(self.module, Reading(self)->inputs()); },
          [](const NodeHandle& self, nb::handle values) {
            const nb::tuple all = ItemsOf(values);
            const Editing node(self);
            node->SetInputs(OperandsIn(self.module, all), node.at);
          },
          "Its operands as they are now, with None for an absent one. Set it to replace them all.")
      .def(
          "input",
          [](const NodeHandle& self, int64_t index) {
            const Reading node(self);
            return Wrap(self.module, node->input(FromEnd(index, node->num_inputs())));
          },
          "index"_a = 0, "One operand. Raises IrError if it is absent.")
      .def(
          "set_input",
          [](const NodeHandle& self, int64_t index, nb::handle value) {
            const Editing node(self);
            node->SetInput(node.Position(index, node->num_inputs()), OperandIn(self.module, value));
          },
          "index"_a, "value"_a.none(), "Replaces one operand.")
      .def(
          "insert_input",
          [](const NodeHandle& self, int64_t index, nb::handle value) {
            const Editing node(self);
            node->InsertInput(node.Position(index, node->num_inputs()),
                              OperandIn(self.module, value));
          },
          "index"_a, "value"_a.none(), "Inserts an operand, and shifts the later ones.")
      .def(
          "append_input",
          [](const NodeHandle& self, nb::handle value) {
            const Editing node(self);
            node->AppendInput(OperandIn(self.module, value), node.at);
          },
          "value"_a.none(), "Adds a last operand.")
      .def(
          "erase_input",
          [](const NodeHandle& self, int64_t index) {
            const Editing node(self);
            node->EraseInput(node.Position(index, node->num_inputs()));
          },
          "index"_a, "Removes an operand, and shifts the later ones.");
}

void BindNodeOutputs(NodeClass& bound) {
  bound
      .def_prop_ro(
          "outputs",
          [](const NodeHandle& self) { return WrapAll(self.module, Reading(self)->outputs()); },
          "Its results as they are now.")
      .def(
          "output",
          [](const NodeHandle& self, int64_t index) {
            const Reading node(self);
            return Wrap(self.module, node->output(FromEnd(index, node->num_outputs())));
          },
          "index"_a = 0, "One result.")
      .def_prop_ro(
          "has_uses", [](const NodeHandle& self) { return Reading(self)->has_uses(); },
          "Whether any output is used.")
      .def(
          "insert_output",
          [](const NodeHandle& self, int64_t index, nb::handle type) {
            const Editing node(self);
            return Wrap(self.module, node->InsertOutput(node.Position(index, node->num_outputs()),
                                                        ToType(self.module.context(), type)));
          },
          "index"_a, "type"_a = nb::none(), "Inserts a result, and returns it.")
      .def(
          "append_output",
          [](const NodeHandle& self, nb::handle type) {
            const Editing node(self);
            return Wrap(self.module,
                        node->AppendOutput(ToType(self.module.context(), type), node.at));
          },
          "type"_a = nb::none(), "Adds a last result, and returns it.")
      .def(
          "erase_output",
          [](const NodeHandle& self, int64_t index) {
            const Editing node(self);
            node->EraseOutput(node.Position(index, node->num_outputs()));
          },
          "index"_a, "Removes a result, which must be unused by the end of the pass.")
      .def(
          "infer_types",
          [](const NodeHandle& self) {
            const Editing node(self);
            if (node->is_boundary()) throw IrError("a block's boundary has no types to infer");
            InferTypes(*node, node.at);
          },
          "Renews the types of its outputs and blocks, after its operands or attributes changed.");
}

void BindNodeAttributes(NodeClass& bound) {
  const auto argument = [](auto get) {
    return [get](const NodeHandle& self, const Text& name, nb::handle fallback) {
      const auto found = get(*Reading(self), name.bytes, Caller::current());
      return found.is_given ? nb::cast(found.value) : nb::borrow(fallback);
    };
  };
  bound
      .def_prop_ro(
          "attributes",
          [](const NodeHandle& self) {
            Node* const node = &*Reading(self);
            return MakeMapping(
                self.module,
                {[node] { return node->attributes(); },
                 [node](std::string_view name, Attribute value, Caller at) {
                   node->attributes(at);  // throws for a tombstone
                   node->SetAttribute(
                       name,
                       onnx::AsDeclared(node->name(), node->op().version, name, std::move(value)),
                       at);
                 }});
          },
          "What decides its computation besides its operands, as a mapping that can be edited.")
      .def("get_ints", argument(onnx::GetInts), "name"_a, "default"_a = nb::none(),
           "An argument such as `axes`, be it an attribute or an operand. None if it is dynamic.")
      .def("get_float", argument(onnx::GetFloat), "name"_a, "default"_a = nb::none(),
           "An argument such as `min`, be it an attribute or an operand. None if it is dynamic.");
}

std::vector<Lane> LanesOf(const Node& node) {
  const std::optional<ControlFlow> flow = ControlFlow::Of(node);
  if (!flow) return {};
  if (flow->num_passed() > node.num_inputs()) {
    throw IrError(ToString(node.name()) + " has too few inputs for what it passes to its blocks");
  }
  return flow->lanes();
}

void BindNodeBlocks(NodeClass& bound) {
  bound
      .def_prop_ro(
          "blocks",
          [](const NodeHandle& self) { return WrapAll(self.module, Reading(self)->children()); },
          "The blocks that it owns, such as the branches of an If.")
      .def(
          "append_block",
          [](const NodeHandle& self, const Text& label) {
            const Editing node(self);
            RequireRoomIn(node->block(), 1);
            return Wrap(self.module, node->AppendBlock(label.bytes, node.at));
          },
          "label"_a = "", "Adds an empty block, such as \"then_branch\", and returns it.")
      .def(
          "erase_block",
          [](const NodeHandle& self, int64_t index) {
            const Editing node(self);
            node->EraseBlock(node.Position(index, node->num_blocks()));
          },
          "index"_a, "Erases a block with all that is in it.")
      .def_prop_ro(
          "lanes",
          [](const NodeHandle& self) {
            const std::vector<Lane> lanes = LanesOf(*Reading(self));
            nb::list all;
            for (const Lane& lane : lanes) {
              all.append(AskBridge("lane_of", static_cast<int>(lane.kind), lane.input,
                                   lane.argument, lane.result, lane.output));
            }
            return nb::tuple(all);
          },
          "How values flow through its blocks: the carried ones, then passed, then yielded.")
      .def(
          "erase_lane",
          [](const NodeHandle& self, int64_t index) {
            const Editing node(self);
            const std::vector<Lane> lanes = LanesOf(*node);
            const size_t place = node.Position(index, lanes.size()).Below(lanes.size(), "lane");
            EraseLane(*node, lanes[place], node.at);
          },
          "index"_a, "Erases the slots of one of `lanes` from it and from all its blocks.")
      .def(
          "splice_block",
          [](const NodeHandle& self, int64_t index, nb::handle arguments) {
            const nb::tuple given = ItemsOf(arguments);
            const Editing node(self);
            return WrapAll(self.module, SpliceBlock(*node, node.Position(index, node->num_blocks()),
                                                    OperandsIn(self.module, given), node.at));
          },
          "index"_a, "arguments"_a = nb::tuple(),
          "Moves a block's nodes to just before it, and returns the block's results.");
}

}  // namespace

void BindNode(nb::module_& module) {
  NodeClass bound(module, "Node", "One operation. A Builder makes one.", Owned<NodeHandle>(),
                  nb::is_final());
  BindMembership(bound);
  BindAnnotations(bound);
  BindNodeIdentity(bound);
  BindNodePlace(bound);
  BindNodeInputs(bound);
  BindNodeOutputs(bound);
  BindNodeAttributes(bound);
  BindNodeBlocks(bound);
}

}  // namespace tenon::python
