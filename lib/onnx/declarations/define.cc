// Makes an OpDef of each declaration.

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "lib/core/support/status_macros.h"
#include "lib/onnx/declarations/declaration.h"
#include "tenon/onnx/declarations.h"
#include "tenon/onnx/descriptions.h"
#include "tenon/onnx/onnx.h"
#include "tenon/onnx/operators.h"
#include "tenon/onnx/runtime_operators.h"
#include "tenon/onnx/shape_rules.h"
#include "tenon/onnx/versions.h"
#include "tenon/pass/registry.h"
#include "tenon/support/refusal.h"
#include "tenon/support/wording.h"

namespace tenon::onnx {
namespace declarations {
namespace {

using shapes::Dims;

// What one node makes of a declaration's names. Each Bind returns false on a contradiction.
class Bindings {
 public:
  bool BindTensor(const TensorPattern& pattern, Type type) {
    if (!type.is_tensor()) return type.is_unknown();
    ElementType wanted = pattern.element;
    if (const ElementType element = type.element_type(); element != ElementType::kUnknown) {
      if (!pattern.element_name.empty()) {
        wanted = elements_.try_emplace(pattern.element_name, element).first->second;
      }
      if (wanted != ElementType::kUnknown && wanted != element) return false;
    }
    return !pattern.sizes || !type.has_rank() || Bind(*pattern.sizes, type.dims());
  }

  // Expressions were simplified as if no name were negative, so such a value is unknown.
  bool BindIntegers(const Entries& entries, Dims values) {
    for (Dim& value : values) {
      if (value.lower_bound() < 0) value = Dim();
    }
    return Bind(entries, values);
  }

  bool BindInteger(const std::string& name, int64_t value) {
    if (const auto element = ElementTypeFromNumber(value)) elements_.try_emplace(name, *element);
    return value < 0 || Merge(sizes_[name], value);
  }

  // Nothing if its runs do not broadcast.
  std::optional<Type> TypeOf(const TensorPattern& pattern, Context& context) const {
    const auto named = elements_.find(pattern.element_name);
    const ElementType element = named != elements_.end() ? named->second : pattern.element;
    if (!pattern.sizes) return context.TensorType(element);
    Dims dims;
    for (const Entry& entry : *pattern.sizes) {
      if (entry.runs.empty()) dims.push_back(ValueOf(entry.size));
      Dims together;
      for (const std::string& name : entry.runs) {
        const auto run = runs_.find(name);
        if (run == runs_.end()) return context.TensorType(element);
        if (shapes::BroadcastInto(together, run->second)) return std::nullopt;
      }
      dims.insert(dims.end(), together.begin(), together.end());
    }
    return context.TensorType(element, dims);
  }

 private:
  static bool Merge(Dim& known, Dim actual) {
    if (shapes::Conflict(known, actual)) return false;
    known = shapes::Unify(known, actual);
    return true;
  }

  Dim ValueOf(Dim size) const {
    return Substitute(size, [&](std::string_view name) {
      const auto found = sizes_.find(name);
      return found != sizes_.end() ? found->second : Dim();
    });
  }

  bool BindRun(const std::string& name, std::span<const Dim> actual) {
    Dims& known = runs_.try_emplace(name, actual.size()).first->second;
    if (known.size() != actual.size()) return false;
    for (size_t i = 0; i < known.size(); ++i) {
      if (!Merge(known[i], actual[i])) return false;
    }
    return true;
  }

  bool BindSize(Dim declared, Dim actual) {
    if (declared.symbol().empty()) return !shapes::Conflict(ValueOf(declared), actual);
    return Merge(sizes_[std::string(declared.symbol())], actual);
  }

  bool Bind(const Entries& entries, std::span<const Dim> actual) {
    const auto singles = static_cast<size_t>(
        std::ranges::count_if(entries, [](const Entry& entry) { return entry.runs.empty(); }));
    if (singles == entries.size() ? actual.size() != singles : actual.size() < singles)
      return false;
    const size_t run_length = actual.size() - singles;
    for (const Entry& entry : entries) {
      const bool is_single = entry.runs.empty();
      const std::span<const Dim> own = actual.first(is_single ? 1 : run_length);
      if (!(is_single ? BindSize(entry.size, own[0]) : BindRun(entry.runs[0], own))) return false;
      actual = actual.subspan(own.size());
    }
    return true;
  }

  std::map<std::string, Dim, std::less<>> sizes_;
  std::map<std::string, Dims, std::less<>> runs_;
  std::map<std::string, ElementType, std::less<>> elements_;
};

std::string SubjectOf(const Declaration& declaration) {
  return Printable(ToString(declaration.op()));
}
std::string OriginOf(const Declaration& declaration) {
  return "it is declared at " + Printable(declaration.place);
}

const Attribute& GivenOrDefault(const Node& node, const DeclaredAttribute& attribute) {
  const Attribute* given = node.FindAttribute(attribute.name);
  return given != nullptr ? *given : attribute.fallback;
}

// A node may leave out inputs and outputs, as optional ones are.
void VerifyDeclared(const Declaration& declaration, const Node& node, Checker& checker) {
  const auto limit = [&](size_t count, size_t most, std::string_view noun) {
    if (count <= most) return;
    checker
        .Fail("arity", absl::StrCat(SubjectOf(declaration), " has ", Plural(count, noun),
                                    ", but is declared with ", most))
        .Note(OriginOf(declaration));
  };
  if (!declaration.takes_more_inputs) limit(node.num_inputs(), declaration.inputs.size(), "input");
  limit(node.num_outputs(), declaration.outputs.size(), "output");
  for (const DeclaredAttribute& attribute : declaration.attributes) {
    const AttributeKind kind = GivenOrDefault(node, attribute).kind();
    const AttributeKind wanted = attribute.entries ? AttributeKind::kInts : AttributeKind::kInt;
    if (kind == wanted || kind == AttributeKind::kReference) continue;
    checker
        .Fail("attribute", absl::StrCat(SubjectOf(declaration), " needs the attribute ",
                                        Named(attribute.name), " of the kind ", ToString(wanted)))
        .Note(OriginOf(declaration));
  }
}

bool BindAttributes(const Declaration& declaration, const Node& node, Inference& inference,
                    Bindings& bindings) {
  for (const DeclaredAttribute& attribute : declaration.attributes) {
    const Attribute& value = GivenOrDefault(node, attribute);
    const bool fits = attribute.entries
                          ? bindings.BindIntegers(*attribute.entries, Dims(value.AsInts().begin(),
                                                                           value.AsInts().end()))
                          : bindings.BindInteger(attribute.name, value.AsInt());
    if (fits) continue;
    inference
        .Fail("attribute",
              absl::StrCat("attribute ", Named(attribute.name), " of ", SubjectOf(declaration),
                           " is ", ToString(value), ", which does not fit its declaration"))
        .Note(OriginOf(declaration));
    return false;
  }
  return true;
}

bool BindInputs(const Declaration& declaration, const Node& node, Inference& inference,
                Bindings& bindings) {
  for (size_t i = 0; i < declaration.inputs.size(); ++i) {
    const DeclaredInput& input = declaration.inputs[i];
    bool fits = !input.type || bindings.BindTensor(*input.type, inference.input(i));
    if (const auto contents = input.contents ? inference.contents(i) : std::nullopt) {
      fits = fits && bindings.BindIntegers(*input.contents, {contents->begin(), contents->end()});
    }
    if (fits) continue;
    inference
        .Fail(absl::StrCat("input ", i, " of ", SubjectOf(declaration), " is ",
                           ToString(inference.input(i)), ", which does not fit ",
                           Printable(input.text)))
        .About(node.input(i))
        .Note(OriginOf(declaration));
    return false;
  }
  return true;
}

void InferDeclared(const Declaration& declaration, const Node& node, Inference& inference) {
  Bindings bindings;
  if (!BindAttributes(declaration, node, inference, bindings)) return;
  // The second round checks expressions over names that a later size gives.
  for (int round = 0; round < 2; ++round) {
    if (!BindInputs(declaration, node, inference, bindings)) return;
  }
  for (size_t i = 0; i < declaration.outputs.size(); ++i) {
    const DeclaredOutput& output = declaration.outputs[i];
    if (output.like_input) inference.SetOutput(i, inference.input(*output.like_input));
    if (!output.type) continue;
    const std::optional<Type> type = bindings.TypeOf(*output.type, inference.context());
    if (!type) {
      inference.Fail(absl::StrCat("the inputs of ", SubjectOf(declaration), " do not broadcast"))
          .Note(OriginOf(declaration));
      return;
    }
    inference.SetOutput(i, *type);
  }
}

OpDef DefinitionOf(const std::shared_ptr<const Declaration>& declaration) {
  OpDef def;
  def.ignores_encodings = true;
  def.stays_apart = Quantizes(declaration->op()) || Dequantizes(declaration->op());
  def.effects = declaration->effects;
  if (def.effects == Effects::kObservable) def.aliased_inputs = ~0U;
  def.verify = [declaration](const Node& node, Checker& checker) {
    VerifyDeclared(*declaration, node, checker);
  };
  const auto is_typed = [](const DeclaredOutput& output) {
    return output.like_input || output.type;
  };
  if (std::ranges::any_of(declaration->outputs, is_typed)) {
    def.infer = [declaration](const Node& node, Inference& inference) {
      InferDeclared(*declaration, node, inference);
    };
  }
  return def;
}

// What a registry has been given.
struct Declared {
  std::vector<std::string> files;
  // By the operator's qualified name.
  absl::flat_hash_map<std::string, std::string> places;
};

// Stock rules know a standard operator by its name. One of ONNX Runtime's may be declared anew, for
// a form that Tenon does not know.
bool HasFixedMeaning(const Registry& registry, const OpName& op) {
  if (op.domain().empty() && OpSignature::Find(op, NewestOpset())) return true;
  std::optional<OpDef> def = registry.FindOperator(op, 0);
  return def && !IsRuntimeOperator({.def = *std::move(def)});
}

}  // namespace
}  // namespace declarations

absl::Status DeclareOperators(Context& context, const InputFile& file) {
  using declarations::Declaration;
  Registry& registry = context.registry();
  declarations::Declared declared = registry.shared<declarations::Declared>();
  const auto objection = [&](const Declaration& declaration) -> std::string {
    const std::string subject = declarations::SubjectOf(declaration);
    const auto [earlier, is_new] =
        declared.places.try_emplace(ToString(declaration.op()), declaration.place);
    if (!is_new) return absl::StrCat(subject, " is declared already, at ", earlier->second);
    if (!declarations::HasFixedMeaning(registry, declaration.op())) return "";
    return absl::StrCat(subject, " is a standard operator, or is defined in C++");
  };
  TENON_ASSIGN_OR_RETURN(const std::string text, DecodeText(file));
  TENON_ASSIGN_OR_RETURN(std::vector<Declaration> all,
                         declarations::ParseDeclarations(context, text, file.name(), objection));
  for (Declaration& declaration : all) {
    const auto kept = std::make_shared<const Declaration>(std::move(declaration));
    registry.AddOperator(kept->op(), declarations::DefinitionOf(kept));
  }
  declared.files.push_back(file.name());
  registry.shared<declarations::Declared>() = std::move(declared);
  return absl::OkStatus();
}

absl::Status DeclareOperators(Context& context, const std::string& path) {
  TENON_ASSIGN_OR_RETURN(const std::shared_ptr<const InputFile> file, InputFile::Open(path));
  return DeclareOperators(context, *file);
}

std::vector<std::string> DeclarationFiles(const Context& context) {
  return context.registry().shared<declarations::Declared>().files;
}

}  // namespace tenon::onnx
