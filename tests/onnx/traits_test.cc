// The table of traits against the kernels, which other tests compare with ONNX Runtime.

#include "lib/onnx/schemas/traits.h"

#include <map>

#include "tenon/ir/context.h"
#include "tenon/onnx/evaluate.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/op_names.h"
#include "tenon/onnx/operators.h"
#include "tests/onnx/trait_laws.h"

namespace tenon::onnx {
namespace {

// What steers an operator in these tests.
struct Steering {
  std::vector<Tensor> inputs;
  std::vector<NamedAttribute> attributes;
};

Steering SteeringOf(const OpName& op) {
  const auto ints = [](const Shape& values) { return Tensor::Vector(values); };
  const std::map<std::string_view, Steering> all = {
      {"BitShift", {{}, {{"direction", "LEFT"}}}},
      {"Cast", {{}, {{"to", 6}}}},
      {"CastLike", {{ints({1, 2, 3, 4, 5})}}},
      {"Clip", {{Tensor::Scalar(0.0F), Tensor::Scalar(1.0F)}}},
      {"Mod", {{}, {{"fmod", 1}}}},
      {"Reshape", {{ints({4, -1})}}},
      {"Unsqueeze", {{ints({1})}}},
      {"Compress", {{trait_laws::Drawn(ElementType::kBool, {9}, 0)}}},
      {"Concat", {{}, {{"axis", 1}}}},
      {"DepthToSpace", {{}, {{"blocksize", 2}}}},
      {"SpaceToDepth", {{}, {{"blocksize", 2}}}},
      {"Expand", {{ints({3, 1, 1, 1})}}},
      {"Gather", {{ints({3, 0})}, {{"axis", 1}}}},
      {"GatherElements", {{ints({3, 0}).Reshaped({1, 2, 1, 1})}, {{"axis", 1}}}},
      {"GatherND", {{ints({0, 2})}}},
      {"Slice", {{ints({0, 1}), ints({1, 3})}}},
      {"Split", {{ints({4})}, {{"axis", 1}}}},
      {"Tile", {{ints({1, 2, 1, 2})}}},
      {"ArgMax", {{}, {{"axis", 2}}}},
      {"ArgMin", {{}, {{"axis", 2}}}}};
  const auto found = all.find(op.name());
  return found != all.end() ? found->second : Steering();
}

trait_laws::Compute KernelOf(const OpName& op, Steering steering) {
  return [op, steering = std::move(steering)](std::vector<Tensor> inputs) {
    inputs.insert(inputs.end(), steering.inputs.begin(), steering.inputs.end());
    const std::optional<Tensor> result = Evaluate(op, inputs, steering.attributes);
    REQUIRE(result);
    return *result;
  };
}

// For each data input, the first of a few element types that the schema takes.
std::vector<ElementType> DataTypesOf(Context& context, const OpName& op, const OpDef& def) {
  const OpSignature signature = OpSignature::Find(op, NewestOpset()).value();
  const size_t count = def.data_inputs == 1 ? 1 : std::min<size_t>(def.inputs.max, 3);
  std::vector<ElementType> types;
  for (size_t i = 0; i < count; ++i) {
    for (const ElementType type :
         {ElementType::kFloat32, ElementType::kUInt32, ElementType::kBool}) {
      if (types.size() == i && signature.Takes(i, context.TensorType(type))) types.push_back(type);
    }
  }
  return types;
}

TEST_CASE("Each ONNX operator computes as its traits say", "[traits]") {
  Context context;
  RegisterDialect(context.registry());
  for (const TraitRow& row : TraitTable()) {
    for (const OpName& op : row.names) {
      INFO(op.name());
      const Operator& known = context.GetOperator(op, NewestOpset());
      // An older ONNX lacks some.
      if (!known.is_known) continue;
      const OpDef& def = known.def;
      REQUIRE(HasTrait(def, row.traits));
      const trait_laws::Compute kernel = KernelOf(op, SteeringOf(op));
      if (HasTrait(def, Trait::kKeepsPositions)) {
        const std::vector<ElementType> types = DataTypesOf(context, op, def);
        const size_t choices = HasTrait(def, Trait::kElementwise) ? types.size() : 1;
        for (size_t full = 0; full < choices; ++full)
          trait_laws::CheckPositions(kernel, types, full);
      }
      if (HasTrait(def, Trait::kMovesData)) {
        trait_laws::CheckMovement(kernel, {1, 4, 2, 2}, HasTrait(def, Trait::kReshapes));
      }
      if (HasTrait(def, Trait::kReducesNamedAxes)) {
        for (const int keeps : {0, 1}) {
          const Steering steering = {{}, {{"axes", Shape{2}}, {"keepdims", keeps}}};
          trait_laws::CheckReduction(KernelOf(op, steering), keeps != 0);
        }
      } else if (HasTrait(def, Trait::kReduction)) {
        trait_laws::CheckReduction(kernel, /*keeps_dims=*/true);
      }
    }
  }
}

}  // namespace
}  // namespace tenon::onnx
