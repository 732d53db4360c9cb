#include "lib/debug/kernel_executor.h"

#include <absl/strings/str_cat.h>

#include "lib/core/rewrite/interpreter.h"
#include "lib/core/support/status_macros.h"
#include "lib/debug/expansion.h"
#include "lib/debug/observe.h"
#include "tenon/ir/clone.h"
#include "tenon/ir/context.h"
#include "tenon/pass/registry.h"

namespace tenon::debug {
namespace {

using Kernels = std::map<std::string, Kernel>;
using Results = absl::StatusOr<std::vector<Attribute>>;

class KernelProgram final : public Program {
 public:
  KernelProgram(const Module& module, Kernels kernels, Executor* others, FoldAllowance allowance)
      : module_(Clone(module)),
        kernels_(std::move(kernels)),
        others_(others),
        allowance_(allowance) {}

  absl::StatusOr<Values> Run(const Values& inputs) override {
    const Graph& graph = module_->main();
    interpreter_ = {};
    for (const Value& argument : graph.arguments()) {
      const Port& port = graph.input_ports()[argument.index()];
      const auto found = inputs.find(port.name);
      const Attribute& given = found != inputs.end() ? found->second : port.default_value;
      if (given.is_null()) {
        return absl::InvalidArgumentError(absl::StrCat("the input '", port.name, "' is missing"));
      }
      interpreter_.Bind(argument, given);
    }
    for (const Node& node : graph.nodes()) TENON_RETURN_IF_ERROR(RunNode(node));
    Values outputs;
    for (size_t i = 0; i < graph.num_results(); ++i) {
      outputs[graph.output_ports()[i].name] = interpreter_.Bound(graph.result(i));
    }
    return outputs;
  }

 private:
  absl::Status RunNode(const Node& node) {
    Results results = absl::InvalidArgumentError(
        absl::StrCat(ToString(node.name()), " reads a value that no node before it gives"));
    const auto evaluate = [&](std::span<const Attribute> inputs) {
      results = Evaluate(node, inputs);
      return results.ok() ? std::optional(*results) : std::nullopt;
    };
    if (!interpreter_.Run(node, evaluate)) return results.status();
    for (const Value& output : node.outputs()) {
      if (output.has_uses() && interpreter_.Bound(output).is_null()) {
        return absl::UnimplementedError(
            absl::StrCat("the kernel of ", ToString(node.name()), " left an output unset"));
      }
    }
    return absl::OkStatus();
  }

  Results Evaluate(const Node& node, std::span<const Attribute> inputs) {
    if (node.num_outputs() == 1 && node.output().constant() != nullptr) {
      return std::vector{*node.output().constant()};
    }
    const std::string name = ToString(node.name());
    if (const auto kernel = kernels_.find(name); kernel != kernels_.end()) {
      return kernel->second(node, inputs);
    }
    if (node.def().fold && (others_ == nullptr || !node.name().domain().empty())) {
      Folding folding(inputs, node.num_outputs(), allowance_);
      const std::unique_ptr<Module> closed = node.num_blocks() > 0 ? EmptyCopy() : nullptr;
      const Node* copy = closed != nullptr ? CopyWithConstants(node, closed->main()) : nullptr;
      node.def().fold(copy != nullptr ? *copy : node, folding);
      if (folding.outcome() == Folding::Outcome::kFolded) return folding.outputs();
    }
    if (others_ == nullptr) return absl::UnimplementedError("no kernel runs " + name);
    return Delegate(node);
  }

  // A `fold` hook is given only the operands, so what the node's blocks read becomes constant.
  // Null if it cannot.
  const Node* CopyWithConstants(const Node& node, Graph& graph) const {
    if (graph.context().registry().constant_operator().empty()) return nullptr;
    Builder builder = Builder::AtEnd(graph);
    ValueMap map;
    for (const Value* value : ValuesRead(node)) {
      const Attribute known = interpreter_.Bound(*value);
      if (known.kind() != AttributeKind::kTensor) return nullptr;
      if (!map.Contains(*value)) map.Set(*value, builder.Constant(known).get());
    }
    return &Clone(node, builder, map);
  }

  // Runs a model of this node alone.
  Results Delegate(const Node& node) {
    const std::unique_ptr<Module> single = EmptyCopy();
    Graph& graph = single->main();
    Values inputs;
    ValueMap map;
    for (const Value* value : ValuesRead(node)) {
      if (map.Contains(*value)) continue;
      const std::string name = absl::StrCat("tenon.input.", inputs.size());
      const Attribute& given = inputs[name] = interpreter_.Bound(*value);
      const bool is_tensor =
          given.kind() == AttributeKind::kTensor && value->type().kind() != TypeKind::kOptional;
      map.Set(*value,
              &graph.AddInput(name, is_tensor ? single->context().TypeOf(given) : value->type()));
    }
    Builder builder = Builder::AtEnd(graph);
    const auto output_name = [](size_t index) { return absl::StrCat("tenon.output.", index); };
    for (Value& output : Clone(node, builder, map).outputs()) {
      if (!output.is_absent()) graph.AddOutput(output_name(output.index()), output);
    }
    TENON_ASSIGN_OR_RETURN(const auto program, others_->Load(*single));
    TENON_ASSIGN_OR_RETURN(Values outputs, program->Run(inputs));
    std::vector<Attribute> results(node.num_outputs());
    for (size_t i = 0; i < results.size(); ++i) results[i] = outputs[output_name(i)];
    return results;
  }

  // The module's metadata, opsets and functions, around an empty main graph.
  std::unique_ptr<Module> EmptyCopy() const {
    auto copy = std::make_unique<Module>(module_->context());
    for (const auto& [key, value] : module_->annotations()) copy->Annotate(key, value);
    for (const Opset& opset : module_->main().opsets()) {
      copy->main().SetOpset(opset.domain, opset.version);
    }
    for (const Graph* function : module_->functions()) {
      ValueMap map;
      CloneInto(*function, copy->AddFunction(function->name()), map);
    }
    return copy;
  }

  std::unique_ptr<Module> module_;
  Kernels kernels_;
  Executor* others_;
  FoldAllowance allowance_;
  Interpreter interpreter_;
};

class KernelExecutor final : public Executor {
 public:
  KernelExecutor(Kernels kernels, Executor* others, FoldAllowance allowance)
      : kernels_(std::move(kernels)), others_(others), allowance_(allowance) {}

  absl::StatusOr<std::unique_ptr<Program>> Load(const Module& module) override {
    // What is in a block goes with its node, to a kernel or to `others_`.
    const auto lacks_kernel = [this](const Node& node) {
      return node.block().owner() == nullptr && IsForeign(node) && !node.def().fold &&
             !kernels_.contains(ToString(node.name()));
    };
    TENON_ASSIGN_OR_RETURN(const auto plain, Expanded(module, lacks_kernel));
    return std::make_unique<KernelProgram>(plain != nullptr ? *plain : module, kernels_, others_,
                                           allowance_);
  }

 private:
  Kernels kernels_;
  Executor* others_;
  FoldAllowance allowance_;
};

}  // namespace

std::unique_ptr<Executor> MakeKernelExecutor(Kernels kernels, Executor* others) {
  return std::make_unique<KernelExecutor>(std::move(kernels), others,
                                          FoldAllowance{INT64_MAX, INT64_MAX});
}

std::unique_ptr<Executor> MakeFoldingExecutor(FoldAllowance allowance) {
  return std::make_unique<KernelExecutor>(Kernels(), nullptr, allowance);
}

}  // namespace tenon::debug
