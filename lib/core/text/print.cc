#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <string>
#include <vector>

#include "lib/core/ir/attribute_text.h"
#include "lib/core/ir/spelling.h"
#include "lib/core/support/access.h"
#include "lib/core/support/strings.h"
#include "tenon/text/text.h"

namespace tenon {
namespace text {
namespace {

// What a diagnostic shows of a node.
constexpr size_t kMaxBriefValues = 24;
constexpr size_t kMaxBriefNodes = 4;
constexpr size_t kMaxBriefBlocks = 4;
constexpr int kMaxBriefDepth = 1;

void AppendUnreserved(std::string& out, std::string_view name) {
  out += IsWord(name) && !IsReserved(name) ? std::string(name) : Quote(name);
}

void AppendOpName(std::string& out, const OpName& name) {
  if (!name.domain().empty()) {
    AppendUnreserved(out, name.domain());
    out += "::";
  }
  AppendUnreserved(out, name.name());
  if (!name.overload().empty()) {
    out += ':';
    AppendUnreserved(out, name.overload());
  }
}

// An output that `_` says all about.
bool IsPlainlyAbsent(const Value& value) {
  return value.is_absent() && value.name().empty() && !value.has_uses() &&
         value.declared_type().is_unknown() && value.annotations().empty();
}

// Gives the values of a graph distinct spellings that depend on their order alone, never on ids:
// unnamed ones count up from %0, and a repeated name gets #1, #2.
class ValueLabels {
 public:
  explicit ValueLabels(const Module& module) : labels_(module.value_id_limit()) {}

  void Assign(const Graph& graph) {
    ++graph_;
    unnamed_ = 0;
    repeats_.clear();
    AssignIn(graph);
  }

  void Append(std::string& out, const Value& value) const {
    const bool is_here = value.id() < labels_.size() && labels_[value.id()].graph == graph_;
    const std::string_view name = value.name();
    out += '%';
    if (!name.empty()) AppendValueName(out, name, true);
    if (!is_here) {
      out += value.is_erased() ? "#erased" : "#foreign";
    } else if (const uint32_t number = labels_[value.id()].number; name.empty() || number > 0) {
      if (!name.empty()) out += '#';
      AppendInt(out, number);
    }
  }

 private:
  struct Label {
    uint32_t graph = 0;
    uint32_t number = 0;
  };

  void AssignTo(const Value& value) {
    const std::string_view name = value.name();
    labels_[value.id()] = {graph_, name.empty() ? unnamed_++ : repeats_[name]++};
  }

  void AssignIn(const Block& block) {
    for (const Value& argument : block.arguments()) AssignTo(argument);
    for (const Node* node = block.first(); node != nullptr; node = node->next()) {
      for (const Value& output : node->outputs()) {
        if (!IsPlainlyAbsent(output)) AssignTo(output);
      }
      for (const Block& child : node->children()) AssignIn(child);
    }
  }

  std::vector<Label> labels_;
  absl::flat_hash_map<std::string_view, uint32_t> repeats_;
  uint32_t graph_ = 0;
  uint32_t unnamed_ = 0;
};

class Printer {
 public:
  // For a whole module.
  Printer(std::string& out, const PrintOptions& options, ValueLabels& labels)
      : out_(out),
        options_(options),
        labels_(&labels),
        attributes_(out, options.elide_tensors ? Detail::kElideTensors : Detail::kAll) {}
  // For a diagnostic.
  explicit Printer(std::string& out)
      : out_(out),
        options_{.locations = false, .annotations = false},
        attributes_(out, Detail::kBrief) {}

  void PrintModule(const Module& module) {
    absl::StrAppend(&out_, "tir ", kVersion, "\n");
    if (options_.annotations && !module.annotations().empty()) {
      out_ += "module";
      PrintAnnotations(module.annotations());
      out_ += '\n';
    }
    for (const Graph* graph : module.graphs()) {
      labels_->Assign(*graph);
      op_names_.clear();
      graph_ = graph;
      if (!graph->is_main()) out_ += '\n';
      PrintGraphHeader(*graph);
      PrintBody(*graph, 0);
      out_ += '\n';
    }
  }

  void PrintNode(const Node& node, int depth) {
    PrintList(node.num_outputs(), [&](size_t i) {
      if (IsPlainlyAbsent(node.output(i))) return void(out_ += '_');
      PrintDefinition(node.output(i), options_.types);
    });
    if (node.num_outputs() > 0) out_ += " = ";
    PrintOperator(node.op());
    out_ += '(';
    PrintList(node.num_inputs(), [&](size_t i) { PrintUse(node.input_slot(i)); });
    out_ += ')';
    if (const Attributes attributes = node.attributes(); !attributes.empty()) {
      out_ += ' ';
      attributes_.PrintFields(attributes);
    }
    PrintAnnotations(node.annotations());
    if (options_.locations) PrintLocation(node.location());
    for (size_t i = 0, count = node.num_blocks(); i < count; ++i) {
      if (is_brief() && (depth >= kMaxBriefDepth || i == kMaxBriefBlocks)) {
        return void(out_ += " ...");
      }
      out_ += ' ';
      PrintBlockHeader(node.child(i));
      PrintBody(node.child(i), depth);
    }
  }

  void PrintBoundary(const Block& block) {
    if (block.owner() == nullptr) {
      PrintGraphHeader(block.graph());
    } else {
      PrintBlockHeader(block);
    }
    out_ += block.first() != nullptr ? " {\n  ...\n" : " {\n";
    PrintEnd(block, 0);
  }

 private:
  bool is_brief() const { return labels_ == nullptr; }
  void Indent(int depth) { out_.append(2 * static_cast<size_t>(depth), ' '); }

  template <class PrintItem>
  void PrintList(size_t count, const PrintItem& print_item, std::string_view separator = ", ") {
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_ += separator;
      if (is_brief() && i == kMaxBriefValues) {
        return absl::StrAppend(&out_, "... ", count - i, " more");
      }
      print_item(i);
    }
  }

  void PrintType(Type type) {
    std::string& spelling = types_[&detail::Access::storage(type)];
    if (spelling.empty()) spelling = ToString(type);
    out_ += spelling;
  }

  void PrintOperator(const Operator& op) {
    std::string& spelling = op_names_[&op];
    if (spelling.empty()) {
      AppendOpName(spelling, op.name);
      if (graph_ != nullptr && op.version != graph_->opset(op.name.domain())) {
        absl::StrAppend(&spelling, "<", op.version, ">");
      }
    }
    out_ += spelling;
  }

  void PrintUse(const Value* value) {
    if (value == nullptr) {
      out_ += '_';
    } else if (is_brief()) {
      out_ += ToString(*value);
    } else {
      labels_->Append(out_, *value);
    }
  }

  void PrintDefinition(const Value& value, bool with_type) {
    PrintUse(&value);
    const Type type = with_type || value.is_absent() ? value.type() : Type();
    if (!type.is_unknown()) {
      out_ += ": ";
      PrintType(type);
    }
    const Type declared = value.declared_type();
    if (!declared.is_unknown() && !(is_brief() && declared == type)) {
      out_ += " declared";
      if (declared != type) {
        out_ += ' ';
        PrintType(declared);
      }
    }
    PrintAnnotations(value.annotations());
  }

  void PrintAnnotations(Attributes annotations) {
    if (!options_.annotations || annotations.empty()) return;
    out_ += " @";
    attributes_.PrintFields(annotations);
  }

  void PrintLocation(const Location& location) {
    const bool has_line = !location.file.empty() || location.line != 0 || location.column != 0;
    if (location.name.empty() && !has_line) return;
    out_ += " loc(";
    if (!location.name.empty()) absl::StrAppend(&out_, Quote(location.name), has_line ? ", " : "");
    if (has_line) absl::StrAppend(&out_, Quote(location.file), ":", location.line);
    if (location.column != 0) absl::StrAppend(&out_, ":", location.column);
    out_ += ')';
  }

  // What the port says beyond the value in it.
  void PrintPort(const Port& port, const Value* value, bool is_input) {
    const bool states_type = port.type != (is_input ? value->type() : Type());
    if (port.name != (value != nullptr ? value->name() : "") || (is_input && states_type)) {
      absl::StrAppend(&out_, " as ", Quote(port.name));
    }
    if (states_type) {
      out_ += ": ";
      PrintType(port.type);
    }
    if (!port.default_value.is_null()) {
      out_ += " = ";
      attributes_.Print(port.default_value);
    }
    if (options_.annotations && !port.annotations.is_null()) {
      out_ += " with ";
      attributes_.Print(port.annotations);
    }
  }

  void PrintGraphHeader(const Graph& graph) {
    out_ += graph.is_main() ? "graph" : "function ";
    if (!graph.is_main()) AppendOpName(out_, graph.name());
    const std::span<const Opset> opsets = graph.opsets();
    if (graph.is_main() ? !opsets.empty()
                        : !std::ranges::equal(opsets, graph.module().main().opsets())) {
      out_ += " opsets {";
      PrintList(opsets.size(), [&](size_t i) {
        absl::StrAppend(&out_, Quote(opsets[i].domain), " = ", opsets[i].version);
      });
      out_ += '}';
    }
    if (!graph.parameters().empty()) {
      out_ += " parameters ";
      attributes_.PrintFields(graph.parameters());
    }
    constexpr size_t kMaxInputsOnOneLine = 8;
    const bool one_a_line = graph.num_arguments() > kMaxInputsOnOneLine;
    out_ += one_a_line ? " (\n    " : " (";
    const auto print_input = [&](size_t i) {
      PrintDefinition(graph.argument(i), true);
      if (i < graph.input_ports().size())
        PrintPort(graph.input_ports()[i], &graph.argument(i), true);
    };
    PrintList(graph.num_arguments(), print_input, one_a_line ? ",\n    " : ", ");
    out_ += ')';
    PrintAnnotations(graph.annotations());
  }

  void PrintBlockHeader(const Block& block) {
    if (!block.label().empty()) {
      AppendUnreserved(out_, block.label());
      out_ += ' ';
    }
    out_ += '(';
    PrintList(block.num_arguments(),
              [&](size_t i) { PrintDefinition(block.argument(i), options_.types); });
    out_ += ')';
    PrintAnnotations(block.annotations());
  }

  void PrintBody(const Block& block, int depth) {
    out_ += " {\n";
    size_t printed = 0;
    for (const Node* node = block.first(); node != nullptr; node = node->next()) {
      Indent(depth + 1);
      if (is_brief() && printed++ == kMaxBriefNodes) {
        out_ += "...\n";
        break;
      }
      PrintNode(*node, depth + 1);
      out_ += '\n';
    }
    PrintEnd(block, depth);
  }

  void PrintEnd(const Block& block, int depth) {
    const bool is_graph = block.owner() == nullptr;
    const std::span<const Port> ports =
        is_graph ? block.graph().output_ports() : std::span<const Port>();
    Indent(depth + 1);
    out_ += is_graph ? "return" : "yield";
    if (block.num_results() > 0) out_ += ' ';
    PrintList(block.num_results(), [&](size_t i) {
      const Value* value = block.boundary().input_slot(i);
      PrintUse(value);
      if (i < ports.size()) PrintPort(ports[i], value, false);
    });
    out_ += '\n';
    Indent(depth);
    out_ += '}';
  }

  std::string& out_;
  PrintOptions options_;
  ValueLabels* labels_ = nullptr;
  AttributePrinter attributes_;
  const Graph* graph_ = nullptr;
  absl::flat_hash_map<const detail::TypeStorage*, std::string> types_;
  absl::flat_hash_map<const Operator*, std::string> op_names_;
};

}  // namespace
}  // namespace text

std::string Print(const Module& module, const PrintOptions& options) {
  constexpr size_t kTypicalLine = 48;
  std::string out;
  out.reserve(module.node_id_limit() * kTypicalLine);
  text::ValueLabels labels(module);
  text::Printer(out, options, labels).PrintModule(module);
  return out;
}

std::string Print(const Node& node) {
  std::string out;
  if (node.is_erased()) {
    out =
        node.is_boundary() ? "an erased block" : absl::StrCat("an erased ", ToString(node.name()));
  } else if (node.is_boundary()) {
    text::Printer(out).PrintBoundary(node.block());
  } else {
    text::Printer(out).PrintNode(node, 0);
  }
  return out;
}

}  // namespace tenon
