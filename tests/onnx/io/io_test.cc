#include <absl/strings/match.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_predicate.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <onnx/onnx_pb.h>

#include <random>

#include "lib/older_packages/newer_fields.h"
#include "tenon/ir/builder.h"
#include "tenon/onnx/claims.h"
#include "tenon/onnx/model_proto.h"
#include "tenon/onnx/op_names.h"
#include "tenon/pass/pass_manager.h"
#include "tenon/shape/inference.h"
#include "tenon/text/text.h"
#include "tenon/verify/verifier.h"

namespace tenon::onnx {
namespace {

namespace pb = ::ONNX_NAMESPACE;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::Equals;

struct Io {
  Io() { Register(context.registry()); }

  absl::StatusOr<std::unique_ptr<Module>> TryLoad(std::string_view graph, int opset = 17,
                                                  int ir_version = 8) {
    return LoadBytes(
        context,
        absl::StrCat("<ir_version: ", ir_version, ", opset_import: [\"\" : ", opset, "]>\n", graph),
        {.warnings = &warnings});
  }
  std::unique_ptr<Module> Read(std::string_view graph, int opset = 17, int ir_version = 8) {
    return Require(TryLoad(graph, opset, ir_version));
  }
  std::string ReadError(std::string_view graph) {
    return std::string(TryLoad(graph).status().message());
  }
  std::unique_ptr<Module> Tir(std::string_view text) {
    std::unique_ptr<Module> module = Require(Parse(context, absl::StrCat("tir 1\n", text)));
    for (Graph* graph : module->graphs()) InferTypes(*graph);
    return module;
  }
  std::string WriteError(std::string_view text) {
    return std::string(Serialize(*Tir(text)).status().message());
  }
  std::string Warnings() const {
    std::string all;
    for (const Diagnostic& warning : warnings) all += Format(warning);
    return all;
  }

  template <class T>
  static T Require(absl::StatusOr<T> result) {
    REQUIRE(result.status() == absl::OkStatus());
    return *std::move(result);
  }
  static pb::ModelProto Proto(const Module& module) {
    pb::ModelProto model;
    REQUIRE(ToProto(module, model) == absl::OkStatus());
    return model;
  }
  static std::string Faults(const Module& module) {
    std::string all;
    for (const Violation& violation : Verify(module)) all += Format(Describe(violation));
    return all;
  }
  // "t=Neg(x) y=Add(t,x)"
  template <class Holder>
  static std::string Nodes(const Holder& holder) {
    std::vector<std::string> all;
    for (const pb::NodeProto& node : holder.node()) {
      all.push_back(absl::StrCat(absl::StrJoin(node.output(), ","), "=", node.op_type(), "(",
                                 absl::StrJoin(node.input(), ","), ")"));
    }
    return absl::StrJoin(all, " ");
  }

  Context context;
  std::vector<Diagnostic> warnings;
};

TEST_CASE_METHOD(Io, "Unsorted nodes are sorted, counting reads from subgraphs", "[onnx][io]") {
  const auto module = Read(R"(g (float x, bool c) => (float y) {
    first = Abs (x)
    y = If (c) <then_branch = a () => (float p) { p = Neg (late) },
                else_branch = b () => (float q) { q = Neg (x) }>
    late = Neg (later)
    later = Relu (x)
    last = Exp (x) })");
  CHECK(Nodes(Proto(*module).graph()) ==
        "first=Abs(x) later=Relu(x) late=Neg(later) y=If(c) last=Exp(x)");
}

TEST_CASE_METHOD(Io, "Errors of structure name what is wrong", "[onnx][io]") {
  const auto error = [&](std::string_view nodes) {
    return ReadError(absl::StrCat("g (float x) => (float y) {", nodes, "}"));
  };
  CHECK_THAT(error("y = Neg (a) a = Neg (b) b = Add (x, a)"),
             ContainsSubstring("cycle: 'a' needs 'b', which needs 'a'"));
  CHECK_THAT(error("[n] y = Neg (z)"),
             ContainsSubstring("node 'n' (Neg): its input 'z' is not defined"));
  CHECK_THAT(error("z = Neg (x)"), ContainsSubstring("the output 'y' is not defined"));
  CHECK_THAT(error("[a] y = Neg (x) [b] y = Abs (x)"),
             ContainsSubstring("'y' is defined twice: by node 'a' (Neg), and by node 'b' (Abs)"));
  CHECK_THAT(error("x = Neg (y)"), ContainsSubstring("'x' is defined twice: as an input"));
  CHECK_THAT(error("y = Elu <alpha = 1.0, alpha = 2.0> (x)"), ContainsSubstring("'alpha' twice"));
  CHECK_THAT(error("y = Constant <value = float[3] {1, 2}> ()"),
             ContainsSubstring("attribute 'value': it holds 2 numbers, but its shape [3] needs 3"));
  CHECK_THAT(error("y = Neg (x"), ContainsSubstring("<memory>:2:37: Expected character )"));
  CHECK_THAT(ReadError("g (float x, float x) => () {}"), ContainsSubstring("'x' is defined twice"));
  CHECK_THAT(ReadError(R"(g () => () {} <domain: "d"> f () => () {} <domain: "d"> f () => () {})"),
             ContainsSubstring("the function 'd::f' is defined twice"));

  Context bare;
  CHECK_THAT(std::string(FromProto(bare, {}).status().message()), ContainsSubstring("Register"));
}

TEST_CASE_METHOD(Io, "An initializer that is an input is a default from IR 4 on", "[onnx][io]") {
  const std::string_view graph =
      "g (float w, float x) => (float y) <float w = {2}> { y = Mul (x, w) }";
  const auto modern = Read(graph, 9, 4);
  CHECK(modern->main().input_ports()[0].default_value == Tensor::Scalar(2.0F));

  const auto old = Read(graph, 8, 3);
  CHECK(old->main().num_arguments() == 1);
  CHECK(old->main().last()->input(1).constant_tensor() != nullptr);
  const pb::ModelProto model = Proto(*old);
  REQUIRE(model.graph().input_size() == 2);
  CHECK(model.graph().input(0).name() == "w");
}

TEST_CASE_METHOD(Io, "Stale value_info is dropped, and a wrong output is an error", "[onnx][io]") {
  const auto stale = Read(R"(g (float[4] x) => (float[4] y)
      <float[2] a, float[2] b, float[4] c, float[1] gone> {
    a = Neg (x)  b = Custom (a)  c = Neg (x)  y = Add (b, c) })");
  CHECK_THAT(Faults(*stale), Equals(""));
  CHECK_THAT(Warnings(), ContainsSubstring("stale-value-info") && ContainsSubstring("'gone', 'a'"));
  const pb::ModelProto model = Proto(*stale);
  REQUIRE(model.graph().value_info_size() == 2);
  CHECK_FALSE(model.graph().value_info(0).type().tensor_type().has_shape());
  CHECK(model.graph().value_info(1).type().tensor_type().shape().dim(0).dim_value() == 4);

  CHECK_THAT(Faults(*Read("g (float[4] x) => (float[2] y) { y = Neg (x) }")),
             ContainsSubstring("f32[2]"));
}

TEST_CASE_METHOD(Io, "Shapes after opaque operators are kept until in doubt", "[onnx][io]") {
  // Upsample is deprecated, so it is opaque without a warning of its own.
  const auto type_of_b = [&](std::string_view x, std::string_view declared) {
    const auto module = Read(absl::StrCat("g (float", x, " x) => (float[] y) <", declared,
                                          "> { a = Neg (x)  b = Upsample (a)  y = Add (b, x) }"));
    CHECK_THAT(Faults(*module), Equals(""));
    const Value& b = module->main().last()->input(0);
    CHECK(ToString(b.type()) == "f32[*]");
    return ToString(b.declared_type());
  };
  CHECK(type_of_b("[n]", "float[n] a, float[1] b") == "f32[1]");
  CHECK(type_of_b("[4]", "float[2] b") == "f32[2]");
  CHECK_THAT(Warnings(), Equals(""));
  CHECK(type_of_b("[n]", "float[1] a, float[1] b") == "f32[*]");
  CHECK(warnings.size() == 1);
}

TEST_CASE_METHOD(Io, "Of two initializers with one name, the last counts", "[onnx][io]") {
  const auto module = Read("g () => (float w) <float w = {1}, float w = {2}> {}");
  CHECK(*module->main().result().constant_tensor() == Tensor::Scalar(2.0F));
  CHECK_THAT(Warnings(), ContainsSubstring("repeated-initializer"));
}

TEST_CASE_METHOD(Io, "Untidy models load with a warning", "[onnx][io]") {
  const auto module = Read(R"(g (float[-1,"?","?"] x) => (float[] y) {
    [n] a = Neg (x)  [n] b = com.microsoft.FastGelu (a)  [n_1] y = Neg (b) })");
  CHECK_THAT(Faults(*module), Equals(""));
  CHECK(ToString(module->main().argument().type()) == "f32[?,?,?]");
  CHECK_THAT(Warnings(), ContainsSubstring("negative-size") && ContainsSubstring("missing-opset") &&
                             ContainsSubstring("repeated-node-name"));
  const pb::ModelProto model = Proto(*module);
  CHECK(model.graph().node(1).name() == "n_2");
  CHECK(model.graph().input(0).type().tensor_type().shape().dim(1).dim_param() == "?");
  CHECK(model.opset_import(1).domain() == "com.microsoft");
}

TEST_CASE_METHOD(Io, "Opsets that are too old or too new pass through", "[onnx][io]") {
  for (const int opset : {6, 99}) {
    const auto module = Read(R"(g (float[2,2] x) => (float[2,2] y) {
      a = Transpose <perm = [1, 0]> (x)  b = Transpose <perm = [1, 0]> (a)
      c = Identity (b)  y = Neg (c) })",
                             opset);
    REQUIRE(RunPasses(*module, Require(ParsePipeline("default", context.registry()))).ok());
    CHECK(Proto(*module).graph().node_size() == 4);
  }
  CHECK_THAT(Warnings(), ContainsSubstring("old-opset") && ContainsSubstring("new-opset"));
}

TEST_CASE_METHOD(Io, "Export adds an Identity only where ONNX needs one", "[onnx][io]") {
  const auto module = Tir(R"(graph opsets {"" = 17} (%x: f32[], %c: bool[]) {
    %t = Neg(%x)
    %u, %v = If(%c) then_branch () {
      %a = Abs(%x)
      yield %a, %a
    } else_branch () {
      yield %x, %t
    }
    return %t, %t, %x, %x, %u
  })");
  Graph& graph = module->main();
  for (size_t i = 0; const char* name : {"y", "z", "x", "w", "t"}) {
    graph.SetOutputPort(i++, {.name = name});
  }
  const pb::GraphProto proto = Proto(*module).graph();
  CHECK(Nodes(proto) == "y=Neg(x) t,v=If(c) z=Identity(y) w=Identity(x)");
  const pb::GraphProto& otherwise = proto.node(1).attribute(0).g();
  CHECK(Nodes(otherwise) == "x_1=Identity(x) y_1=Identity(y)");
  CHECK(otherwise.output(0).type().tensor_type().elem_type() == pb::TensorProto::FLOAT);
  CHECK(Nodes(proto.node(1).attribute(1).g()) == "a=Abs(x) a_1=Identity(a)");
  CHECK(proto.value_info().empty());

  graph.SetOutputPort(0, {.name = "x"});
  CHECK_THAT(std::string(Serialize(*module).status().message()),
             ContainsSubstring("the output 'x' has the name of another input or output"));
}

TEST_CASE_METHOD(Io, "A sequence is copied without Identity before opset 14", "[onnx][io]") {
  const auto module = Read("g (seq(float[2]) x) => (seq(float[2]) x) {}", 13);
  module->main().SetOutputPort(0, {.name = "y"});
  CHECK(Nodes(Proto(*module).graph()) ==
        "y_1=Constant() y_2=SequenceInsert(x,y_1) y=SequenceErase(y_2)");
}

TEST_CASE_METHOD(Io, "Value names stay where they can, and become unique", "[onnx][io]") {
  const auto module = Read(
      "g (float x) => (float y) { a = Neg (x) b = Neg (a) c = Neg (b) d = Neg (c) y = Neg (d) }");
  const std::vector<Node*> nodes = module->main().nodes().ToVector();
  nodes[0]->output().SetName("x");
  nodes[1]->output().SetName("x_1");
  nodes[2]->output().SetName("");
  nodes[3]->output().SetName("y");
  CHECK(Nodes(Proto(*module).graph()) ==
        "x_2=Neg(x) x_1=Neg(x_2) Neg_1=Neg(x_1) y_1=Neg(Neg_1) y=Neg(y_1)");
}

TEST_CASE_METHOD(Io, "Different sizes never share a name", "[onnx][io]") {
  const auto module = Read(R"(g (float[n,"2*n"] x) => (float[] y) { a = Custom (x) y = Neg (a) })");
  const Dim n = context.Symbol("n");
  module->main().first()->output().SetDeclaredType(
      context.TensorType(ElementType::kFloat32, {n * 2, n + n, n + 1, context.Symbol("$1_0")}));
  const auto shape = Proto(*module).graph().value_info(0).type().tensor_type().shape();
  CHECK(shape.dim(0).dim_param() == "2*n_1");
  CHECK(shape.dim(1).dim_param() == "2*n_1");
  CHECK(shape.dim(2).dim_param() == "n+1");
  CHECK(shape.dim(3).value_case() == pb::TensorShapeProto::Dimension::VALUE_NOT_SET);
}

TEST_CASE_METHOD(Io, "What a pass adds is written as ONNX wants it", "[onnx][io]") {
  Module module(context);
  module.main().SetOpset("", 17);
  Graph& function = module.AddFunction("local::f");
  Builder inside = Builder::AtEnd(function);
  function.AddOutput("y", inside.Emit("npu::Op", {inside.Constant(Tensor::Scalar(1.0F))}));
  module.main().AddOutput("y", Builder::AtEnd(module.main()).Emit("local::f", {}));

  const pb::ModelProto model = Proto(module);
  CHECK(model.ir_version() == 8);
  CHECK(Nodes(model.functions(0)) == "Initializer_1=Constant() y=Op(Initializer_1)");
  CHECK(model.functions(0).opset_import(1).domain() == "npu");
  REQUIRE(model.opset_import_size() == 3);
  CHECK(model.opset_import(2).domain() == "local");
}

TEST_CASE_METHOD(Io, "What ONNX cannot express is refused", "[onnx][io]") {
  CHECK_THAT(WriteError("graph (%x: (f32[], f32[])) { return %x }"),
             ContainsSubstring("'x': ONNX has no type (f32[], f32[])") &&
                 ContainsSubstring("lower-tuples"));
  CHECK_THAT(WriteError("graph (%x: f32[]) { %y = aten::relu(%x) return %y }"),
             ContainsSubstring("aten::relu (which makes %y): it is not an ONNX operator"));
  CHECK_THAT(WriteError("graph () { %y = tenon::Initializer() {value = \"s\"} return %y }"),
             ContainsSubstring("a constant in ONNX is a tensor"));
  CHECK_THAT(WriteError("graph () { %y = my::Op() {a = #kind<\"\">} return %y }"),
             ContainsSubstring("its attribute 'a' is of the kind custom"));
}

TEST_CASE_METHOD(Io, "Exported annotations travel in metadata_props", "[onnx][io]") {
  constexpr Annotation<int64_t> kOffset{"npu.offset"};
  constexpr Annotation<std::string> kBank{"npu.bank"};
  constexpr Annotation<int64_t> kPrivate{"npu.private"};
  context.registry().AddAnnotation(kOffset.key, {.is_exported = true});
  context.registry().AddAnnotation(kBank.key, {.is_exported = true});
  const auto module = Read("g (float x) => (float y) { a = Neg (x) y = Neg (a) }");
  Graph& graph = module->main();
  kBank.Set(*module, "12");
  kBank.Set(*graph.first(), "fast bank");
  kPrivate.Set(*graph.first(), 1);
  kOffset.Set(graph.argument(), 1);
  kOffset.Set(graph.first()->output(), 2);
  kOffset.Set(graph.result(), 3);

  const pb::ModelProto model = Proto(*module);
  CHECK(MetadataOf(model.graph().node(0))[0].value() == "fast bank");
  const auto again = Require(FromProto(context, model));
  CHECK(kBank.Get(*again) == "12");
  CHECK(kBank.Get(*again->main().first()) == "fast bank");
  CHECK_FALSE(kPrivate.Get(*again->main().first()));
  CHECK(kOffset.Get(again->main().argument()) == 1);
  CHECK(kOffset.Get(again->main().first()->output()) == 2);
  CHECK(kOffset.Get(again->main().result()) == 3);
}

TEST_CASE_METHOD(Io, "Damaged files are refused or read, and never crash", "[onnx][io]") {
  const auto module = Read(R"(g (float[n,2] x, bool c) => (float[?,?] y) <int64[2] s = {2, -1}> {
    a = Transpose <perm = [1, 0]> (x)
    b = If (c) <then_branch = yes () => (float[2,n] p) { p = Elu <alpha = 0.5> (a) },
                else_branch = no () => (float[2,n] q) { q = Neg (a) }>
    y = Reshape (b, s) })");
  const Pipeline pipeline = Require(ParsePipeline("default", context.registry()));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a fixed sequence
  for (const FileFormat format : {FileFormat::kOnnx, FileFormat::kOnnxText}) {
    const std::string whole = Require(Serialize(*module, format));
    for (size_t size = 0; size + 1 < whole.size(); ++size) {
      CHECK_FALSE(LoadBytes(context, whole.substr(0, size)).ok());
    }
    int survivors = 0;
    for (int round = 0; round < 500; ++round) {
      std::string bytes = whole;
      bytes[random() % bytes.size()] ^= static_cast<char>(1 << random() % 8);
      const auto damaged = LoadBytes(context, bytes);
      if (!damaged.ok() || !Verify(**damaged).empty()) continue;
      CAPTURE(round);
      REQUIRE(RunPasses(**damaged, pipeline).ok());
      CHECK_THAT(Faults(*Require(LoadBytes(context, Require(Serialize(**damaged))))), Equals(""));
      ++survivors;
    }
    CHECK(survivors > 0);
  }
}

// Operators.

TEST_CASE_METHOD(Io, "Nodes are checked against their schemas", "[onnx][schemas]") {
  const auto faults = [&](std::string_view nodes) {
    return Faults(*Read(absl::StrCat(
        "g (float[2,2] x, double[2,2] d, bool[2] b, bool c, int64[2,2] i) => () {", nodes, "}")));
  };
  const auto says = [](const std::string& invariant, const std::string& text) {
    return Catch::Matchers::Predicate<std::string>(
        [=](const std::string& all) {
          return absl::StrContains(all, "[" + invariant + "]") && absl::StrContains(all, text);
        },
        invariant + ": " + text);
  };
  CHECK_THAT(faults("y = Clip <__note = 1> (x, , )"), Equals(""));
  CHECK_THAT(faults("y = Upsample (x, x) z = ImageScaler <scale = 1.0> (x)"), Equals(""));
  CHECK_THAT(faults("y = Softmax <axes = 1> (x)"), says("attribute", "did you mean 'axis'"));
  CHECK_THAT(faults("y = Softmax <axis = 1.0> (x)"), says("attribute", "int, but is float"));
  CHECK_THAT(faults("y = Concat (x, x)"), says("attribute", "needs the attribute 'axis'"));
  CHECK_THAT(faults("y = Constant ()"), says("attribute", "needs one value"));
  CHECK_THAT(faults("y = Gemm (x, , x)"), says("missing-operand", "input 1 (B)"));
  CHECK_THAT(faults("y, , z = DynamicQuantizeLinear (x)"), says("missing-operand", "output 1"));
  CHECK_THAT(faults("y = Sqrt (b)"), says("operand-type", "input 0 (X) is bool[2]"));
  CHECK_THAT(faults("y = Add (x, d)"), says("operand-type", "the same element type"));
  if (NewestOpset() >= 27) CHECK_THAT(faults("y = Det (x) z = Det (y)"), says("shape", "Det"));
  CHECK_THAT(faults("y = MaxUnpool <kernel_shape = [1], strides = [0]> (x, i)"),
             says("shape", "strides must be positive"));
  CHECK_THAT(faults("z = Constant <value_int = 0> () y = SplitToSequence (x, z)"), Equals(""));
  CHECK_THAT(faults(R"(y = If (c) <then_branch = a () => (p) { p = Neg (x) },
                                   other = b () => (q) { q = Abs (x) }>)"),
             says("attribute", "must be labelled 'else_branch'"));
  CHECK_THAT(faults(R"(y = Loop (, c, x) <body = l (int64 i, bool k, float[2,2] v)
                       => (float[2,2] n, float[2,2] o) { n = Neg (v) o = Neg (v) }>)"),
             says("operand-type", "a bool condition first"));
  CHECK_THAT(faults(R"(y = Scan (x) <num_scan_inputs = 2,
                       body = s (float[2] v) => (float[2] o) { o = Neg (v) }>)"),
             says("attribute", "num_scan_inputs is 2"));
}

TEST_CASE_METHOD(Io, "Types flow through ONNX's inference and through loops", "[onnx][schemas]") {
  const auto type = [&](std::string_view nodes, int opset = 17) {
    const auto module = Read(
        absl::StrCat("g (float[n,3,3] x, seq(float[m]) s, bool c) => () {", nodes, "}"), opset);
    Assume(*module, {.axis_names = true, .declared_shapes = true});
    CHECK_THAT(Faults(*module), Equals(""));
    return ToString(module->main().last()->output().type());
  };
  // The inference of an older ONNX was not compared with the runtime.
  CHECK(type("y = Det (x)") == (NewestOpset() >= 27 ? "f32[n]" : "f32[*]"));
  CHECK(type("u = Custom (x) y = IsNaN (u)") == "bool[*]");
  const std::string body = "<body = l (i, k) => (go, o) { go = Not (k) o = Neg (x) }>";
  CHECK(type("t = Constant <value = bool {1}> () y = Loop (, t) " + body) == "f32[?,n,3,3]");
  CHECK(type("y = Loop (, c) " + body) == "f32[*]");
  CHECK(type(R"(y = Scan (x) <num_scan_inputs = 1, scan_output_axes = [-1],
                body = b (v) => (o) { o = Neg (v) }>)") == "f32[3,3,n]");
  CHECK(type("y = Scan (, x) <num_scan_inputs = 1, body = b (v) => (o) { o = Neg (v) }>", 8) ==
        "f32[n,3,3]");
  CHECK(type("y = SequenceMap (s) <body = b (v) => (o) { o = IsNaN (v) }>") == "list<bool[m]>");
}

TEST_CASE_METHOD(Io, "Random operators have effects", "[onnx][schemas]") {
  const auto module = Read(R"(g (float x, bool c) => () <bool off = {0}> {
    a = RandomUniformLike (x)  b = Dropout (x, , c)  d = Dropout (x, , off)  e = Dropout (x) })");
  std::vector<Effects> effects;
  for (const Node& node : module->main().nodes()) effects.push_back(node.effects());
  using enum Effects;
  CHECK(effects == std::vector{kNone, kRandom, kRandom, kNone, kNone});
}

TEST_CASE_METHOD(Io, "An operator expands to its function at the graph's opset",
                 "[onnx][schemas]") {
  const auto expand = [&](std::string_view nodes, int opset) -> std::string {
    const auto module =
        Read(absl::StrCat("g (float[2,3] x, float[3] w) => (float[2,3] y) {", nodes, "}"), opset);
    Node& node = *module->main().first();
    Builder builder = Builder::Before(node);
    const auto results = node.def().expand(node, builder);
    if (!results) return module->main().first() == &node ? "declined" : "left a mess";
    node.ReplaceWith(*results);
    CHECK_THAT(Faults(*module), Equals(""));
    return Nodes(Proto(*module).graph());
  };
  CHECK_THAT(expand("y = HardSwish (x)", 14), ContainsSubstring("HardSigmoid"));
  CHECK_THAT(expand("y = Elu (x)", 18), ContainsSubstring("Exp"));
  CHECK_THAT(expand("y = Relu (x)", 15), ContainsSubstring("Max"));
  CHECK_THAT(expand("y = Gelu <approximate = \"tanh\"> (x)", 20), ContainsSubstring("Tanh"));
  CHECK_THAT(expand("y = LayerNormalization (x, w)", 17), ContainsSubstring("ReduceMean"));
  CHECK_THAT(expand("y = LayerNormalization (x, w)", 21), ContainsSubstring("ReduceMean"));
  // Its body needs CastLike, which came with opset 15.
  CHECK(expand("y = Relu (x)", 14) == "declined");
}

}  // namespace
}  // namespace tenon::onnx
