#include <unordered_map>

#include "tests/passes/generic/toy_dialect.h"

namespace tenon::toy {
namespace {

class Generator {
 public:
  Generator(Context& context, std::mt19937& random)
      : context_(context), random_(random), int_(context.SimpleType(TypeKind::kInt)) {}

  void Build(Graph& graph) {
    visible_ = {&graph.AddInput("a", int_), &graph.AddInput("b", int_)};
    Builder builder = Builder::AtEnd(graph);
    for (int i = 0; i < 14; ++i) AddNode(builder, 0);
    for (const char* name : {"x", "y"}) graph.AddOutput(name, Pick(builder, RandomType(2)));
  }

 private:
  size_t Below(size_t limit) { return random_() % limit; }

  Type RandomType(int depth) {
    if (depth == 0 || Below(2) == 0) return int_;
    std::vector<Type> fields(Below(3));
    for (Type& field : fields) field = RandomType(depth - 1);
    return context_.TupleType(fields);
  }

  // Mostly a recent value, so that chains form and equal nodes are likely.
  Value& Pick(Builder& builder, Type type) {
    for (size_t i = visible_.size(); i-- > 0;) {
      if (visible_[i]->type() == type && Below(2) == 0) return *visible_[i];
    }
    if (type == int_) return builder.Constant(Below(3));
    std::vector<Value*> fields;
    for (const Type field : type.parts()) fields.push_back(&Pick(builder, field));
    return builder.Create("pack", fields, {}, type).output();
  }

  void AddNode(Builder& builder, int depth) {
    const size_t choice = Below(depth < 2 ? 10 : 7);
    Node* node = nullptr;
    if (choice < 4) {
      Value& a = Pick(builder, int_);
      node = &builder.Create(choice < 3 ? "add" : "sub", {a, Pick(builder, int_)}, {}, int_);
    } else if (choice == 4) {
      node = &builder.Create("print", {Pick(builder, int_)}, {}, 0);
    } else if (choice < 7) {
      Value& any = *visible_[visible_.size() - 1 - Below(2)];
      const std::span<const Type> fields = any.type().parts();
      if (fields.empty()) return;
      const size_t index = Below(fields.size());
      node = choice == 5
                 ? &builder.Create("unpack", {any}, {}, fields)
                 : &builder.Create("get", {any, builder.Constant(index)}, {}, fields[index]);
    } else {
      node = &AddControlFlow(builder, depth, choice == 7 ? "if" : choice == 8 ? "loop" : "scope");
    }
    for (Value& output : node->outputs()) visible_.push_back(&output);
    if (Below(5) != 0) return;
    ValueMap map;
    for (Value& output : Clone(*node, builder, map).outputs()) visible_.push_back(&output);
  }

  Node& AddControlFlow(Builder& builder, int depth, std::string_view op) {
    std::vector<Type> types(Below(4));
    for (Type& type : types) type = RandomType(2);
    std::vector<Value*> inputs;
    if (op != "scope") inputs.push_back(&Pick(builder, int_));
    if (op != "if") {
      for (const Type type : types) inputs.push_back(&Pick(builder, type));
    }
    Node& node = builder.Create(op, inputs, {}, types);
    for (int i = 0; i < (op == "if" ? 2 : 1); ++i) {
      const size_t outside = visible_.size();
      Block& block = node.AppendBlock();
      if (op != "if") {
        for (const Value* input : inputs) visible_.push_back(&block.AppendArgument(input->type()));
      }
      Builder inner = Builder::AtEnd(block);
      for (size_t n = Below(5); n > 0; --n) AddNode(inner, depth + 1);
      for (const Type type : types) block.AppendResult(Pick(inner, type));
      visible_.resize(outside);
    }
    return node;
  }

  Context& context_;
  std::mt19937& random_;
  Type int_;
  std::vector<Value*> visible_;
};

// An int, or a tuple as a list.
using Values = std::vector<Attribute>;

class Interpreter {
 public:
  Values RunBlock(const Block& block, const Values& arguments) {
    for (const Value& argument : block.arguments())
      values_[&argument] = arguments[argument.index()];
    for (const Node& node : block.nodes()) {
      const Values results = RunNode(node, Read(node));
      for (const Value& output : node.outputs()) values_[&output] = results.at(output.index());
    }
    return Read(block.boundary());
  }

  void Observe(const Attribute& value) {
    if (value.kind() == AttributeKind::kInt) return observed.push_back(value.AsInt());
    for (const Attribute& field : value.AsList()) Observe(field);
  }

  std::vector<int64_t> observed;

 private:
  Values Read(const Node& node) const {
    Values inputs;
    for (const Value* input : node.inputs()) inputs.push_back(values_.at(input));
    return inputs;
  }

  Values RunNode(const Node& node, Values in) {
    if (const Graph* callee = node.callee()) return RunBlock(*callee, in);
    if (node.Is("const")) return {node.attribute("value")};
    if (node.Is("add")) return {in[0].AsInt() + in[1].AsInt()};
    if (node.Is("sub")) return {in[0].AsInt() - in[1].AsInt()};
    if (node.Is("neg")) return {-in[0].AsInt()};
    if (node.Is("pack")) return {Attribute::List(in)};
    if (node.Is("unpack")) return in[0].AsList();
    if (node.Is("get")) return {in[0].AsList().at(in[1].AsInt())};
    if (node.Is("if")) return RunBlock(node.child(in[0].AsInt() > 0 ? 0 : 1), {});
    if (node.Is("scope") || node.Is("island")) return RunBlock(node.child(), in);
    if (node.Is("print")) {
      Observe(in[0]);
      return {};
    }
    const int64_t trips = std::min<int64_t>(in[0].AsInt(), 3);
    in.erase(in.begin());
    for (int64_t trip = 0; trip < trips; ++trip) {
      in.insert(in.begin(), trip);
      in = RunBlock(node.child(), in);
    }
    return in;
  }

  std::unordered_map<const Value*, Attribute> values_;
};

}  // namespace

void BuildRandomProgram(Module& module, std::mt19937& random) {
  Generator(module.context(), random).Build(module.main());
}

std::vector<int64_t> Interpret(const Module& module, int64_t a, int64_t b) {
  Interpreter interpreter;
  interpreter.Observe(Attribute::List(interpreter.RunBlock(module.main(), {a, b})));
  return interpreter.observed;
}

}  // namespace tenon::toy
