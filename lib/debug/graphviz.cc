#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "lib/core/support/strings.h"
#include "tenon/debug/report.h"
#include "tenon/text/text.h"

namespace tenon::debug {
namespace {

// Graphviz reads backslashes and HTML entities even between quotes.
std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
}

class GraphvizWriter {
 public:
  std::string Write(const Module& module) && {
    out_ =
        "digraph model {\n  node [shape=box, style=rounded, fontname=Helvetica, fontsize=11];\n"
        "  edge [fontname=Helvetica, fontsize=9];\n  graph [fontname=Helvetica];\n";
    WriteBlock(module.main());
    for (const Graph* function : module.functions()) {
      WriteCluster(*function, ToString(function->name()));
    }
    return absl::StrCat(out_, edges_, "}\n");
  }

 private:
  static std::string Source(const Value& value) {
    return value.producer() != nullptr ? absl::StrCat("n", value.producer()->id())
                                       : absl::StrCat("v", value.id());
  }

  // Edges come last: one inside a cluster would pull its outer end in.
  void AddEdge(const Value* value, std::string_view to) {
    if (value == nullptr || value->is_erased()) return;
    absl::StrAppend(&edges_, "  ", Source(*value), " -> ", to, " [label=\" ",
                    Escape(ToString(value->type())), "\"];\n");
  }

  void WriteCluster(const Block& block, std::string_view label) {
    absl::StrAppend(&out_, "  subgraph cluster_", block.boundary().id(), " {\n  label=\"",
                    Escape(label), "\"; color=gray;\n");
    WriteBlock(block);
    out_ += "  }\n";
  }

  void WriteNode(const Node& node) {
    const std::string id = absl::StrCat("n", node.id());
    const bool is_constant = node.def().role == Role::kConstant && node.num_outputs() == 1;
    const std::string name(is_constant ? node.output().name() : node.location().name);
    absl::StrAppend(&out_, "  ", id, " [label=\"", Escape(ToString(node.name())),
                    name.empty() ? "" : "\\n", Escape(name), "\"",
                    is_constant ? ", color=gray, fontcolor=gray40" : "", "];\n");
    for (const Value* input : node.inputs()) AddEdge(input, id);
    for (const Block& block : node.children()) WriteCluster(block, block.label());
  }

  void WriteBlock(const Block& block) {
    const Node* owner = block.owner();
    for (const Value& argument : block.arguments()) {
      absl::StrAppend(&out_, "  ", Source(argument), " [shape=ellipse, label=\"",
                      Escape(owner != nullptr ? ToString(argument)
                                              : block.graph().input_ports()[argument.index()].name),
                      "\"];\n");
    }
    for (const Node& node : block.nodes()) WriteNode(node);
    for (size_t i = 0; i < block.num_results(); ++i) {
      const std::string id = owner != nullptr ? absl::StrCat("n", owner->id())
                                              : absl::StrCat("r", block.boundary().id(), "_", i);
      if (owner == nullptr) {
        absl::StrAppend(&out_, "  ", id, " [shape=ellipse, peripheries=2, label=\"",
                        Escape(block.graph().output_ports()[i].name), "\"];\n");
      }
      AddEdge(block.boundary().input_slot(i), id);
    }
  }

  std::string out_;
  std::string edges_;
};

}  // namespace

std::string ToGraphviz(const Module& module) { return GraphvizWriter().Write(module); }

}  // namespace tenon::debug
