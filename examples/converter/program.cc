// Writes the program: the host's steps, then each kernel's instructions.
//
//   kernel kernel_0 scratch 8192
//     input @4096 f32[1,16,16,3]
//     Conv @0, @4096, weights@0, weights@448 strides=[1, 1] activation=relu

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <sstream>

#include "npu.h"
#include "tenon/text/text.h"

namespace npu {
namespace {

using namespace tenon;

class ProgramWriter {
 public:
  Program Write(const Module& module) && {
    WriteHostBlock("host", module.main(), "");
    for (const Graph* function : module.functions()) {
      if (function->name().domain() == kKernelDomain) {
        WriteKernel(*function);
      } else {
        WriteHostBlock(ToString(function->name()), *function, "");
      }
    }
    return std::move(program_);
  }

 private:
  void WriteHostBlock(std::string_view title, const Block& block, const std::string& indent) {
    Line(indent, title, " ", Places(block.arguments().ToVector()));
    for (const Node& node : block.nodes()) {
      if (node.num_outputs() == 1 && node.output().constant_tensor() != nullptr) continue;
      Line(indent, "  ", Places(node.outputs().ToVector()), " = ", ToString(node.name()), " ",
           Places(node.inputs().ToVector()), Settings(node));
      for (const Block& child : node.children()) {
        WriteHostBlock(child.label(), child, indent + "    ");
      }
    }
    Line(indent, "  return ", Places(block.results().ToVector()));
  }

  void WriteKernel(const Graph& kernel) {
    Line("\nkernel ", kernel.name().name(), " scratch ", kScratchBytes.Get(kernel).value_or(0));
    for (const Value& input : kernel.arguments()) {
      Line("  input ", Place(&input), " ", ToString(input.type()));
    }
    for (const Node& node : kernel.nodes()) {
      if (!IsInstruction(node)) continue;
      Line("  ", node.name().name(), " ", Place(&node.output()), ", ",
           Places(node.inputs().ToVector()), Settings(node), " -> ",
           ToString(node.output().type()));
    }
    for (const Value* output : kernel.results()) Line("  output ", Place(output));
  }

  static std::string Settings(const Node& node) {
    std::string text;
    for (const auto& [name, value] : node.attributes()) {
      const bool is_custom = value.kind() == AttributeKind::kCustom;
      text.append(" ").append(name).append("=");
      text.append(is_custom ? value.custom_text() : ToString(value));
    }
    return text;
  }

  std::string Places(const std::vector<Value*>& values) {
    return absl::StrJoin(values, ", ",
                         [&](std::string* out, const Value* value) { *out += Place(value); });
  }

  std::string Place(const Value* value) {
    if (value == nullptr) return "_";
    if (const std::optional<int64_t> offset = kOffset.Get(*value))
      return absl::StrCat("@", *offset);
    const Tensor* tensor = value->constant_tensor();
    if (tensor == nullptr) return absl::StrCat("%", value->id());
    const auto [entry, is_new] = weight_offsets_.try_emplace(value, program_.weights.size());
    if (is_new) {
      program_.weights.append(reinterpret_cast<const char*>(tensor->bytes().data()),
                              tensor->bytes().size());
    }
    return absl::StrCat("weights@", entry->second, ":", ToString(value->type()));
  }

  template <class... Pieces>
  void Line(const Pieces&... pieces) {
    std::ostringstream line;
    (line << ... << pieces) << '\n';
    program_.listing += line.str();
  }

  Program program_;
  std::unordered_map<const Value*, size_t> weight_offsets_;
};

}  // namespace

Program WriteProgram(const Module& module) { return ProgramWriter().Write(module); }

}  // namespace npu
