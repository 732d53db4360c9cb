#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <memory>
#include <vector>

#include "lib/core/support/limits.h"
#include "lib/core/support/strings.h"
#include "lib/core/text/parse_attribute.h"
#include "lib/core/text/tir_scanner.h"
#include "tenon/ir/builder.h"
#include "tenon/text/text.h"

namespace tenon {
namespace text {
namespace {

// A value as the text calls it.
struct Label {
  // All that follows '%'. Empty for `_`.
  std::string_view spelling;
  // Empty for an unnamed value.
  std::string_view name;
  std::string_view place;
};

// Finds the values of one graph by their labels. A use means the latest definition, or else the
// next one: whether it may see that value is for the verifier to say.
class SymbolTable {
 public:
  // A node's line takes some bytes, which bounds the numbers worth a table.
  explicit SymbolTable(size_t text_size) : number_limit_(text_size / 8) {}

  Value* Find(const Label& label) { return label.spelling.empty() ? nullptr : Slot(label); }

  // `value` is in `block`. Its label may be that of a value in a block that has ended.
  void Define(const Label& label, Value& value, const Block& block) {
    if (label.spelling.empty()) return;
    Value*& slot = Slot(label);
    if (slot != nullptr && slot->block().Contains(block)) {
      throw SyntaxError(absl::StrCat("%", Printable(label.spelling), " is defined twice"),
                        label.place);
    }
    slot = &value;
    if (waiting_.empty()) return;
    if (const auto uses = waiting_.extract(label.spelling)) {
      for (const EarlyUse& use : uses.mapped()) use.user->SetInput(use.index, value);
    }
  }

  void AwaitDefinition(const Label& label, Node& user, size_t index) {
    waiting_[label.spelling].push_back({&user, index, label.place});
  }

  void FinishGraph() {
    const std::pair<const std::string_view, std::vector<EarlyUse>>* first = nullptr;
    for (const auto& entry : waiting_) {
      if (first == nullptr || entry.second[0].place.data() < first->second[0].place.data())
        first = &entry;
    }
    if (first != nullptr) {
      throw SyntaxError(absl::StrCat("%", Printable(first->first), " is not defined"),
                        first->second[0].place);
    }
    ++graph_;
    named_.clear();
  }

 private:
  struct EarlyUse {
    Node* user;
    size_t index;
    std::string_view place;
  };

  struct Numbered {
    Value* value = nullptr;
    size_t graph = 0;
  };

  // Unnamed values, which are printed as small numbers, need no hashing.
  Value*& Slot(const Label& label) {
    const std::string_view spelling = label.spelling;
    if (!label.name.empty() || (spelling[0] == '0' && spelling.size() > 1)) return named_[spelling];
    size_t number = 0;
    if (ParseWhole(spelling, number) != std::errc() || number >= number_limit_) {
      return named_[spelling];
    }
    if (number >= numbered_.size()) numbered_.resize(2 * number + 1);
    Numbered& entry = numbered_[number];
    if (entry.graph != graph_) entry = {nullptr, graph_};
    return entry.value;
  }

  size_t number_limit_;
  size_t graph_ = 0;
  std::vector<Numbered> numbered_;
  absl::flat_hash_map<std::string_view, Value*> named_;
  absl::flat_hash_map<std::string_view, std::vector<EarlyUse>> waiting_;
};

class ModuleParser {
 public:
  ModuleParser(Module& module, TirScanner& in, std::string_view file_name,
               const ParseOptions& options)
      : module_(module),
        in_(in),
        attributes_(module.context(), in),
        file_name_(file_name),
        options_(options),
        symbols_(in.rest().size()) {}

  void ReadModule() {
    if (in_.ConsumeWord("tir")) ReadVersion();
    if (in_.ConsumeWord("module")) ReadAnnotationsOf(module_);
    if (!in_.ConsumeWord("graph")) in_.FailExpecting("'graph'");
    ReadGraph(module_.main());
    while (!in_.at_end()) {
      if (!in_.ConsumeWord("function")) in_.FailExpecting("'function' or the end of the text");
      ReadGraph(module_.AddFunction(ReadFunctionName()));
    }
  }

 private:
  struct Definition {
    Label label;
    Type type;
    Type declared;
    std::vector<NamedAttribute> annotations;
  };

  void ReadVersion() {
    const std::string_view start = in_.rest();
    if (const int64_t version = in_.ReadInt(1); version != kVersion) {
      throw SyntaxError(absl::StrCat("the text is of version ", version,
                                     ", and this Tenon reads version ", kVersion),
                        start);
    }
  }

  OpName ReadOpName() {
    std::string_view domain;
    std::string_view name = in_.ReadName("an operator");
    if (in_.Consume("::")) domain = std::exchange(name, in_.ReadName("an operator"));
    return {domain, name, in_.Consume(':') ? in_.ReadName("an overload") : ""};
  }

  OpName ReadFunctionName() {
    const std::string_view start = in_.rest();
    const OpName name = ReadOpName();
    if (name.empty()) throw SyntaxError("a function needs a name", start);
    if (module_.FindFunction(name) != nullptr) {
      throw SyntaxError(absl::StrCat(Printable(ToString(name)), " is defined twice"), start);
    }
    return name;
  }

  template <class Holder>
  void ReadAnnotationsOf(Holder& holder) {
    if (!in_.Consume('@')) return;
    std::vector<NamedAttribute> annotations;
    attributes_.ReadDistinctFields(annotations);
    for (const auto& [key, value] : annotations) holder.Annotate(key, value);
  }

  Label ReadLabel() {
    Label label{.place = in_.rest()};
    if (in_.Peek() != '%') {
      if (!in_.ConsumeWord("_")) in_.FailExpecting("a value");
      return label;
    }
    const std::string_view rest = in_.rest();
    size_t length = 1 + BareValueNameLength(rest.substr(1));
    if (length > 1) {
      label.name = rest.substr(1, length - 1);
      if (AllAre(label.name, kDigit)) label.name = {};
    } else if (rest.starts_with("%\"")) {
      label.name = in_.PeekString(1, length);
    } else if (!rest.starts_with("%#")) {
      in_.Fail("expected a name after '%'");
    }
    if (length < rest.size() && rest[length] == '#') {
      ++length;
      while (length < rest.size() && Is(rest[length], kWordPart)) ++length;
    }
    label.spelling = rest.substr(1, length - 1);
    in_.Advance(length);
    return label;
  }

  Definition ReadDefinition() {
    Definition definition{.label = ReadLabel()};
    if (definition.label.spelling.empty()) {
      definition.type = module_.context().SimpleType(TypeKind::kAbsent);
      return definition;
    }
    if (in_.Consume(':')) definition.type = attributes_.ReadType();
    if (in_.ConsumeWord("declared")) {
      const std::string_view word = in_.PeekWord();
      const bool has_type = in_.Peek() == '(' || (!word.empty() && word != "as" && word != "with");
      definition.declared = has_type ? attributes_.ReadType() : definition.type;
    }
    if (in_.Consume('@')) attributes_.ReadDistinctFields(definition.annotations);
    return definition;
  }

  void Define(const Definition& definition, Value& value, const Block& block) {
    if (!definition.label.name.empty()) value.SetName(definition.label.name);
    if (!definition.declared.is_unknown()) value.SetDeclaredType(definition.declared);
    for (const auto& [key, annotation] : definition.annotations) value.Annotate(key, annotation);
    symbols_.Define(definition.label, value, block);
  }

  // The rest of a port, whose name and type are so far those that go without saying.
  Port ReadPort(Port port) {
    if (in_.ConsumeWord("as")) port.name = in_.ReadString();
    if (in_.Consume(':')) port.type = attributes_.ReadType();
    if (in_.Consume('=')) port.default_value = attributes_.ReadAttribute();
    if (in_.ConsumeWord("with")) port.annotations = attributes_.ReadAttribute();
    return port;
  }

  static void ReplaceOpsets(Graph& graph, const std::vector<Opset>& opsets) {
    while (!graph.opsets().empty()) graph.SetOpset(std::string(graph.opsets().back().domain), 0);
    for (const Opset& opset : opsets) graph.SetOpset(opset.domain, opset.version);
  }

  void ReadOpsets(Graph& graph) {
    ReplaceOpsets(graph, {});
    in_.Expect('{');
    in_.ReadList('}', [&] {
      const std::string_view start = in_.rest();
      const std::string_view domain = in_.ReadName("a domain");
      if (graph.opset(domain) != 0) {
        throw SyntaxError(absl::StrCat(Quote(domain), " is given twice"), start);
      }
      in_.Expect('=');
      graph.SetOpset(domain, in_.ReadInt(1));
    });
  }

  void ReadGraph(Graph& graph) {
    if (in_.ConsumeWord("opsets")) ReadOpsets(graph);
    if (in_.ConsumeWord("parameters")) {
      std::vector<NamedAttribute> parameters;
      attributes_.ReadDistinctFields(parameters);
      graph.SetParameters(std::span<const NamedAttribute>(parameters));
    }
    ReadBlock(graph, 0);
    symbols_.FinishGraph();
  }

  // From the arguments to the closing brace. Depth 0 is a graph.
  void ReadBlock(Block& block, size_t depth) {
    if (depth > kMaxNestingDepth) {
      in_.Fail(absl::StrCat("blocks nest at most ", kMaxNestingDepth, " deep"));
    }
    in_.Expect('(');
    in_.ReadList(')', [&] {
      const Definition definition = ReadDefinition();
      Value& argument = block.AppendArgument(definition.type);
      Define(definition, argument, block);
      if (depth > 0) return;
      block.graph().SetInputPort(argument.index(),
                                 ReadPort({std::string(definition.label.name), definition.type}));
    });
    ReadAnnotationsOf(block);
    in_.Expect('{');
    const std::string_view end = depth == 0 ? "return" : "yield";
    std::vector<Definition> outputs;
    while (!in_.ConsumeWord(end)) {
      const std::string_view word = in_.PeekWord();
      const bool starts_node = in_.Peek() == '%' || in_.Peek() == '"' || word == "_" ||
                               (!word.empty() && !IsReserved(word));
      if (!starts_node) in_.FailExpecting(absl::StrCat("a node or '", end, "'"));
      ReadNode(block, depth, outputs);
    }
    in_.ReadList('}', [&] { ReadResult(block, depth == 0); });
  }

  void ReadResult(Block& block, bool has_port) {
    const Label label = ReadLabel();
    const size_t index = block.num_results();
    Value* value = symbols_.Find(label);
    block.boundary().AppendInput(value);
    if (value == nullptr && !label.spelling.empty()) {
      symbols_.AwaitDefinition(label, block.boundary(), index);
    }
    if (has_port) block.graph().SetOutputPort(index, ReadPort({std::string(label.name)}));
  }

  Location ReadLocation() {
    Location location;
    in_.Expect('(');
    location.file = in_.ReadString();
    if (in_.Peek() != ':') {
      location.name = std::exchange(location.file, {});
      if (in_.Consume(')')) return location;
      in_.Expect(',');
      location.file = in_.ReadString();
    }
    in_.Expect(':');
    location.line = static_cast<int>(in_.ReadInt(INT32_MIN, INT32_MAX));
    if (in_.Consume(':')) location.column = static_cast<int>(in_.ReadInt(INT32_MIN, INT32_MAX));
    in_.Expect(')');
    return location;
  }

  // From the operator to the attributes.
  Node& ReadOperation(Block& block) {
    const OpName name = ReadOpName();
    std::optional<int64_t> version;
    if (in_.Consume('<')) {
      version = in_.ReadInt(0);
      in_.Expect('>');
    }
    operands_.clear();
    undefined_.clear();
    in_.Expect('(');
    in_.ReadList(')', [&] {
      const Label label = ReadLabel();
      Value* value = symbols_.Find(label);
      if (value == nullptr && !label.spelling.empty()) {
        undefined_.emplace_back(label, operands_.size());
      }
      operands_.push_back(value);
    });
    fields_.clear();
    if (in_.Peek() == '{') attributes_.ReadDistinctFields(fields_);

    std::vector<Opset> opsets;
    if (version) {
      opsets.assign(block.graph().opsets().begin(), block.graph().opsets().end());
      block.graph().SetOpset(name.domain(), *version);
    }
    Node& node = Builder::AtEnd(block).Create(name, operands_,
                                              std::span<const NamedAttribute>(fields_), types_);
    if (version) ReplaceOpsets(block.graph(), opsets);
    for (const auto& [label, index] : undefined_) symbols_.AwaitDefinition(label, node, index);
    return node;
  }

  bool AtBlock() const {
    if (in_.starts_line()) return false;
    const std::string_view word = in_.PeekWord();
    return word.empty() ? in_.Peek() == '(' || in_.Peek() == '"' : !IsReserved(word);
  }

  // `outputs` is scratch space that the nodes of one block share.
  void ReadNode(Block& block, size_t depth, std::vector<Definition>& outputs) {
    const std::string_view start = in_.rest();
    outputs.clear();
    types_.clear();
    if (in_.Peek() == '%' || in_.PeekWord() == "_") {
      in_.ReadList('=', [&] { types_.push_back(outputs.emplace_back(ReadDefinition()).type); });
    }
    Node& node = ReadOperation(block);
    ReadAnnotationsOf(node);
    if (in_.ConsumeWord("loc")) {
      node.SetLocation(ReadLocation());
    } else if (options_.locate_nodes) {
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is a position.
      const auto [line, column] = in_.lines().Locate(start.data());
      node.SetLocation({"", file_name_, line + options_.first_line - 1, column});
    }
    while (AtBlock()) {
      ReadBlock(node.AppendBlock(in_.Peek() == '(' ? "" : in_.ReadName("a label")), depth + 1);
    }
    for (size_t i = 0; i < outputs.size(); ++i) Define(outputs[i], node.output(i), block);
  }

  Module& module_;
  TirScanner& in_;
  AttributeParser attributes_;
  std::string_view file_name_;
  ParseOptions options_;
  SymbolTable symbols_;
  // Scratch space for the node being read.
  std::vector<Type> types_;
  std::vector<Value*> operands_;
  std::vector<std::pair<Label, size_t>> undefined_;
  std::vector<NamedAttribute> fields_;
};

// Runs `read`, which must take the whole text.
template <class Read>
auto ReadAll(std::string_view text, std::string_view file_name, int first_line, const Read& read)
    -> absl::StatusOr<decltype(read(std::declval<TirScanner&>()))> {
  TirScanner in(text);
  try {
    auto result = read(in);
    if (!in.at_end()) in.FailExpecting("the end of the text");
    return result;
  } catch (const SyntaxError& error) {
    return absl::InvalidArgumentError(in.Describe(error, file_name, first_line));
  } catch (const IrError& error) {
    return absl::InvalidArgumentError(
        in.Describe({error.what(), in.rest()}, file_name, first_line));
  }
}

}  // namespace
}  // namespace text

absl::StatusOr<std::unique_ptr<Module>> Parse(Context& context, std::string_view text,
                                              std::string_view file_name,
                                              const ParseOptions& options) {
  return text::ReadAll(text, file_name, options.first_line, [&](text::TirScanner& in) {
    auto module = std::make_unique<Module>(context);
    text::ModuleParser(*module, in, file_name, options).ReadModule();
    return module;
  });
}

absl::StatusOr<Type> ParseType(Context& context, std::string_view text) {
  return text::ReadAll(text, "<type>", 1, [&](text::TirScanner& in) {
    return text::AttributeParser(context, in).ReadType();
  });
}

absl::StatusOr<Attribute> ParseAttribute(Context& context, std::string_view text) {
  return text::ReadAll(text, "<attribute>", 1, [&](text::TirScanner& in) {
    return text::AttributeParser(context, in).ReadAttribute();
  });
}

}  // namespace tenon
