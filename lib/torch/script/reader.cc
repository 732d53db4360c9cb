#include "tenon/torch/reader.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "lib/core/support/limits.h"
#include "lib/core/support/strings.h"
#include "lib/torch/aliases.h"
#include "lib/torch/script/scanner.h"
#include "tenon/torch/dialect.h"

namespace tenon::torch {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

size_t LineStart(std::string_view text, size_t position) {
  return position == 0 ? 0 : text.rfind('\n', position - 1) + 1;
}

// The next "graph(%" or "graph():" that is not the body of a "with prim::Fusion_0 = ".
size_t FindGraph(std::string_view text, size_t from) {
  for (size_t at = text.find("graph(", from); at != kNowhere; at = text.find("graph(", at + 1)) {
    if (at > 0 && (absl::ascii_isalnum(text[at - 1]) || text[at - 1] == '_')) continue;
    ScriptScanner after(text.substr(at + 6));
    after.SkipLines();
    const bool has_input = after.Consume("%") && !after.Word(".").empty() && after.Consume(":");
    if (!has_input && !after.Consume("):") && !after.Consume(") {")) continue;
    const size_t start = LineStart(text, at);
    const std::string_view before = text.substr(start, at - start);
    if (before.find("with ") == kNowhere || !before.ends_with(" = ")) return at;
  }
  return kNowhere;
}

// A logger may put "[DUMP peephole.cpp:31] " or the time before every line. Overwrites that with
// spaces, so that columns stay as they are.
void BlankLinePrefixes(std::string& text, size_t graph) {
  const size_t start = LineStart(text, graph);
  const std::string prefix(absl::StripTrailingAsciiWhitespace(text.substr(start, graph - start)));
  const auto alike = [](char a, char b) {
    return a == b || (absl::ascii_isdigit(a) && absl::ascii_isdigit(b));
  };
  for (size_t end = text.find('\n', graph); end != kNowhere; end = text.find('\n', end + 1)) {
    if (std::ranges::equal(prefix, std::string_view(text).substr(end + 1, prefix.size()), alike)) {
      text.replace(end + 1, prefix.size(), prefix.size(), ' ');
    }
  }
}

// "__module.a/__module.a.b" and "Net::/Block::a/Linear::b" are both the module "a.b".
std::string ModulePath(std::string_view scope) {
  std::string path;
  for (std::string_view part : absl::StrSplit(scope, '/')) {
    if (absl::ConsumePrefix(&part, "__module.")) {
      path = part;
      continue;
    }
    const size_t colons = part.find("::");
    const size_t bracket = part.find('[');
    std::string_view name;
    if (colons != kNowhere) name = part.substr(colons + 2);
    if (bracket != kNowhere) name = absl::StripSuffix(part.substr(bracket + 1), "]");
    if (!name.empty()) absl::StrAppend(&path, path.empty() ? "" : ".", name);
  }
  return path;
}

// Takes ":31" off the end.
std::optional<int> ConsumeLastNumber(std::string_view& text) {
  const size_t colon = text.rfind(':');
  int number = 0;
  if (colon == kNowhere || !absl::SimpleAtoi(text.substr(colon + 1), &number)) return std::nullopt;
  text = text.substr(0, colon);
  return number;
}

// TorchScript calls the parameter `x` "x.1".
std::string_view WithoutVersion(std::string_view name) {
  const size_t dot = name.rfind('.');
  int version = 0;
  const bool has_version =
      dot != kNowhere && dot > 0 && absl::SimpleAtoi(name.substr(dot + 1), &version);
  return has_version ? name.substr(0, dot) : name;
}

class GraphReader {
 public:
  GraphReader(Module& module, std::string_view text, size_t start, std::string_view file_name)
      : module_(module), in_(text.substr(start)), file_name_(file_name), lines_(text) {}

  // Returns the text after the graph.
  std::string_view Read() {
    Graph& graph = module_.main();
    in_.Expect("graph");
    const std::vector<Definition> inputs = ReadArguments();
    absl::flat_hash_map<std::string_view, int> namesakes;
    for (const Definition& input : inputs) ++namesakes[WithoutVersion(input.name)];
    for (const Definition& input : inputs) {
      const std::string_view plain = WithoutVersion(input.name);
      Define(input, graph.AddInput(namesakes[plain] == 1 ? plain : input.name, input.type));
    }
    ReadNodes(graph, 0);
    in_.Expect("return");
    for (Value* result : ReadOperands()) {
      graph.AddOutput(absl::StrCat("output.", graph.num_results()), *result);
    }
    if (graph.num_results() == 1) graph.SetOutputPort(0, {.name = "output"});
    return in_.rest();
  }

 private:
  struct Definition {
    std::string_view name;
    Type type;
    std::optional<bool> is_contiguous;
  };
  struct Defined {
    Value* value;
    std::optional<bool> is_contiguous;
  };
  using RawAttributes = std::vector<std::pair<std::string_view, std::string_view>>;

  std::string_view ReadName() {
    if (!in_.Consume("%")) in_.Expected("a value such as %x");
    const std::string_view text = in_.rest();
    size_t end = text.find_first_of(" \t\n,():");
    // The exporter makes names such as %onnx::Conv_12.
    while (end != kNowhere && text.substr(end).starts_with("::")) {
      end = text.find_first_of(" \t\n,():", end + 2);
    }
    if (end == 0) in_.Expected("a name after '%'");
    return in_.Take(end);
  }

  Definition ReadDefinition() {
    Definition definition{.name = ReadName()};
    in_.Expect(":");
    definition.type = ScanType(in_, module_.context(), &definition.is_contiguous);
    return definition;
  }

  void Define(const Definition& definition, Value& value) {
    if (!values_.try_emplace(definition.name, &value, definition.is_contiguous).second) {
      throw SyntaxError(absl::StrCat("%", Printable(definition.name), " is defined twice"),
                        definition.name);
    }
    value.SetName(definition.name);
    if (value.type().kind() != TypeKind::kNone) value.SetDeclaredType(definition.type);
  }

  // "(%a : int, %b : int):". PyTorch 1.0 has no commas between lines, and braces around bodies.
  std::vector<Definition> ReadArguments() {
    std::vector<Definition> arguments;
    in_.Expect("(");
    for (in_.SkipLines(); !in_.Consume(")"); in_.SkipLines()) {
      arguments.push_back(ReadDefinition());
      in_.Consume(",");
    }
    if (!in_.Consume("{")) in_.Expect(":");
    return arguments;
  }

  std::vector<Value*> ReadOperands() {
    std::vector<Value*> operands;
    in_.Expect("(");
    while (!in_.Consume(")")) {
      if (!operands.empty() && !in_.Consume(",")) in_.Expected("',' or ')'");
      in_.SkipLines();
      const std::string_view name = ReadName();
      const auto found = values_.find(name);
      if (found == values_.end()) {
        throw SyntaxError(absl::StrCat("%", Printable(name), " is not defined before this use"),
                          name);
      }
      operands.push_back(found->second.value);
    }
    return operands;
  }

  RawAttributes ReadAttributes() {
    RawAttributes attributes;
    if (!in_.Consume("[")) return attributes;
    while (!in_.Consume("]")) {
      if (!attributes.empty() && !in_.Consume(",")) in_.Expected("',' or ']'");
      const std::string_view name = in_.Word();
      if (name.empty()) in_.Expected("an attribute's name");
      in_.Expect("=");
      attributes.emplace_back(name, in_.Balanced(",]"));
    }
    return attributes;
  }

  // A Python operator's own arguments are printed with str(), so only the operands after them
  // tell where they end.
  std::string_view ReadPythonArguments() {
    const std::string_view line = in_.rest().substr(0, in_.rest().find('\n'));
    size_t end = line.rfind(")(%");
    if (end == kNowhere) end = line.rfind(")()");
    if (!line.starts_with('(') || end == kNowhere) in_.Expected("(arguments)(operands)");
    return in_.Take(end + 1);
  }

  // ", scope: __module.fc # model.py:31:8". Without the comment, a node is located in this file.
  void ReadLocation(Builder& builder) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is a position.
    const int line_here = lines_.Locate(in_.rest().data()).line;
    std::string path;
    if (in_.Consume(",")) {
      in_.Expect("scope:");
      path = ModulePath(absl::StripAsciiWhitespace(in_.Take(in_.rest().find_first_of("#\n"))));
    }
    Location location{.name = path, .file = file_name_, .line = line_here};
    if (in_.Consume("#")) {
      std::string_view source = absl::StripAsciiWhitespace(in_.Line());
      if (const std::optional<int> last = ConsumeLastNumber(source)) {
        const std::optional<int> line = ConsumeLastNumber(source);
        location = {path, source, line.value_or(*last), line ? *last : 0};
      }
    }
    if (!in_.rest().empty() && in_.Peek() != '\n') in_.Expected("the end of the line");
    builder.set_location(location);
  }

  void ReadNodes(Block& block, size_t depth) {
    if (depth >= kMaxNestingDepth) in_.FailPast("blocks nest", kMaxNestingDepth);
    for (in_.SkipLines(); in_.Peek() == '%' || in_.Peek() == '='; in_.SkipLines()) {
      ReadNode(block, depth);
    }
    if (!in_.rest().starts_with(depth == 0 ? "return" : "->")) {
      in_.Expected(depth == 0 ? "a node or the graph's 'return'" : "a node or the block's '->'");
    }
  }

  void ReadNode(Block& block, size_t depth) {
    std::vector<Definition> outputs;
    std::vector<Type> types;
    while (!in_.Consume("=")) {
      if (!outputs.empty() && !in_.Consume(",")) in_.Expected("',' or '='");
      outputs.push_back(ReadDefinition());
      types.push_back(outputs.back().type);
    }
    const bool is_python = in_.Consume("^");
    const std::string_view name = in_.Word(is_python ? ".<>" : ":.");
    if (!is_python && (OpName(name).domain().empty() || OpName(name).empty())) {
      ScriptScanner(std::string_view(name.data(), name.size() + in_.rest().size()))
          .Expected("an operator such as aten::add");
    }
    const RawAttributes raw = ReadAttributes();
    std::vector<NamedAttribute> attributes;
    if (is_python) attributes = {{"name", name}, {"arguments", ReadPythonArguments()}};
    std::vector<Value*> operands = ReadOperands();
    Builder builder = Builder::AtEnd(block);
    ReadLocation(builder);

    const std::string canonical = CanonicalName(name);
    const OpName op = is_python ? kPythonOp : OpName(canonical);
    const bool is_constant = op == kConstant || name == "prim::None" || name == "prim::Undefined";
    if (is_constant && operands.empty() && outputs.size() == 1) {
      const std::string_view text = raw.empty() ? "" : raw[0].second;
      if (!raw.empty() && text.empty()) throw SyntaxError("expected a value", text);
      Define(outputs[0], BuildConstant(builder, text, types[0], outputs[0].name));
      return;
    }
    if (op == kListConstruct && types.size() == 1) MakeNumbers(builder, types[0], operands);
    for (const auto& [key, text] : raw) attributes.push_back({key, ToAttribute(text)});
    Node& node = builder.Create(op, operands, attributes, types);
    NoteWhetherView(node);
    for (in_.SkipLines(); in_.Consume("block"); in_.SkipLines()) {
      ReadBlock(node.AppendBlock(), depth + 1);
    }
    for (size_t i = 0; i < outputs.size(); ++i) Define(outputs[i], node.output(i));
  }

  void ReadBlock(Block& block, size_t depth) {
    in_.Word();
    for (const Definition& argument : ReadArguments()) {
      Define(argument, block.AppendArgument(argument.type));
    }
    ReadNodes(block, depth);
    in_.Expect("->");
    for (Value* result : ReadOperands()) block.AppendResult(*result);
    in_.SkipLines();
    in_.Consume("}");
  }

  // PyTorch's exporter writes numbers as tensors, also in a list that it still calls int[].
  static void MakeNumbers(Builder& builder, Type list, std::vector<Value*>& items) {
    if (list.kind() != TypeKind::kList) return;
    const Type number = list.part(0);
    if (number.kind() != TypeKind::kInt && number.kind() != TypeKind::kFloat) return;
    for (Value*& item : items) {
      if (item->type().num_elements() != 1) continue;
      const OpName op = number.kind() == TypeKind::kInt ? "aten::Int" : "aten::Float";
      item = &builder.Create(op, {item}, {}, number).output();
    }
  }

  // Types do not keep strides, and this is all that they are needed for.
  void NoteWhetherView(Node& node) {
    const bool is_reshape =
        node.Is("aten::reshape") || node.Is("aten::flatten") || node.Is("aten::reshape_as");
    if (node.num_inputs() == 0 || (!is_reshape && !node.Is("aten::contiguous"))) return;
    const std::optional<bool> is_contiguous = values_.at(node.input().name()).is_contiguous;
    if (is_reshape) {
      if (is_contiguous == true) node.Annotate(kMadeView, true);
      return;
    }
    const Attribute* format = node.num_inputs() > 1 ? node.input(1).constant() : nullptr;
    if (is_contiguous && format != nullptr && *format == Attribute(0)) {
      node.Annotate(kMadeView, *is_contiguous);
    }
  }

  Module& module_;
  ScriptScanner in_;
  std::string_view file_name_;
  absl::flat_hash_map<std::string_view, Defined> values_;
  LineCounter lines_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> Read(Context& context, std::string_view text,
                                             std::string_view file_name) {
  // Web pages and chat programs put in no-break spaces.
  std::string clean = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}, {"\u00a0", " "}});
  const size_t start = FindGraph(clean, 0);
  if (start == kNowhere) {
    return absl::InvalidArgumentError(absl::StrCat(
        file_name, ": found no TorchScript graph, which starts like \"graph(%x : Tensor):\"; ",
        "write str(module.inlined_graph) to the file"));
  }
  BlankLinePrefixes(clean, start);
  try {
    auto module = std::make_unique<Module>(context);
    const std::string_view after = GraphReader(*module, clean, start, file_name).Read();
    if (const size_t second = FindGraph(after, 0); second != kNowhere) {
      throw SyntaxError("a second graph starts here; keep only the one to read",
                        after.substr(second));
    }
    return module;
  } catch (const SyntaxError& error) {
    const auto [line, column] = LineCounter(clean).Locate(error.where());
    return absl::InvalidArgumentError(
        absl::StrCat(file_name, ":", line, ":", column, ": ", error.what()));
  }
}

}  // namespace tenon::torch
