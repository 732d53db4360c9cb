//   %fc = prim::GetAttr[name="fc"](%self)
//   %w = prim::GetAttr[name="weight"](%fc)   ->   %fc.weight = prim::Constant[value=...]()

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "passes/generic/dce.h"
#include "passes/torch/containers/python.h"
#include "passes/torch/findings.h"
#include "passes/torch/lowering/lowering.h"
#include "passes/torch/passes.h"
#include "passes/torch/weight_shapes.h"
#include "tenon/support/refusal.h"
#include "tenon/torch/reader.h"
#include "tenon/torch/safetensors.h"

namespace tenon::torch {
namespace {

bool IsObject(Type type) { return type.kind() == TypeKind::kOpaque; }

class Binder {
 public:
  Binder(Graph& graph, const Weights* weights) : graph_(graph), weights_(weights) {}

  absl::Status Run(PassContext& context) {
    has_self_ = graph_.num_arguments() > 0 && IsObject(graph_.argument().type());
    if (has_self_) paths_[&graph_.argument()] = "";
    BindParameterInputs();
    // Folding comes between, so that only what the model really reads has to be there.
    PythonFolder folder(graph_);
    folder.FoldAll(graph_);
    for (Node& node : graph_.Walk()) Bind(node);
    folder.FoldAll(graph_);
    EraseDeadCode(graph_);
    CheckBlock(graph_);
    if (!refusals_.empty()) return Refuse(context);
    CountRoundedScalars();
    warnings_.Report(context);
    if (has_self_ && !graph_.argument().has_uses()) graph_.EraseArgument(0);
    return absl::OkStatus();
  }

 private:
  const Tensor* FindTensor(std::string_view path) const {
    if (weights_ == nullptr) return nullptr;
    auto found = weights_->tensors.find(path);
    // safetensors' save_model keeps one of several tied weights, and names it in the metadata.
    if (const std::string* twin = FindLiteral(path);
        twin != nullptr && found == weights_->tensors.end()) {
      found = weights_->tensors.find(*twin);
    }
    return found != weights_->tensors.end() ? &found->second : nullptr;
  }
  const std::string* FindLiteral(std::string_view path) const {
    if (weights_ == nullptr) return nullptr;
    const auto found = weights_->metadata.find(path);
    return found != weights_->metadata.end() ? &found->second : nullptr;
  }

  // The weight's dtype, if that is one that Tenon lacks.
  const std::string* FindUnreadable(std::string_view path) const {
    if (weights_ == nullptr || FindTensor(path) != nullptr) return nullptr;
    const std::string* twin = FindLiteral(path);
    const auto found = weights_->unreadable.find(twin != nullptr ? std::string_view(*twin) : path);
    return found != weights_->unreadable.end() ? &found->second : nullptr;
  }
  bool AddIfUnreadable(const Node& node, std::string_view path) {
    const std::string* dtype = FindUnreadable(path);
    if (dtype == nullptr) return false;
    refusals_.Add(node, "torch-unsupported",
                  absl::StrCat("the weight '", path, "' has the unknown dtype ", Named(*dtype)));
    return true;
  }

  // One constant for each weight, however often it is fetched, so that writes to it are seen.
  Value& WeightConstant(const std::string& path, const Tensor& tensor) {
    Value*& constant = constants_[path];
    if (constant == nullptr) {
      Builder builder = Builder::AtStart(graph_);
      constant = &MakeConstant(builder, tensor);
      constant->SetName(path);
    }
    return *constant;
  }

  Value* BindTensor(const Node& node, const std::string& path, Type type) {
    const Tensor* tensor = FindTensor(path);
    if (tensor == nullptr || !HoldsTensors(type)) return nullptr;
    const Type actual = graph_.context().TypeOf(*tensor);
    if (Agree(actual, type)) return &WeightConstant(path, *tensor);
    AddMisshapen(node, path, actual, ToString(type));
    return nullptr;
  }

  // The exporter's own graphs take the parameters as inputs, under their dotted names.
  void BindParameterInputs() {
    for (size_t i = graph_.num_arguments(); !has_self_ && i-- > 0;) {
      Value& input = graph_.argument(i);
      const std::string name = graph_.input_ports()[i].name;
      if (Value* weight = BindTensor(graph_.boundary(), name, input.type())) {
        input.ReplaceAllUsesWith(*weight);
      } else if (input.has_uses()) {
        AddIfUnreadable(graph_.boundary(), name);
        continue;
      } else if (FindUnreadable(name) == nullptr) {
        continue;
      }
      graph_.EraseArgument(i);
    }
  }

  // A scripted RNN reads its parameters from one list.
  Value* BindFlatWeights(Builder& builder, std::string_view prefix, Type type) {
    std::vector<Value*> all;
    for (int layer = 0; FindTensor(absl::StrCat(prefix, "weight_ih_l", layer)) != nullptr;
         ++layer) {
      for (const char* direction : {"", "_reverse"}) {
        for (const char* kind : {"weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"}) {
          const std::string path = absl::StrCat(prefix, kind, "_l", layer, direction);
          AddIfUnreadable(builder.anchor(), path);
          if (const Tensor* tensor = FindTensor(path))
            all.push_back(&WeightConstant(path, *tensor));
        }
      }
    }
    return all.empty() ? nullptr : &MakeContainer(builder, kListConstruct, all, type);
  }

  Value* BindAttribute(Node& node, const std::string& path, std::string_view name) {
    const Type type = node.output().type();
    Builder builder = Builder::Before(node);
    if (Value* weight = BindTensor(node, path, type)) return weight;
    if (FindUnreadable(path) != nullptr) return nullptr;
    if (IsNone(node.output())) return &MakeConstant(builder, Attribute::None());
    if (const std::string* literal = FindLiteral(path)) {
      const absl::StatusOr<Value*> value = ReadLiteral(builder, *literal, type);
      if (value.ok()) return *value;
      refusals_.Add(node, "torch-misshapen-weight",
                    absl::StrCat("the attribute '", path, "': ", value.status().message()));
      return nullptr;
    }
    if (name == "training" && type.kind() == TypeKind::kBool) return &MakeConstant(builder, false);
    if (name == "_flat_weights")
      return BindFlatWeights(builder, absl::StripSuffix(path, name), type);
    if (type.kind() == TypeKind::kOptional && type.part(0).is_tensor() && weights_ != nullptr) {
      warnings_.Add(
          node, "torch-absent-weight",
          absl::StrCat("an optional '", name, "' that is not among the weights is taken as None"));
      return &MakeConstant(builder, Attribute::None());
    }
    return nullptr;
  }

  // The file may hold a constant that the text rounds or leaves out, under its name there: "%12".
  Value* BindConstant(Node& node) {
    const Value& printed = node.output();
    if (!printed.type().is_tensor()) return nullptr;
    const std::string path = absl::StrCat("%", printed.name());
    const Tensor* tensor = FindTensor(path);
    if (tensor == nullptr) return nullptr;
    const Type actual = graph_.context().TypeOf(*tensor);
    if (!Agree(actual, printed.type())) {
      AddMisshapen(node, path, actual, ToString(printed.type()));
      return nullptr;
    }
    // A copy of a scalar, which type promotion may have to take for a number and not a weight.
    auto [copy, bytes] = Tensor::Allocate(tensor->element_type(), {});
    if (tensor->rank() == 0) std::ranges::copy(tensor->bytes(), bytes.begin());
    Builder builder = Builder::Before(node);
    Value& exact = MakeConstant(builder, tensor->rank() == 0 ? copy : *tensor);
    exact.SetName(printed.name());
    return &exact;
  }

  void Bind(Node& node) {
    Value* value = nullptr;
    if (node.Is(kOmittedConstant) || node.Is(kConstant)) {
      value = BindConstant(node);
    } else if (node.Is(kGetAttr) && paths_.contains(&node.input())) {
      const std::string& name = node.attribute("name").AsString();
      const std::string& owner = paths_[&node.input()];
      const std::string path = owner.empty() ? name : absl::StrCat(owner, ".", name);
      paths_[&node.output()] = path;
      if (!IsObject(node.output().type())) value = BindAttribute(node, path, name);
    }
    if (value != nullptr) node.ReplaceWith({value});
  }

  void AddMisshapen(const Node& node, std::string_view path, Type actual, std::string_view wanted) {
    refusals_.Add(node, "torch-misshapen-weight",
                  absl::StrCat("the weight '", path, "' is ", ToString(actual),
                               ", but the graph needs ", wanted));
  }

  // "the file has 'module.fc.weight'"
  std::string AdviceOn(const std::string& path, Type type) const {
    if (!HoldsTensors(type)) {
      return "save a scripted module's plain attributes as the file's metadata: see "
             "docs/use/pytorch.md";
    }
    for (const auto& [name, tensor] : weights_->tensors) {
      if (name.ends_with("." + path) || path.ends_with("." + name)) {
        return absl::StrCat("the file has '", name, "': save the module that was traced");
      }
    }
    return "state_dict() leaves out buffers that are not persistent, and tensors that are plain "
           "attributes: see docs/use/pytorch.md";
  }

  void CheckAttribute(const Node& node) {
    const auto path = paths_.find(&node.output());
    const Type type = node.output().type();
    if (path != paths_.end() && AddIfUnreadable(node, path->second)) return;
    if (path == paths_.end()) {
      refusals_.Add(node, "torch-unsupported",
                    "an attribute is read from an object other than the module");
    } else if (weights_ == nullptr && !IsObject(type)) {
      refusals_.Add(node, "torch-missing-weight", "the model reads weights, but none were given",
                    Hint{"pass them with ", "weights", "FILE.safetensors"});
    } else if (!IsObject(type) && FindTensor(path->second) == nullptr &&
               FindLiteral(path->second) == nullptr) {
      refusals_.Add(node, "torch-missing-weight",
                    absl::StrCat(HoldsTensors(type) ? "the weight '" : "the attribute '",
                                 path->second, "' is missing"),
                    AdviceOn(path->second, type));
    } else if (!IsObject(type) && refusals_.empty()) {
      AddMisshapen(node, path->second, graph_.context().TypeOf(*FindTensor(path->second)),
                   ToString(type));
    }
  }

  void Check(const Node& node) {
    if (node.Is(kGetAttr)) return CheckAttribute(node);
    if (node.Is("prim::CallMethod") || node.Is("prim::CallFunction")) {
      refusals_.Add(node, "torch-not-inlined", "the graph calls code that the text does not hold",
                    "print module.inlined_graph, not module.graph");
      return;
    }
    for (const Value* operand : node.inputs()) {
      if (operand == nullptr || !IsObject(operand->type()) || !paths_.contains(operand)) continue;
      refusals_.Add(
          node, "torch-unsupported",
          node.Is(kSetAttr)
              ? absl::StrCat("the model assigns to its attribute '", node.StringOr("name", ""), "'")
          : node.is_boundary() ? "a module is returned"
                               : absl::StrCat("a module is passed to ", ToString(node.name())),
          "ONNX keeps no state: pass it in and return it");
    }
    if (!node.Is(kConstant) || !constants_.contains(node.output().name())) return;
    for (const Use& use : node.output().uses()) {
      const std::string wanted = UnmetExpectation(use);
      if (!wanted.empty())
        AddMisshapen(use.user(), node.output().name(), node.output().type(), wanted);
    }
  }

  void CheckBlock(const Block& block) {
    for (const Node& node : block.nodes()) {
      Check(node);
      for (const Block& child : node.children()) CheckBlock(child);
    }
    Check(block.boundary());
  }

  // Those that the file gives have been replaced. A rounded table is reported as it is lowered.
  void CountRoundedScalars() {
    for (Node& node : graph_.Walk(kConstant)) {
      const Tensor* tensor = node.output().constant_tensor();
      if (node.annotations().Find(kRounded) == nullptr || tensor == nullptr ||
          tensor->size() != 1) {
        continue;
      }
      warnings_.Add(node, "torch-rounded-scalar",
                    "the text holds only six digits of float scalars that the weights do not give",
                    "save the graph with save_for_tenon.py, which keeps them exact: see "
                    "docs/use/pytorch.md");
      node.Annotate(kRounded, {});
    }
  }

  // The user should hear of unsupported operators now, and not after mending the weights.
  absl::Status Refuse(PassContext& context) {
    for (const Node& node : graph_.Walk()) AddIfUnsupported(node, refusals_);
    return refusals_.Refuse(context, "the model's weights cannot be bound");
  }

  Graph& graph_;
  const Weights* weights_;
  bool has_self_ = false;
  absl::flat_hash_map<const Value*, std::string> paths_;
  absl::flat_hash_map<std::string, Value*> constants_;
  Findings refusals_;
  Findings warnings_{Severity::kWarning};
};

absl::Status BindWeights(Module& module, PassContext& context) {
  if (absl::Status status = RequireOneGraph(module, context); !status.ok()) return status;
  const std::string& path = context.option("file").AsString();
  if (path.empty()) return Binder(module.main(), context.host<Weights>()).Run(context);
  const auto file = InputFile::Open(path);
  const absl::StatusOr<Weights> weights = file.ok() ? ReadSafetensors(*file) : file.status();
  if (!weights.ok()) return context.Refuse(std::string(weights.status().message()));
  return Binder(module.main(), &*weights).Run(context);
}

}  // namespace

void RegisterBindWeights(Registry& registry) {
  registry.AddInvariant(
      {kNoAttributes, "No attribute of a module is read", [](const Node& node, Checker& checker) {
         if (node.Is(kGetAttr)) checker.Fail("prim::GetAttr is not bound");
       }});
  registry
      .AddPass("torch-bind-weights", "Replaces a module's attributes with their values",
               BindWeights)
      .Option("file", "", "The .safetensors file")
      .Promises(kNoAttributes)
      .ChangesInterface();
}

}  // namespace tenon::torch
