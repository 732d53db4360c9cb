#include <absl/strings/str_cat.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/src/attributes.h"
#include "python/src/retyping.h"
#include "tenon/shape/inference.h"
#include "tenon/support/wording.h"

namespace tenon::python {
namespace {

using namespace nb::literals;
using BlockClass = nb::class_<BlockHandle>;
using GraphClass = nb::class_<GraphHandle, BlockHandle>;

// The nodes that are still to come, last first.
using Remaining = std::vector<Node*>;
struct WalkHandle : Handle<Remaining> {
  WalkHandle(ModuleHandle& home, Remaining all) : Handle(home, &nodes), nodes(std::move(all)) {}
  Remaining nodes;
};

nb::object StartWalk(ModuleHandle& module, std::vector<Node*> nodes) {
  std::ranges::reverse(nodes);
  return MakeObject<WalkHandle>(module, std::move(nodes));
}

nb::object NextOfWalk(const WalkHandle& self) {
  const Reading rest(self);
  while (!rest->empty()) {
    const Node* node = rest->back();
    rest->pop_back();
    if (!node->is_erased()) return Wrap(self.module, node);
  }
  throw nb::stop_iteration();
}

nb::object WalkBlock(const BlockHandle& self, const nb::args& ops) {
  std::vector<Text> texts;
  if (!nb::try_cast(ops, texts)) throw nb::type_error("walk takes operators' names, as strings");
  std::vector<OpName> names(texts.size());
  std::ranges::transform(texts, names.begin(), ToOpName);
  const Reading block(self);
  std::vector<Node*> nodes;
  for (Node& node : block->Walk()) {
    if (names.empty() || std::ranges::count(names, node.name()) > 0) nodes.push_back(&node);
  }
  return StartWalk(self.module, std::move(nodes));
}

std::vector<Node*> OwnNodes(const BlockHandle& self) { return Reading(self)->nodes().ToVector(); }

void BindBlockNodes(BlockClass& bound) {
  bound
      .def("walk", WalkBlock, "ops"_a,
           "Visits the nodes at every depth, or those of some operators. The loop may edit "
           "anything: erased nodes are skipped, and new ones are not visited.")
      .def("__iter__",
           [](const BlockHandle& self) { return StartWalk(self.module, OwnNodes(self)); })
      .def("__reversed__",
           [](const BlockHandle& self) {
             return MakeObject<WalkHandle>(self.module, OwnNodes(self));
           })
      .def("__len__", [](const BlockHandle& self) { return OwnNodes(self).size(); })
      .def("__bool__", [](const BlockHandle& /*self*/) { return true; })
      .def_prop_ro(
          "nodes", [](const BlockHandle& self) { return WrapAll(self.module, OwnNodes(self)); },
          "Its own nodes as they are now. Iterating over the block gives the same.")
      .def_prop_ro(
          "boundary",
          [](const BlockHandle& self) { return Wrap(self.module, Reading(self)->boundary()); },
          "The node that uses its results, and stands for its end.")
      .def_prop_ro(
          "owner",
          [](const BlockHandle& self) { return Wrap(self.module, Reading(self)->owner()); },
          "The node that it belongs to; None for a Graph.")
      .def_prop_ro(
          "graph",
          [](const BlockHandle& self) { return Wrap(self.module, Reading(self)->graph()); },
          "The outermost block around it.")
      .def_prop_ro(
          "label", [](const BlockHandle& self) { return ToStr(Reading(self)->label()); },
          "What it is for, such as \"then_branch\".")
      .def("__repr__", [](const BlockHandle& self) {
        return Represent(nb::isinstance<GraphHandle>(nb::find(self)) ? "Graph" : "Block", [&] {
          const Reading block(self);
          const std::string name = block->owner() != nullptr  ? std::string(block->label())
                                   : block->graph().is_main() ? "main"
                                                              : ToString(block->graph().name());
          return absl::StrCat(name, name.empty() ? "" : " ", "of ",
                              Plural(OwnNodes(self).size(), "node"));
        });
      });
}

nb::tuple ArgumentsOf(const BlockHandle& self) {
  return WrapAll(self.module, Reading(self)->arguments());
}

nb::tuple ResultsOf(const BlockHandle& self) {
  return WrapAll(self.module, Reading(self)->results());
}

void BindBlockEnds(BlockClass& bound) {
  bound.def_prop_ro("arguments", ArgumentsOf, "The values that it is given.")
      .def_prop_ro("results", ResultsOf, "The values that it returns.")
      .def(
          "insert_argument",
          [](const BlockHandle& self, int64_t index, nb::handle type) {
            const Editing block(self);
            return Wrap(self.module,
                        block->InsertArgument(block.Position(index, block->num_arguments()),
                                              ToType(self.module.context(), type)));
          },
          "index"_a, "type"_a = nb::none(), "Inserts an argument, and returns it.")
      .def(
          "append_argument",
          [](const BlockHandle& self, nb::handle type) {
            const Editing block(self);
            return Wrap(self.module,
                        block->AppendArgument(ToType(self.module.context(), type), block.at));
          },
          "type"_a = nb::none(), "Adds a last argument, and returns it.")
      .def(
          "erase_argument",
          [](const BlockHandle& self, int64_t index) {
            const Editing block(self);
            block->EraseArgument(block.Position(index, block->num_arguments()));
          },
          "index"_a, "Removes an argument, which must be unused by the end of the pass.")
      .def(
          "set_result",
          [](const BlockHandle& self, int64_t index, const ValueHandle& value) {
            const Editing block(self);
            block->SetResult(block.Position(index, block->num_results()),
                             TargetIn(self.module, value));
          },
          "index"_a, "value"_a, "Replaces one result.")
      .def(
          "insert_result",
          [](const BlockHandle& self, int64_t index, const ValueHandle& value) {
            const Editing block(self);
            block->InsertResult(block.Position(index, block->num_results()),
                                TargetIn(self.module, value));
          },
          "index"_a, "value"_a, "Inserts a result, and shifts the later ones.")
      .def(
          "append_result",
          [](const BlockHandle& self, const ValueHandle& value) {
            const Editing block(self);
            block->AppendResult(TargetIn(self.module, value), block.at);
          },
          "value"_a, "Adds a last result.")
      .def(
          "erase_result",
          [](const BlockHandle& self, int64_t index) {
            const Editing block(self);
            block->EraseResult(block.Position(index, block->num_results()));
          },
          "index"_a, "Removes a result, and shifts the later ones.");
}

using GetPorts = std::span<const Port> (Graph::*)() const;

auto PortsGetter(GetPorts get) {
  return [get](const GraphHandle& self) {
    std::vector<Port> ports;
    {
      const Reading block(self);
      std::ranges::copy(std::invoke(get, block->graph()), std::back_inserter(ports));
    }
    nb::list all;
    for (const Port& port : ports) {
      all.append(AskBridge("Port", ToStr(port.name), ToPython(port.type),
                           ToPython(self.module.workspace, port.default_value)));
    }
    return nb::tuple(all);
  };
}

template <class Set>
auto PortSetter(GetPorts get, Set set) {
  return [get, set](const GraphHandle& self, int64_t index, nb::handle given) {
    const nb::tuple fields = ItemsOf(given);
    Text name;
    if (fields.size() != 3 || !nb::try_cast(fields[0], name))
      throw nb::type_error("expected a Port");
    const Editing block(self);
    const std::span<const Port> ports = std::invoke(get, block->graph());
    const Index place = block.Position(index, ports.size());
    std::invoke(set, block->graph(), place,
                Port{name.bytes, ToType(self.module.context(), fields[1]),
                     ToOptionalAttribute(self.module.workspace, fields[2]),
                     ports[place.Below(ports.size(), "port")].annotations});
  };
}

void BindGraphPorts(GraphClass& bound) {
  bound.def_prop_ro("inputs", ArgumentsOf, "Its arguments.")
      .def_prop_ro("outputs", ResultsOf, "Its results.")
      .def_prop_ro("input_ports", PortsGetter(&Graph::input_ports),
                   "The name, declared type and default of each input.")
      .def_prop_ro("output_ports", PortsGetter(&Graph::output_ports),
                   "The name and declared type of each output, whatever value fills it.")
      .def("set_input_port", PortSetter(&Graph::input_ports, RedeclareInput), "index"_a, "port"_a,
           "Renames or redeclares an input. A new type renews those of the model's values.")
      .def("set_output_port", PortSetter(&Graph::output_ports, &Graph::SetOutputPort), "index"_a,
           "port"_a, "Renames or redeclares an output.")
      .def(
          "add_input",
          [](const GraphHandle& self, const Text& name, nb::handle type) {
            const Editing block(self);
            return Wrap(
                self.module,
                block->graph().AddInput(name.bytes, ToType(self.module.context(), type), block.at));
          },
          "name"_a, "type"_a.none(), "Adds an input of a type such as \"f32[batch,3]\".")
      .def(
          "add_output",
          [](const GraphHandle& self, const Text& name, const ValueHandle& value) {
            const Editing block(self);
            block->graph().AddOutput(name.bytes, TargetIn(self.module, value), block.at);
          },
          "name"_a, "value"_a, "Adds an output.");
}

nb::object FindValue(const GraphHandle& self, const Text& name) {
  const Reading block(self);
  const Graph& graph = block->graph();
  if (name.bytes.empty()) return nb::none();
  for (size_t i = 0; i < graph.num_arguments(); ++i) {
    if (graph.input_ports()[i].name == name.bytes) return Wrap(self.module, graph.argument(i));
  }
  for (size_t i = 0; i < graph.num_results(); ++i) {
    if (graph.output_ports()[i].name == name.bytes) return Wrap(self.module, graph.results()[i]);
  }
  for (const Node& node : graph.Walk()) {
    for (const Value& output : node.outputs()) {
      if (output.name() == name.bytes) return Wrap(self.module, output);
    }
  }
  return nb::none();
}

void BindGraphItself(GraphClass& bound) {
  bound
      .def_prop_ro(
          "name",
          [](const GraphHandle& self) { return ToStr(ToString(Reading(self)->graph().name())); },
          "A function's name, which is the operator that calls it. Empty for the main graph.")
      .def_prop_ro(
          "is_main", [](const GraphHandle& self) { return Reading(self)->graph().is_main(); },
          "False for a function.")
      .def("find_value", FindValue, "name"_a,
           "The input, the output or else the first value of that name, or None. It searches.")
      .def_prop_ro(
          "opsets",
          [](const GraphHandle& self) {
            const Reading block(self);
            const nb::dict all;
            for (const Opset& opset : block->graph().opsets()) {
              all[ToStr(opset.domain)] = opset.version;
            }
            return nb::steal(PyDictProxy_New(all.ptr()));
          },
          "The version of each domain that it imports. The default domain is \"\".")
      .def(
          "set_opset",
          [](const GraphHandle& self, const Text& domain, int64_t version) {
            const Editing block(self);
            if (version < 0) throw IrError("an opset cannot be negative");
            block->graph().SetOpset(domain.bytes, version, block.at);
          },
          "domain"_a, "version"_a,
          "Imports a domain for nodes made from now on; 0 removes it. It converts nothing.")
      .def_prop_rw(
          "parameters",
          [](const GraphHandle& self) {
            const Attribute all = Attribute::Record(Reading(self)->graph().parameters());
            return ToPython(self.module.workspace, all);
          },
          [](const GraphHandle& self, const nb::dict& parameters) {
            const Editing block(self);
            const Attribute record = ToAttribute(self.module.workspace, parameters);
            std::vector<NamedAttribute> all(record.AsRecord().begin(), record.AsRecord().end());
            for (NamedAttribute& each : all) {
              if (each.value.kind() == AttributeKind::kNone) each.value = {};
            }
            block->graph().SetParameters(all, block.at);
          },
          "A copy of the attributes that a function takes, each with its default or None.")
      .def(
          "infer_types",
          [](const GraphHandle& self) {
            const Editing block(self);
            InferTypes(block->graph(), block.at);
          },
          "Renews all types from those of the inputs.");
}

}  // namespace

void BindBlocks(nb::module_& module) {
  nb::class_<WalkHandle>(module, "Walk", Owned<WalkHandle>())
      .def("__iter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__next__", NextOfWalk);
  BlockClass block(module, "Block", "A list of nodes, with arguments and results.",
                   Owned<BlockHandle>());
  BindMembership(block);
  BindAnnotations(block);
  BindBlockNodes(block);
  BindBlockEnds(block);
  GraphClass graph(
      module, "Graph",
      "An outermost block, with named inputs and outputs: the main one, or a function.",
      Owned<GraphHandle>(), nb::is_final());
  BindGraphPorts(graph);
  BindGraphItself(graph);
}

}  // namespace tenon::python
