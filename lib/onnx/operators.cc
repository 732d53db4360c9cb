#include "tenon/onnx/operators.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "lib/older_packages/later_opsets.h"
#include "lib/onnx/kernels/kernels.h"
#include "lib/onnx/schemas/cannot_fail.h"
#include "lib/onnx/schemas/catalog.h"
#include "lib/onnx/schemas/control_flow.h"
#include "lib/onnx/schemas/rounding.h"
#include "lib/onnx/schemas/schema.h"
#include "lib/onnx/schemas/traits.h"
#include "lib/onnx/schemas/unknown_operators.h"
#include "lib/onnx/shapes/shapes.h"
#include "tenon/eval/folding.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/keys.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/op_names.h"
#include "tenon/onnx/runtime_operators.h"
#include "tenon/onnx/versions.h"
#include "tenon/rewrite/speculation.h"

namespace tenon::onnx {
namespace {

constexpr OpName kCommutative[] = {kAdd,  kAnd, kBitwiseAnd, kBitwiseOr, kBitwiseXor, kEqual, kMax,
                                   kMean, kMin, kMul,        kOr,        kSum,        kXor};
constexpr OpName kRandom[] = {kBernoulli,        kMultinomial,   kRandomNormal,
                              kRandomNormalLike, kRandomUniform, kRandomUniformLike};

Arity ArityOf(int min, int max) {
  return {static_cast<size_t>(min),
          max == std::numeric_limits<int>::max() ? Arity::kMany : static_cast<size_t>(max)};
}

Effects EffectsOfDropout(const Node& node) {
  const Value* training = node.optional_input(2);
  if (training == nullptr) return Effects::kNone;
  const Tensor* flag = training->constant_tensor();
  const bool is_off = flag != nullptr && flag->size() == 1 &&
                      flag->element_type() == ElementType::kBool && flag->IntAt(0) == 0;
  return is_off ? Effects::kNone : Effects::kRandom;
}

// A constant that the file refers to from outside the graph's nodes must stay as it is.
Effects EffectsOfConstant(const Node& node) {
  const bool is_named = node.num_outputs() == 1 && key::IsDescribed(node.output());
  return is_named ? Effects::kObservable : Effects::kNone;
}

// Import turns `value_int` and its like into `value`, but inlining a function can bring them back.
void DefineConstant(OpDef& def) {
  def.role = Role::kConstant;
  def.effects_of = EffectsOfConstant;
  def.verify = [verify = std::move(def.verify)](const Node& node, Checker& checker) {
    verify(node, checker);
    const size_t count = std::ranges::count_if(node.attributes(), [](const NamedAttribute& value) {
      return !value.name.starts_with("__");
    });
    if (count != 1 && !node.has_attribute_reference()) {
      checker.Fail("attribute", absl::StrCat("Constant needs one value, but has ", count));
    }
  };
  def.infer = [](const Node& node, Inference& inference) {
    Context& context = inference.context();
    for (const NamedAttribute& attribute : node.attributes()) {
      if (attribute.name == "value" && attribute.value.kind() == AttributeKind::kTensor) {
        inference.SetOutput(0, context.TypeOf(attribute.value));
      } else if (const Tensor tensor = SpelledConstant(attribute)) {
        inference.SetOutput(0, context.TypeOf(tensor));
      } else if (IsSparseTensor(attribute.value)) {
        inference.SetOutput(0, DenseTypeOf(context, attribute.value));
      }
    }
  };
  def.fold = [](const Node& node, Folding& folding) {
    for (const NamedAttribute& attribute : node.attributes()) {
      if (attribute.name == "value") return folding.SetOutput(0, attribute.value);
      if (const Tensor tensor = SpelledConstant(attribute)) return folding.SetOutput(0, tensor);
    }
    folding.Decline("the constant is sparse");
  };
}

OpDef InitializerDef() {
  OpDef def{.inputs = {0, 0}, .outputs = {1, 1}, .role = Role::kConstant};
  def.effects_of = EffectsOfConstant;
  def.verify = [](const Node& node, Checker& checker) {
    if (node.FindAttribute("value") == nullptr) {
      checker.Fail("attribute", "an initializer needs the attribute 'value'");
    }
  };
  def.infer = [](const Node& node, Inference& inference) {
    const Attribute& value = node.attribute("value");
    inference.SetOutput(0, IsSparseTensor(value) ? DenseTypeOf(inference.context(), value)
                                                 : inference.context().TypeOf(value));
  };
  return def;
}

// Runtimes give it to standard operators as a dense tensor, and to others as it is declared.
OpDef SparseInitializerDef() {
  OpDef def{.inputs = {0, 0}, .outputs = {1, 1}};
  def.effects_of = EffectsOfConstant;
  def.verify = [](const Node& node, Checker& checker) {
    const Attribute* value = node.FindAttribute("value");
    if (value == nullptr || !IsSparseTensor(*value)) {
      checker.Fail("attribute", "a sparse initializer needs the value {values, indices, dims}");
    }
  };
  def.infer = [](const Node& node, Inference& inference) {
    const Type dense = DenseTypeOf(inference.context(), node.attribute("value"));
    const bool is_sparse = node.output().declared_type().kind() == TypeKind::kSparseTensor;
    inference.SetOutput(0, is_sparse ? inference.context().SparseTensorType(dense) : dense);
  };
  return def;
}

// By domain, name, the version that they date from, and whether they stand in for a later one.
using Schemas =
    std::map<std::tuple<std::string, std::string, int, bool>, std::shared_ptr<const Schema>>;

std::optional<OpDef> Resolve(const OpName& name, int64_t version, Schemas& schemas) {
  // Where the graph imports none, this is the version that export will write.
  if (version == 0) version = DefaultVersion(name.domain());
  if (!name.overload().empty() || name == kGradient ||
      (name.domain().empty() && version < kOldestOpset)) {
    return std::nullopt;
  }
  const bool is_stand_in = name.domain().empty() && version > NewestOpset() &&
                           KeepsItsMeaning(name.name(), NewestOpset(), version);
  // Runtimes still run some deprecated operators, each in its own way, so those stay opaque.
  const std::shared_ptr<const pb::OpSchema> source =
      FindSchema(name, is_stand_in ? NewestOpset() : version);
  if (source == nullptr || source->deprecated()) return std::nullopt;

  auto& schema = schemas[{source->domain(), source->Name(), source->since_version(), is_stand_in}];
  if (schema == nullptr) schema = std::make_shared<const Schema>(source, is_stand_in);
  OpDef def;
  // Opsets that share a schema share this, so a function can be inlined from one into the other.
  def.data = schema;
  def.inputs = ArityOf(source->min_input(), source->max_input());
  def.outputs = ArityOf(source->min_output(), source->max_output());
  def.commutative = std::ranges::count(kCommutative, name) > 0;
  def.ignores_encodings = true;
  def.stays_apart = Quantizes(name) || Dequantizes(name);
  if (std::ranges::count(kRandom, name) > 0) def.effects = Effects::kRandom;
  if (name == kDropout) def.effects_of = EffectsOfDropout;
  def.verify = [schema](const Node& node, Checker& checker) { VerifyNode(*schema, node, checker); };
  def.infer = [schema](const Node& node, Inference& inference) {
    InferNode(*schema, node, inference);
  };
  if (name == kConstant) {
    DefineConstant(def);
    return def;
  }
  const bool has_graphs = source->attributes().size() > schema->attributes.size();
  if (has_graphs && !AddControlFlow(name, version, def)) return std::nullopt;
  if (!has_graphs && (source->HasFunction() || source->HasContextDependentFunction())) {
    def.expand = [schema](const Node& node, Builder& builder) {
      return ExpandNode(*schema, node, builder);
    };
  }
  if (name.domain().empty()) {
    AddShapeRules(name.name(), version, def);
    AddKernel(name.name(), version, def);
    AddRounding(name, def);
    AddTraits(name, version, def);
    def.hooks_read_only_types = HasTrait(def, Trait::kKeepsPositions) || name == kTranspose ||
                                name == kMatMul || name == kSoftmax;
  }
  return def;
}

}  // namespace

int64_t NewestOpset() { return NewestVersion(""); }

void RegisterDialect(Registry& registry) {
  registry.AddOperator(kInitializer, InitializerDef());
  registry.AddOperator(kSparseInitializer, SparseInitializerDef());
  registry.SetConstantOperator(kInitializer);
  // It is asked after the standard, which may take over one of its names.
  RegisterRuntimeOperators(registry);
  registry.AddOperatorResolver([schemas = Schemas()](const OpName& name, int64_t version) mutable {
    return Resolve(name, version, schemas);
  });
  CloseOwnDomains(registry);
  registry.shared<Speculation>().cannot_fail[""] = CannotFail;
  constexpr auto kRefuse = AnnotationPolicy::OnMerge::kRefuse;
  for (const std::string_view name : {key::kQuantization, key::kReferent}) {
    registry.AddAnnotation(
        name, {.follows_replacement = true, .follows_folding = true, .on_merge = kRefuse});
  }
  registry.AddAnnotation(key::kDevices, {.on_merge = kRefuse});
}

}  // namespace tenon::onnx
